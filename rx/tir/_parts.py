"""The statements and expressions just inside a node, which its slots tell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import signature
from operator import is_
from typing import Any

from rx.arith.builders import convert
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import KindError, Node
from rx.tir._buffer import BufferRegion, IterVar
from rx.tir._stmt import MatchBufferRegion, SBlock, SBlockRealize, SeqStmt, Stmt, stmt_seq

_LOOKED_THROUGH = (Range, BufferRegion, MatchBufferRegion, IterVar)
_SLOTS = {"src": "source", "rdom": "axis"}  # Of the arguments that TVM names otherwise.


def parts_of(node: Node) -> list[Any]:
    """Neither the variables that a node defines nor the shapes of buffers are among them."""
    found: list[Any] = []

    def note(part: Any) -> Any:
        found.append(part)
        return part

    _changes(node, note)
    return found


def with_parts(node: Any, parts: Sequence[Any]) -> Any:
    """The node with others in the places of its parts: itself, if they are the same."""
    pending, is_retyped = iter(parts), False

    def take(old: Any) -> Any:
        nonlocal is_retyped
        new = next(pending)
        if isinstance(old, PrimExpr):
            new = convert(new)
            is_retyped |= new.dtype != old.dtype
        elif not isinstance(new, kind := SBlock if isinstance(node, SBlockRealize) else Stmt):
            raise KindError(
                f"a {type(old).__name__} was replaced by a {type(new).__name__}",
                f"return a {kind.__name__}, changed or not",
            )
        return new

    if not (changes := _changes(node, take)):
        return node
    if isinstance(node, SeqStmt):
        return stmt_seq(*changes["seq"])
    new = node._replace(**changes)
    return rebuilt(new) if is_retyped else new


def rebuilt(node: Any) -> Any:
    """A copy by way of the constructor, which converts and checks the operands."""
    slots = {name: _SLOTS.get(name, name) for name in signature(type(node)).parameters}
    return type(node)(
        **{k: getattr(node, slot) for k, slot in slots.items() if slot in node._state}
    )


def _changes(node: Node, change: Callable[[Any], Any]) -> dict[str, Any]:
    changes = {}
    for name in node._fields:
        old = getattr(node, name)
        is_named_only = name == "node" or (name in node._binders and isinstance(old, Var))
        if not is_named_only and (new := _mapped(old, change)) is not old:
            changes[name] = new
    return changes


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (Stmt, PrimExpr)):
        return change(value)
    if isinstance(value, tuple):
        items = tuple(_mapped(item, change) for item in value)
        return value if all(map(is_, items, value)) else items
    if isinstance(value, _LOOKED_THROUGH) and (changes := _changes(value, change)):
        return value._replace(**changes)
    return value
