"""Rewrite the end of from-tvm.md from tvm_names.txt: `python docs/generate_tvm_names.py`."""

import pkgutil
from pathlib import Path

import rx

PAGE = Path(__file__).with_name("from-tvm.md")
MARK = "<!-- From here on, generate_tvm_names.py writes this page. -->\n"
# The others are mostly for GPUs and TVM's own lowering, so a count is enough.
SPELLED_OUT = ("tvm.relax", "tvm.ir", "tvm.runtime", "tvm.target", "tvm.te", "tvm.s_tir.Schedule")


def absent_names():
    """By module: how many names TVM has, and those that rx lacks. `tvm` must be rx."""
    found = {}
    for line in PAGE.with_name("tvm_names.txt").read_text("utf-8").splitlines():
        path, *names = line.split()
        try:
            owner = pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            owner = None
        found[path] = len(names), [name for name in names if not hasattr(owner, name)]
    return found


def page():
    """The page as it should be: its own head, then a row for each module."""
    rows, whole = [], []
    for path, (total, absent) in absent_names().items():
        is_spelled_out = path == "tvm" or f"{path}.".startswith(tuple(f"{s}." for s in SPELLED_OUT))
        listed = ", ".join(f"`{name}`" for name in absent) if is_spelled_out else "Not listed"
        if absent:
            rows.append(f"| `{path}` | {total - len(absent)} of {total} | {listed} |")
        else:
            whole.append(f"`{path}`")
    lines = ["", "| Module | Present | Absent |", "| --- | --- | --- |", *rows]
    lines += ["", f"Nothing is absent from {', '.join(whole)}.", ""]
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines)


if __name__ == "__main__":
    rx.compat.install()
    PAGE.write_text(page(), "utf-8")
