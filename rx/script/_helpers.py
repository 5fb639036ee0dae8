"""Reading a user's plain Python function as part of the script that calls it.

Python cannot hand `in`, `is`, `and` or `if` to a run-time value, so a helper that is given one is
read from its source, as a helper in a text is. One that cannot be read runs as it is, and
`rx.ir._guard` refuses what it would get wrong.
"""

from __future__ import annotations

import ast
import builtins
import dis
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from rx.core import Expr
from rx.ir import ScriptError, syntax_tree
from rx.script._calls import Routine
from rx.script._frame import Frame
from rx.script._source import Lookup, Names, Source, cells_of, defaults_of, source_of
from rx.script._values import is_tensor

_UNREAD = """AsyncFor AsyncFunctionDef AsyncWith Await ClassDef Delete Global Import ImportFrom
    Match NamedExpr Nonlocal Try TryStar With Yield YieldFrom""".split()
_SEEING_THE_NODE = {"TypeError", "float", "int", "str", "tuple"}
_NEED_A_REAL_FRAME = {"dir", "eval", "exec", "globals", "locals", "super", "vars"}


def as_routine(function: FunctionType) -> Routine | None:
    """The function for the parser to run, or None if Python must."""
    found = _definition(function.__code__, function.__code__.co_filename)
    if found is None:
        return None
    cells = cells_of(function)
    closure = Lookup(lambda name: cells[name].cell_contents)  # As it is at the moment of reading.
    home = Frame(found[0], Names(closure, function.__globals__, vars(builtins)), None)
    return Routine(home, found[1], defaults_of(function))


@lru_cache(maxsize=256)
def _definition(code: CodeType, filename: str) -> tuple[Source, Any] | None:
    """Code compares equal across files, hence `filename`."""
    try:
        source = source_of(code)
    except ScriptError:
        return None
    for node in source.functions_at(code.co_firstlineno):
        if is_readable(node) and _instructions(_compiled(node, code)) == _instructions(code):
            return source, node
    return None  # The file has changed since, or another tool rewrote the function.


def is_readable(function: Any) -> bool:
    body = function.body if isinstance(function.body, list) else [function.body]
    for node in (part for statement in body for part in ast.walk(statement)):
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        if (
            type(node).__name__ in _UNREAD
            or getattr(node, "decorator_list", None)
            or (isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load))
            or (isinstance(node, ast.Name) and name in _NEED_A_REAL_FRAME)
            or (name.startswith("__") and not name.endswith("__"))  # A class would rename it.
        ):
            return False
    return True


def _compiled(node: Any, like: CodeType) -> CodeType:
    """The code of a definition, inside a function that has the names which `like` captures."""
    tree: Any = syntax_tree(f"def outer({', '.join(like.co_freevars)}): pass")
    is_statement = isinstance(node, ast.stmt)
    tree.body[0].body = [node if is_statement else ast.copy_location(ast.Expr(node), node)]
    if is_statement and node.name not in like.co_freevars:
        tree.body[0].body.insert(0, ast.copy_location(ast.Global([node.name]), node))
    code = compile(tree, like.co_filename, "exec", dont_inherit=True)
    for _ in range(2):
        code = [part for part in code.co_consts if isinstance(part, CodeType)][-1]
    return code


def _instructions(code: CodeType) -> list[Any]:
    """What some code does, but for details that depend on the imports around it."""
    steps: list[Any] = [code.co_varnames]
    for step in dis.get_instructions(code):
        name, value = step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), step.argval
        if isinstance(value, CodeType):
            steps.append(_instructions(value))
        elif name not in ("PUSH_NULL", "EXTENDED_ARG") and "<locals>" not in repr(value):
            steps.append((name, None if step.opcode in dis.hasjrel + dis.hasjabs else repr(value)))
    return steps


def check_unread(function: FunctionType, given: list[Any]) -> None:
    """Refuse a function that Python must run, if it might ask a value what no guard sees."""
    # A tensor is no number to Python either, and of a size a helper may ask whether it is known.
    has_number = any(isinstance(value, Expr) and not is_tensor(value) for value in given)
    for before, step in pairwise(dis.get_instructions(function)):
        is_kind_of_thing = before.opname.startswith(("LOAD_GLOBAL", "LOAD_ATTR"))
        if step.opname == "IS_OP" and before.argval is not None and not is_kind_of_thing:
            means = "is"
        elif has_number and step.opname.startswith("MATCH_"):
            means = "match"
        elif has_number and step.opname == "LOAD_GLOBAL" and step.argval in _SEEING_THE_NODE:
            means = step.argval
        else:
            continue
        raise ScriptError(
            f"`{function.__qualname__}` might test a run-time value with `{means}`",
            "move that into a function of its own, with only the statements that a script has",
        )
