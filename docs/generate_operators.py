"""Rewrite the reference in operators.md from the registry: `python docs/generate_operators.py`."""

import inspect
from pathlib import Path

import rx

PAGE = Path(__file__).with_name("operators.md")
MARK = "<!-- From here on, generate_operators.py writes this page. -->\n"


def _functions(module, prefix):
    """Each public function that builds calls, with its name in a script."""
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from _functions(member, f"{prefix}{name}.")
        elif inspect.isfunction(member) and not member.__module__.startswith("rx.op._defin"):
            yield prefix + name, member


def _row(name, function, kinds):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    signature = str(bare).replace("'", '"')
    summary = " ".join(inspect.getdoc(function).partition("\n\n")[0].split())
    cells = f"`{name}{signature}`", summary, kinds.get(function, "")
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def page():
    """The page as it should be: its own head, then a table for each family."""
    ops = map(rx.ir.Op.get, rx.ir.Op.list_op_names())
    definitions = {op.get_attr("FMake"): rx.op.definition_of(op) for op in ops}
    kinds = {maker: found.kind.name.lower() for maker, found in definitions.items() if found}
    families = {}
    for name, function in sorted(_functions(rx.op, "R."), key=lambda entry: entry[0]):
        families.setdefault(function.__module__, []).append(_row(name, function, kinds))
    lines = []
    for family, rows in sorted(families.items()):
        title = ": ".join(part.strip("_").replace("_", " ") for part in family.split(".")[2:])
        lines += [
            "",
            f"### {title}",
            "",
            "| Call | Result | Kind |",
            "| --- | --- | --- |",
            *rows,
        ]
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
