"""Whether Python that is not run could change a list, a dict or a module that a script reads.

Both sides count depth: 0 is a value itself, 1 its items, and so on.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from math import inf
from types import BuiltinMethodType
from typing import Any

from rx.ir import IRModule
from rx.script import Routine

_CHANGEABLE = (list, dict, set, Iterator, IRModule)
_DEEPEST = 8
# The depth at which a method exposes its owner, or a built-in function its arguments.
_OF_METHODS = dict.fromkeys(("copy", "get", "items", "keys", "values"), 1.0)
_OF_METHODS |= dict.fromkeys(("count", "index", "script", "show"), inf)
_OF_BUILTINS = dict.fromkeys(("enumerate", "list", "reversed", "sorted", "tuple", "zip"), 1.0)
_OF_BUILTINS |= dict.fromkeys(("len", "print"), inf)


def changeable_parts(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """A name and a depth for each part that can be changed. A closure's have names of their own."""
    pending, seen = [(name, 0, value)], set()
    for name, depth, value in pending:
        if (key := (name, depth, id(value))) in seen:
            continue
        seen.add(key)
        if isinstance(value.__self__ if type(value) is BuiltinMethodType else value, _CHANGEABLE):
            yield name, depth
        if depth == _DEEPEST:
            yield name, inf
        elif isinstance(value, Routine):
            pending += [(own, 0, part) for names in value.captured() for own, part in names.items()]
        elif isinstance(value, (tuple, list, dict)):
            items = value.values() if isinstance(value, dict) else value
            pending += [(name, depth + 1, item) for item in items]


def exposures(
    statements: list[ast.stmt], scripts: Container[ast.AST], bound: Container[str]
) -> dict[str, float]:
    """For each name, the least depth at which its value is changed, or is given to other code.

    bound: The names that the file binds, which may then be no built-ins.
    """
    found: dict[str, float] = {}
    pending: list[tuple[Any, float, bool]] = [(node, 0, False) for node in statements]
    while pending:
        node, depth, is_script = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found[node.id] = min(depth, found.get(node.id, inf))
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found[node.target.id] = 0
        elif isinstance(node, ast.Assign) and node.targets[1:]:  # They share one value.
            found |= {target.id: 0 for target in node.targets if isinstance(target, ast.Name)}
        is_script = is_script or node in scripts
        for part in ast.iter_child_nodes(node):
            pending.append((part, _exposure(node, part, depth, is_script, bound), is_script))
    return found


def _exposure(
    parent: Any, part: ast.AST, depth: float, is_script: bool, bound: Container[str]
) -> float:
    """How much of a part's value a node exposes, if its own is exposed at `depth`."""
    if isinstance(parent, ast.Subscript) and part is parent.value:
        return depth + 1 if isinstance(parent.ctx, ast.Load) else 0
    if isinstance(parent, ast.Attribute):
        return _OF_METHODS.get(parent.attr, 0)
    if is_script or isinstance(parent, (ast.Compare, ast.FormattedValue)):
        return inf
    if isinstance(parent, (ast.BinOp, ast.Starred, ast.For, ast.comprehension)):
        return 1
    callee = getattr(getattr(parent, "func", None), "id", "")
    return 0 if callee in bound else _OF_BUILTINS.get(callee, 0)
