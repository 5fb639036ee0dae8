"""Small ways to build and change statements, which schedules and lowering steps share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rx.arith.nodes import PrimExpr, Var
from rx.ir import Node, Span, children, rewrite
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    ForKind,
    SeqStmt,
    Stmt,
    statements_in,
    stmt_seq,
)


def swapped(root: Node, news: Mapping[Any, Any], below: Callable[[Any], Any] = children) -> Any:
    """A node with others for some variables and buffers. Unlike `substitute`, it folds nothing."""

    def change(old: Any, new: Any) -> Any:
        return news.get(old, new) if isinstance(old, (Var, Buffer)) else new

    return rewrite(root, change, below) if news else root


def renewed(stmt: Stmt, variables: Iterable[Var]) -> Stmt:
    """A statement with namesakes in place of some variables."""
    copy: Stmt = swapped(stmt, {var: var._replace() for var in variables})
    return copy


def copied(stmt: Stmt) -> Stmt:
    """A statement without blocks, which can stand beside the original: `renew_defs`, but quick."""
    pointers = (s.buffer.data for s in statements_in(stmt) if isinstance(s, AllocBuffer))
    return renewed(stmt, [*defined_in(stmt), *pointers])


def defined_in(root: Stmt) -> set[Var]:
    """The variables that a statement without blocks gives values to."""
    binders = (stmt for stmt in statements_in(root) if isinstance(stmt, (For, Bind)))
    return {stmt.loop_var if isinstance(stmt, For) else stmt.var for stmt in binders}


def map_inside(stmt: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """A copy of a statement, with each that is just inside it changed."""
    if isinstance(stmt, SeqStmt):
        return stmt_seq(*map(change, stmt.seq))
    parts = {name: getattr(stmt, name) for name in stmt._fields}
    return stmt._replace(**{n: change(part) for n, part in parts.items() if isinstance(part, Stmt)})


def flattened(stmt: Stmt) -> Stmt:
    """Without a sequence directly in another, so that what one declares outlasts it."""
    is_nested = isinstance(stmt, SeqStmt) and any(isinstance(s, SeqStmt) for s in stmt.seq)
    return stmt_seq(stmt) if is_nested else stmt


def nested(loops: Sequence[tuple[Var, PrimExpr]], body: Stmt) -> Stmt:
    """A body in serial loops from 0, each given by its variable and its extent."""
    for var, extent in reversed(loops):
        body = For(var, 0, extent, ForKind.SERIAL, body)
    return body


def assigned(
    elements: Sequence[BufferLoad], values: Sequence[PrimExpr], span: Span | None = None
) -> Stmt:
    """Stores of values that are all computed before any is stored."""
    if len(values) == 1:
        return stored(elements, values, span)
    names = [Var(f"v_{element.buffer.name}", element.dtype) for element in elements]
    return stmt_seq(*map(Bind, names, values), stored(elements, names, span))


def stored(
    elements: Sequence[BufferLoad], values: Sequence[PrimExpr], span: Span | None = None
) -> Stmt:
    """A store of each value in turn."""
    pairs = zip(elements, values, strict=True)
    return stmt_seq(*(BufferStore(x.buffer, value, x.indices, span=span) for x, value in pairs))


def over_shape(shape: Sequence[PrimExpr], body: Callable[[tuple[Var, ...]], Stmt]) -> Stmt:
    """Loops that run a statement for each index of a shape."""
    index = tuple(Var(f"i{axis}", extent.dtype) for axis, extent in enumerate(shape))
    return nested(list(zip(index, shape, strict=True)), body(index))


def over_axes(axes: Sequence[IterVar], body: Stmt) -> Stmt:
    """A body in a serial loop for each axis, over that one's variable and range."""
    for axis in reversed(axes):
        body = For(axis.var, axis.dom.min, axis.dom.extent, ForKind.SERIAL, body)
    return body
