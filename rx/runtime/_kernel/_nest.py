"""Loop nests that run as whole arrays, since their iterations may come in any order."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from rx.ir import rewrite
from rx.tir import (
    BufferStore,
    For,
    IfThenElse,
    PrimFunc,
    SeqStmt,
    Stmt,
    as_accumulation,
    is_stable,
    mentions,
    substatements,
)
from rx.tir.analysis import Kernel, is_independent


class Nest(Stmt):
    """A box of iterations. Those of `spatial` touch different elements of what the body writes.

    If there are `reduced` loops, the body is an `Accumulation` over them. Of a loop, only the
    variable and the extent count.
    """

    __slots__ = ("spatial", "reduced", "body")
    _labels = ("span", "spatial", "reduced")
    spatial: tuple[For, ...]
    reduced: tuple[For, ...]
    body: Stmt

    def __init__(self, spatial: Iterable[For], reduced: Iterable[For], body: Stmt) -> None:
        self._init(spatial=tuple(spatial), reduced=tuple(reduced), body=body)

    @property
    def loops(self) -> tuple[For, ...]:
        return self.spatial + self.reduced


def with_nests(plain: PrimFunc, but: Collection[Stmt] = ()) -> Stmt:
    """The body, with loops gathered into a `Nest` wherever that cannot change what they compute.

    The loops in `but` stay loops, and so do those around them.
    """
    kernel = Kernel(plain)
    kept = {outer for stmt in but for outer in kernel.place(stmt).path}

    def gathered(old: Stmt, new: Stmt) -> Stmt:
        if not isinstance(old, For) or not isinstance(new, For) or old in kept:
            return new
        if not is_independent(kernel, old):
            return _reduction(new) or new
        if isinstance(new.body, SeqStmt) and _is_start_and_reduction(new.body):
            return SeqStmt(_spatial(new, part) for part in new.body.seq)
        return _spatial(new, new.body)

    return rewrite(plain.body, gathered, substatements)  # type: ignore[no-any-return]


def _box_inside(loop: For, body: Stmt) -> Nest:
    """The body as a nest, which has no loops unless `loop` can be interchanged with them."""
    if isinstance(body, Nest):
        extents = [inner.extent for inner in body.loops]
        if is_stable(*extents) and not mentions(loop.loop_var, *extents):
            return body
    return Nest((), (), body)


def _spatial(loop: For, body: Stmt) -> Nest:
    inner = _box_inside(loop, body)
    return Nest((loop, *inner.spatial), inner.reduced, inner.body)


def _reduction(loop: For) -> Nest | None:
    inner = _box_inside(loop, loop.body)
    update = as_accumulation(inner.body)
    if update is None or mentions(loop.loop_var, *update.store.indices):
        return None
    return Nest(inner.spatial, (loop, *inner.reduced), inner.body)


def _is_start_and_reduction(body: SeqStmt) -> bool:
    if len(body) != 2:
        return False
    first, last = body.seq
    is_reduction = isinstance(last, Nest) and bool(last.reduced)
    return is_reduction and isinstance(first, (BufferStore, IfThenElse, Nest))
