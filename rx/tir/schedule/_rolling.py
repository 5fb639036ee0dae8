"""Keeping the overlap between the tiles of a temporary, in a ring as long as one tile."""

from __future__ import annotations

from typing import Any, NamedTuple

from rx.arith import Atom, Dim, atoms, builders, normal_form, replace, to_expr
from rx.arith.nodes import PrimExpr, Var
from rx.ir import rewrite
from rx.tir._buffer import Buffer, IterVar
from rx.tir._index_map import IndexMap
from rx.tir._inspect import linear_in, mentions, operands
from rx.tir._stmt import For, ForKind, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import covers
from rx.tir.analysis._paths import is_within
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._indices import conjunction
from rx.tir.schedule._instruction import step
from rx.tir.schedule._layout import relaid
from rx.tir.schedule._nests import counters_for
from rx.tir.schedule._stages import (
    check_final,
    check_stage,
    check_temporary,
    inputs_of,
    outputs_of,
    where,
)
from rx.tir.schedule._tree import Block, ScheduleError, loops_in, name_of


class RollingSteps(ScheduleBase):
    @step("RollingBuffer", "block")
    def rolling_buffer(self, block: Block, write_buffer_index: int) -> None:
        """After `compute_at`, compute the overlap of two tiles once, and keep only one tile."""
        name, realize = self._block(block)
        buffer, _ = chosen_buffer(realize, "writes", write_buffer_index)
        self._commit(name, _rolled(self._kernel(name), realize, buffer))


class _Overlap(NamedTuple):
    """An index `outer * stride + inner + constant`, where `inner` is longer than the stride."""

    dimension: int
    outer: For
    inner: For
    stride: int

    def is_new(self) -> PrimExpr:
        shared = self.inner.extent - self.stride
        is_beyond = builders.less_equal(shared, self.inner.loop_var)
        return builders.logical_or(self.outer.loop_var < 1, is_beyond)


def _rolled(kernel: Kernel, realize: SBlockRealize, buffer: Buffer) -> Stmt:
    """The ring is along the outermost overlap, so only later tiles overwrite what one needs."""
    if any(axis.iter_type == IterVar.Opaque for axis in realize.block.iter_vars):
        remedy = "of two blocks in a row, roll the later one first"
        raise ScheduleError(f"{name_of(realize)} has opaque axes, as if it used a ring", remedy)
    check_stage(kernel, realize)
    check_temporary(kernel, realize)
    check_final(kernel, inputs_of(kernel, realize))
    writes, reads, name = kernel.writes(buffer), kernel.reads(buffer), name_of(realize)
    if outputs_of(kernel, realize) != [buffer] or len({write.indices for write in writes}) > 1:
        raise ScheduleError(f"{name} must write just one element of one buffer")
    depths = {writes[0].place.shared_depth(read.place) for read in reads}
    if len(depths) != 1:
        raise ScheduleError(f"the readers of `{buffer.name}` must share the same loops with {name}")
    depth = depths.pop()
    for read in reads:
        if read.order < writes[0].order or not covers(writes[0], read, depth):
            raise ScheduleError(f"{where(read)} may read more than a tile of `{buffer.name}`")
    overlaps = _overlaps(writes[0], depth)
    if not overlaps:
        raise ScheduleError(
            f"the tiles of `{buffer.name}` do not overlap", "call `compute_at` first"
        )
    path = kernel.place(realize).path
    ring = min(overlaps, key=lambda overlap: path.index(overlap.outer))
    if is_within(kernel.declarations[buffer].path, ring.outer):
        raise ScheduleError(
            f"`{buffer.name}` does not outlive an iteration of {name_of(ring.outer)}"
        )
    ringed = [access.node.indices[ring.dimension] for access in (*writes, *reads)]

    def change(old: Any, new: Any) -> Any:
        if isinstance(new, IterVar) and new.iter_type == IterVar.DataPar:
            return new._replace(iter_type=IterVar.Opaque) if mentions(new.var, *ringed) else new
        if old is realize:
            tests = new.predicate, *(overlap.is_new() for overlap in overlaps)
            return new._replace(predicate=conjunction(tests))
        return new

    old = counters_for(buffer.shape, "i")
    places: list[PrimExpr] = list(old)
    shape = list(buffer.shape)
    shape[ring.dimension] = to_expr(normal_form(ring.inner.extent), old[ring.dimension].dtype)
    places[ring.dimension] %= shape[ring.dimension]
    marked = kernel.with_body(rewrite(kernel.func.body, change, operands))
    return relaid(marked, buffer, IndexMap(old, places), shape)[0].body


def _overlaps(write: Access, depth: int) -> list[_Overlap]:
    """Where tiles overlap, once it is clear that they are boxes of a grid, visited in order."""
    place, name = write.place, write.buffer.name
    loops = {stmt.loop_var: stmt for stmt in loops_in(place.path)}
    outer, refusal = list(loops)[:depth], f"the tiles of `{name}` are not the boxes of a grid"
    if len(loops) < len(place.loops) or any(
        loop.kind not in (ForKind.SERIAL, ForKind.UNROLLED) for loop in list(loops.values())[:depth]
    ):
        raise ScheduleError(f"the tiles of `{name}` must be computed one after another")
    counters = {counter for counter, _ in place.loops}
    if any(normal_form(loop.min) != 0 for loop in loops.values()) or any(
        counters & atoms(extent) for _, extent in place.loops
    ):
        raise ScheduleError(refusal)
    for guard in place.guards:  # It may cut the edge of the buffer, but no part of one tile only.
        rests = (guard + index * sign for index in write.indices for sign in (1, -1))
        if not any(counters.isdisjoint(atoms(rest)) for rest in (guard, *rests)):
            raise ScheduleError(refusal)
    units: dict[Atom, Dim] = {counter: 0 for counter, extent in place.loops if extent == 1}
    found, used = [], set[Var]()
    for dimension, index in enumerate(write.indices):
        linear = linear_in(replace(index, units), loops)
        if linear is None or used & linear[1].keys():
            raise ScheduleError(refusal)
        used |= (slopes := linear[1]).keys()
        tiles, offsets = ([v for v in slopes if (v in outer) == side] for side in (True, False))
        if not tiles:
            continue
        stride = slopes[tiles[0]]
        length = normal_form(loops[offsets[0]].extent) if offsets else 1
        is_plain = len(tiles) == 1 and [slopes[var] for var in offsets] in ([], [1])
        if not (is_plain and isinstance(stride, int) and isinstance(length, int) and stride > 0):
            raise ScheduleError(refusal)
        if length > stride:
            found.append(_Overlap(dimension, loops[tiles[0]], loops[offsets[0]], stride))
    return found
