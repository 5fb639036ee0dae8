"""Repairs for what release 0.1.0 printed wrongly. They leave today's scripts as they are."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from rx.ir import syntax_tree
from rx.printer._literal import RESERVED, member_name

_HEADING = re.compile(r"# from (rx|tvm)\.script import ")
_OLD_KERNEL_KEY = re.compile(r'^( *T\.func_attr\(\{(?:.*, )?"tir\..*\})\)$', re.MULTILINE)
_EXTERNAL_FUNCTION = re.compile(r"^    (\w+)(?= = R\.ExternFunc\()", re.MULTILINE)
_RESERVED_FUNCTION = re.compile(rf'name="({"|".join(RESERVED)})"\)\ndef \1_1\(')
_KEY = r'("(?:\\.|[^"\\])*")'
_CALLS_ITS_FIRST = ("call_tir", "call_tir_inplace", "call_tir_with_grad", "make_closure")


def mended(text: str) -> str:
    """A printed script, so written that it means what was printed. Other text is not changed."""
    heading = _HEADING.match(text)
    if heading is None:
        return text
    if heading[1] == "rx":  # In TVM's own scripts these keys are only old spellings.
        text = _OLD_KERNEL_KEY.sub(r"\1, verbatim=True)", text) if '"tir.' in text else text
    if module := re.search(r"^class (\w+):$", text, re.MULTILINE):
        return _with_external_names(text, module[1])
    if own := _RESERVED_FUNCTION.search(text):  # It was defined as `R_1`, but called as `R`.
        text = text.replace(f"= {own[1]}(", f"= {own[1]}_1(")
    return _without_hidden_functions(text)


def unused_name(name: str, text: str) -> str:
    while name in text:
        name += "_"
    return name


def outside_functions(text: str) -> set[str]:
    """The names in a printed script that may be those of functions that it does not define."""
    operands = set(re.findall(r"[ (]([^\W\d]\w*)(?=[,)\n]|$)", text))
    return (_callees(text) | (operands - _variables(text))).difference(RESERVED)


def _callees(text: str) -> set[str]:
    first_arguments = re.findall(rf"R\.(?:{'|'.join(_CALLS_ITS_FIRST)})\((\w+),", text)
    return {*first_arguments, *re.findall(r"(?<!def) (\w+)\(", text)}


def _variables(text: str) -> set[str]:
    return set(re.findall(r"[ (](\w+)(?::| =) ", text))


def _with_external_names(text: str, module: str) -> str:
    """An external function was defined as `a_b`, but called as `cls["a.b"]`."""
    if " = R.ExternFunc(" not in text:
        return text
    called = set(re.findall(rf"\b(?:cls|{module})\[{_KEY}\]", text))
    defined = re.findall(rf"^    (?:@.*\bname=|{module}\[){_KEY}", text, re.MULTILINE)
    keys = {
        member_name(syntax_tree(key, mode="eval").body.value): key
        for key in sorted(called.difference(defined))
    }

    def definition(match: re.Match[str]) -> str:
        name = match[1]
        is_called = re.search(rf"\b(?:cls|{module})\.{name}\b", text)
        key = None if is_called else keys.pop(name, None) or keys.pop(name.rpartition("_")[0], None)
        return f"    {module}[{key}]" if key else match[0]

    return _EXTERNAL_FUNCTION.sub(definition, text) if keys else text


def _without_hidden_functions(text: str) -> str:
    """In a lone function, a variable could have the name of a function that it calls."""
    function = _lone_function(text)
    if function is None:
        return text
    uses = list(_hidden_uses(function))
    renamed = {use.id: unused_name(f"{use.id}_function", text) for use in uses}
    if not renamed:
        return text
    for use in uses:
        use.id = renamed[use.id]
    if function.name in renamed:
        _rename(function, renamed.pop(function.name))
    aliases = "".join(f"{new} = {old}\n" for old, new in renamed.items())
    return aliases + ast.unparse(function)


def _lone_function(text: str) -> ast.FunctionDef | None:
    """The text's one function, unless a glance shows that it hides nothing that it calls."""
    own = re.findall(r"^@R\.function.*\ndef (\w+)", text, re.MULTILINE)
    if len(own) != 1 or _variables(text).isdisjoint({*own, *_callees(text)}):
        return None
    try:
        function, *others = syntax_tree(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # The parser says what is wrong.
    return function if isinstance(function, ast.FunctionDef) and not others else None


def _hidden_uses(function: ast.FunctionDef) -> Iterator[ast.Name]:
    """Where a variable's name cannot mean it: before it has a value, or in a call of a tensor."""
    defined: dict[str, tuple[int, bool]] = {}  # The first line, and whether it can be called.
    callees: set[ast.expr] = set()
    in_index_maps: set[ast.AST] = set()
    reads: list[ast.Name] = []

    def define(name: str, line: int, is_callable: bool) -> None:
        first, was_callable = defined.get(name, (line, False))
        defined[name] = min(first, line), is_callable or was_callable

    for node in ast.walk(function):
        if isinstance(node, ast.arg) and node.annotation:
            define(node.arg, node.lineno - 1, _may_be_function(node.annotation))
        elif isinstance(node, ast.FunctionDef) and node is not function:
            define(node.name, node.lineno, True)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            define(node.target.id, node.lineno, _may_be_function(node.annotation))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            is_data = ast.unparse(node.value).startswith(("T.", "R.call_tir", "R.call_dps_packed"))
            define(node.targets[0].id, node.lineno, not is_data)
        elif isinstance(node, ast.Call):
            callees.add(node.func)
            callees.update(node.args[: getattr(node.func, "attr", "") in _CALLS_ITS_FIRST])
        elif isinstance(node, ast.Lambda):
            in_index_maps.update(ast.walk(node))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads.append(node)
    for read in reads:
        if read.id in defined and read not in in_index_maps:
            line, is_callable = defined[read.id]
            is_early = function.body[0].lineno <= read.lineno <= line
            if (is_early and read.id == function.name) or (
                read in callees and (is_early or not is_callable)
            ):
                yield read


def _may_be_function(annotation: ast.expr) -> bool:
    return ast.unparse(annotation).startswith("R.Callable")


def _rename(function: ast.FunctionDef, name: str) -> None:
    """Change what Python calls a function, and keep what the IR calls it."""
    decorator = function.decorator_list[0]
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    if all(keyword.arg != "name" for keyword in call.keywords):
        call.keywords.append(ast.keyword("name", ast.Constant(function.name)))
    function.decorator_list[0], function.name = call, name
