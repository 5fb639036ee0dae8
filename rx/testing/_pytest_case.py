"""Writing a failure as a test."""

from __future__ import annotations

import ast
import linecache
import re
from types import FrameType
from typing import Any

from rx.ir import IRModule, syntax_tree

_CASE = """\
{imports}import rx
from rx.script import I, R, T


def test_{name}():
{definition}

    with rx.transform.verifying({options}):
        {application}
"""


def spelling_in(caller: FrameType, a_pass: object) -> str:
    """An expression for a pass that holds in the file from which it was given to `fuzz`."""
    names = (name for name, value in caller.f_globals.items() if value is a_pass)
    if name := next((name for name in names if name.isidentifier() and name.strip("_")), None):
        return name
    text = "".join(linecache.getlines(caller.f_code.co_filename, caller.f_globals))
    try:
        calls = [node for node in ast.walk(syntax_tree(text)) if isinstance(node, ast.Call)]
    except SyntaxError:  # A notebook's cell, or a file that has changed since.
        calls = []
    for call in calls:
        is_here = call.lineno <= caller.f_lineno <= (call.end_lineno or 0)
        if is_here and call.args and ast.unparse(call.func).endswith("fuzz"):
            return ast.unparse(call.args[0])
    return "a_pass"


def pytest_case(
    module: IRModule, pass_name: str, spelling: str, is_function: bool, options: dict[str, Any]
) -> str:
    definition = "@I.ir_module" + module.script(name="Before").partition("@I.ir_module")[2]
    callee = syntax_tree(spelling, mode="eval").body
    application = ast.unparse(ast.Call(callee, [ast.Name("mod" if is_function else "Before")], []))
    if is_function:  # The verifying mode sees only passes.
        application = f"rx.transform.module_pass(lambda mod, _: {application}, 0)(Before)"
    names = {node.id for node in ast.walk(callee) if isinstance(node, ast.Name)}
    return _CASE.format(
        imports="".join(f"import {name}\n" for name in ("importlib", "runpy") if name in names),
        name=re.sub(r"\W+", "_", pass_name, flags=re.ASCII).strip("_") + "_keeps_results",
        definition=re.sub(r"(?m)^(?=.)", "    ", definition),
        options=", ".join(f"{k}={_spelled(v)}" for k, v in options.items() if k != "directory"),
        application=application,
    )


def _spelled(option: object) -> str:
    return (
        re.sub(r"\W", "_", getattr(option, "__name__", "derive"))
        if callable(option)
        else repr(option)
    )
