"""What a top-level statement could change, if the parser has to pass over it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

from rx.ir import Error, post_order
from rx.script._calls import Routine
from rx.script._frame import Indirect
from rx.script._names import assigned_by, read_by
from rx.script._values import CONTAINERS, is_array

ANY_NAME = "*"
_REACHING_ANY_NAME = {"eval", "exec", "globals", "locals", "vars"}
_NAMESPACES = ("__dict__", "__globals__", "f_globals", "f_locals")


class Unread(Indirect):
    """A name whose value is unknown because of a statement, which using the value may run."""

    def __init__(self, statement: ast.stmt, error: Error) -> None:
        self.statement, self.error = statement, error

    def read(self, name: str) -> Any:
        raise copy(self.error)  # Each use may add its own place.


def changed_by(node: ast.AST) -> set[str]:
    """The names that some code may assign from afar, or whose attributes it may assign."""
    names: set[str] = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Global):
            names.update(part.names)
        elif isinstance(part, ast.Name) and part.id in _REACHING_ANY_NAME:
            names.add(ANY_NAME)
        elif isinstance(part, ast.Attribute):
            if part.attr in _NAMESPACES or (part.attr == "modules" and "sys" in read_by(part)):
                names.add(ANY_NAME)
            elif not isinstance(part.ctx, ast.Load) or part.attr.startswith("update"):
                names.update(_root(part))
        elif isinstance(part, ast.Subscript) and not isinstance(part.ctx, ast.Load):
            names.update(_root(part))
        elif isinstance(part, ast.Call) and getattr(part.func, "id", "") in ("setattr", "delattr"):
            names.update(name for arg in part.args[:1] for name in _root(arg))
    return names


def _root(node: ast.expr) -> Iterator[str]:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def at_risk(statement: ast.stmt, names: Mapping[str, Any]) -> set[str]:
    """The names whose values a statement could change, itself or through what it calls."""
    changed, objects = set(assigned_by(statement)), set()
    pending, seen = _executed(statement), set()
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            changed |= changed_by(node)
            for value in (part for name in read_by(node) for part in _held(names.get(name))):
                if isinstance(value, (Routine, Unread)):
                    pending.append(value.node if isinstance(value, Routine) else value.statement)
                elif _can_change(value):
                    objects.add(id(value))
    sharing = (name for name in names if any(id(part) in objects for part in _held(names[name])))
    return changed.union(sharing) if objects else changed


def _executed(statement: Any) -> list[ast.AST]:
    """The parts of a statement that run at once. A decorator may call what it is given."""
    if getattr(statement, "decorator_list", True):
        return [statement]
    if isinstance(statement, ast.ClassDef):
        return [*statement.bases, *(part for inner in statement.body for part in _executed(inner))]
    return [statement.args]


def _can_change(value: Any) -> bool:
    return isinstance(value, (list, dict, set, Iterator)) or is_array(value)


def _held(root: Any) -> Iterator[Any]:
    """A value, and all that can be reached through it."""

    def parts(value: Any) -> Any:
        if isinstance(value, Routine):
            return [value.defaults, *(frame.names for frame in value.home.chain())]
        if isinstance(value, CONTAINERS):
            return value.values() if isinstance(value, dict) else value
        return [value.__self__] if isinstance(getattr(value, "__self__", None), CONTAINERS) else ()

    return post_order(root, parts)
