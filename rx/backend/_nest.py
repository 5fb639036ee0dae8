"""Loop nests whose iterations may run in any order, and the analysis that finds them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rx.arith import Dim, Poly, normal_form, terms_of
from rx.arith.nodes import Let, PrimExpr, Var
from rx.tir import (
    AllocBuffer,
    Bind,
    BufferLoad,
    BufferStore,
    For,
    IfThenElse,
    SeqStmt,
    Stmt,
    as_accumulation,
    has_effect,
    is_stable,
    linear_in,
    mentions,
    offset_of,
    walk,
)

Access = BufferLoad | BufferStore


class Written(NamedTuple):
    """What is known of a loop that a schedule has put in its place."""

    depth: int
    is_independent: bool  # False if that is not proved yet.


class Loop(NamedTuple):
    """A loop from 0."""

    var: Var
    extent: PrimExpr
    kind: int
    written: Written | None = None


class Nest(Stmt):
    """A box of iterations. Those of `spatial` touch different elements of what the body writes.

    If there are `reduced` loops, the body is an `Accumulation` over them.
    """

    __slots__ = ("spatial", "reduced", "body")
    spatial: tuple[Loop, ...]
    reduced: tuple[Loop, ...]
    body: Stmt

    def __init__(self, spatial: Iterable[Loop], reduced: Iterable[Loop], body: Stmt) -> None:
        self._init(spatial=tuple(spatial), reduced=tuple(reduced), body=body)

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.spatial + self.reduced

    @property
    def is_scheduled(self) -> bool:
        return any(loop.written for loop in self.loops)


def in_order(loops: Sequence[Loop], body: Stmt) -> Stmt:
    """Loops that run as they are written."""
    for loop in reversed(loops):
        body = For(loop.var, 0, loop.extent, loop.kind, body)
    return body


def in_any_order(loops: Sequence[Loop], body: Stmt) -> Stmt:
    """Loops that are gathered into a `Nest` wherever that cannot change what they compute."""
    for loop in reversed(loops):
        if not _is_independent(loop, body):
            body = _reduction(loop, body) or in_order([loop], body)
        elif isinstance(body, SeqStmt) and _is_start_and_reduction(body):
            body = SeqStmt(_spatial(loop, part) for part in body.seq)
        else:
            body = _spatial(loop, body)
    return body


def _box_inside(loop: Loop, body: Stmt) -> Nest:
    """The body as a nest, which has no loops unless `loop` can be interchanged with them."""
    if isinstance(body, Nest):
        extents = [inner.extent for inner in body.loops]
        if is_stable(*extents) and not mentions(loop.var, *extents):
            return body
    return Nest((), (), body)


def _spatial(loop: Loop, body: Stmt) -> Nest:
    inner = _box_inside(loop, body)
    return Nest((loop, *inner.spatial), inner.reduced, inner.body)


def _reduction(loop: Loop, body: Stmt) -> Nest | None:
    inner = _box_inside(loop, body)
    update = as_accumulation(inner.body)
    if update is None or mentions(loop.var, *update.store.indices):
        return None
    return Nest(inner.spatial, (loop, *inner.reduced), inner.body)


def _is_start_and_reduction(body: SeqStmt) -> bool:
    if len(body) != 2:
        return False
    first, last = body.seq
    is_reduction = isinstance(last, Nest) and bool(last.reduced)
    return is_reduction and isinstance(first, (BufferStore, IfThenElse, Nest))


def _is_independent(loop: Loop, body: Stmt) -> bool:
    """Whether no iteration touches an element that another one writes."""
    nodes = walk(body)
    if any(map(has_effect, nodes)) or not is_stable(loop.extent):
        return False
    if loop.written and loop.written.is_independent:
        return True
    extents: dict[Var, Dim | None] = {}  # None for a variable that may have any value.
    for node in nodes:
        if isinstance(node, (Bind, Let)):
            extents[node.var] = None
        elif isinstance(node, For):
            extents[node.loop_var] = normal_form(node.extent)
        elif isinstance(node, Nest):
            extents.update((inner.var, normal_form(inner.extent)) for inner in node.loops)
    private = {node.buffer for node in nodes if isinstance(node, AllocBuffer)}
    for buffer in {node.buffer for node in nodes if isinstance(node, BufferStore)} - private:
        accesses = [node for node in nodes if isinstance(node, Access) and node.buffer is buffer]
        axes = zip(*(map(normal_form, access.indices) for access in accesses), strict=True)
        if not any(_separates(loop, axis, extents) for axis in axes) and not _separates(
            loop, map(offset_of, accesses), extents
        ):
            return False
    return True


def _separates(loop: Loop, indices: Iterable[Dim], extents: dict[Var, Dim | None]) -> bool:
    """Whether each iteration of the loop has values of these indices all to itself."""
    varying = [loop.var, *extents]
    lines = set()
    for index in set(indices):
        base, slopes = linear_in(index, varying) or (0, {})
        stride = slopes.pop(loop.var, 0)
        period = stride * normal_form(loop.extent)
        room = (abs(stride) if isinstance(stride, int) else stride) - 1
        for var, slope in slopes.items():
            if isinstance(slope, int) and isinstance(period, int) and period and not slope % period:
                continue  # It moves by whole runs of the loop, as the outer part of a split does.
            extent = extents[var]
            is_fixed = extent is not None and linear_in(extent, varying) == (extent, {})
            if extent is None or not is_fixed or min(terms_of(slope).values()) < 0:
                return False
            room -= slope * (extent - 1)
        if isinstance(room, Poly) or room < 0:
            return False
        lines.add((base, stride))
    return len(lines) == 1
