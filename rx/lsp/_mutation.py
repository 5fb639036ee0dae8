"""Whether Python that is not run could change a list, a dict or a module that a script reads.

Both sides count depth: 0 is a value itself, 1 its items, and so on.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from math import inf
from typing import Any

from rx.ir import IRModule

_GIVING_ITEMS = set("copy enumerate get items keys list reversed sorted tuple values zip".split())
_GIVING_NOTHING = set("count index len print script show".split())


def changeable_depth(value: Any) -> float:
    """The greatest depth at which a value has something that can be changed; or else -1."""
    deepest, level = -1, [value]
    for depth in range(8):
        if any(isinstance(part, (list, dict, set, Iterator, IRModule)) for part in level):
            deepest = depth
        nested = (part for part in level if isinstance(part, (tuple, list, dict)))
        level = [item for part in nested for item in getattr(part, "values", part.__iter__)()]
        if not level:
            return deepest
    return inf


def exposures(statements: list[ast.stmt], scripts: Container[ast.AST]) -> dict[str, float]:
    """For each name, the least depth at which its value is changed, or is given to other code."""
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
            pending.append((part, _exposure(node, part, depth, is_script), is_script))
    return found


def _exposure(parent: Any, part: ast.AST, depth: float, is_script: bool) -> float:
    """How much of a part's value a node exposes, if its own is exposed at `depth`."""
    if isinstance(parent, ast.Subscript) and part is parent.value:
        return depth + 1 if isinstance(parent.ctx, ast.Load) else 0
    is_method = isinstance(parent, ast.Attribute)
    name = parent.attr if is_method else getattr(getattr(parent, "func", None), "id", "")
    if name in _GIVING_NOTHING or isinstance(parent, (ast.Compare, ast.FormattedValue)):
        return inf
    if is_script and not is_method:
        return inf
    takes_items = isinstance(parent, (ast.BinOp, ast.Starred, ast.For, ast.comprehension))
    return 1 if takes_items or name in _GIVING_ITEMS else 0
