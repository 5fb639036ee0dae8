"""Copies and tables that are made at one place: around a block, or in a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from rx.arith import Dim, atoms, normal_form, replace, substitute, to_expr, variables_in
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import nested, swapped
from rx.tir._inspect import DIVISIONS, LoadOrStore, is_stable, mentions, operands, walk
from rx.tir._stmt import (
    BufferStore,
    For,
    ForKind,
    SBlockRealize,
    Stmt,
    guarded,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel, hull_of, positions_in
from rx.tir.analysis._dependence import covers
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._sweep import Interval, Loop, facts_of
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._indices import as_condition, spell, stays_in_domain
from rx.tir.schedule._instruction import step
from rx.tir.schedule._nests import (
    check_no_return,
    copy_of,
    counters_for,
    loops_around,
    nest_around,
    new_block,
    pointwise,
    replaced_with_buffers,
    spatial_axes,
    twin_of,
)
from rx.tir.schedule._stages import where
from rx.tir.schedule._tree import (
    Block,
    LoopRV,
    SBlockRV,
    ScheduleError,
    block_handle,
    name_of,
    replaced,
)


class CacheAtSteps(ScheduleBase):
    @step("CacheInplace", "block")
    def cache_inplace(
        self, block: Block, read_buffer_index: int | str | Buffer, storage_scope: str
    ) -> list[SBlockRV]:
        """Let a block update a copy of a buffer. Gives the blocks that copy in and out."""
        name, realize = self._block(block)
        buffer, _ = chosen_buffer(realize, "reads", read_buffer_index)
        body, copiers = _in_place(self._kernel(name), realize, buffer, storage_scope)
        self._commit(name, body)
        return [block_handle(name, copier.block) for copier in copiers]

    @step("ReadAt", "loop block")
    def read_at(
        self, loop: LoopRV, block: Block, read_buffer_index: int, storage_scope: str
    ) -> SBlockRV:
        """Copy, by one block, the tile of an input that each iteration of a loop reads."""
        return self._copy_at("reads", loop, block, read_buffer_index, storage_scope)

    @step("WriteAt", "loop block")
    def write_at(
        self, loop: LoopRV, block: Block, write_buffer_index: int, storage_scope: str
    ) -> SBlockRV:
        """Copy back, by one block, the tile of an output that each iteration of a loop writes."""
        return self._copy_at("writes", loop, block, write_buffer_index, storage_scope)

    def _copy_at(self, side: str, loop: LoopRV, block: Block, which: int, scope: str) -> SBlockRV:
        name, realize, stmt = self._pair(block, loop)
        kernel = self._kernel(name)
        buffer, _ = chosen_buffer(realize, side, which)
        if not is_within(kernel.place(realize).path, stmt):
            raise ScheduleError(f"{name_of(realize)} is not inside {name_of(stmt)}")
        body, copier = _tile_copied(kernel, stmt, buffer, scope, side == "reads")
        self._commit(name, body)
        return block_handle(name, copier.block)

    @step("CacheIndex", "block")
    def cache_index(self, block: Block, storage_scope: str, cse_thresh: int = 0) -> list[SBlockRV]:
        """Make a table of each index that divides, and that a block uses `cse_thresh` times.

        Gives the blocks that fill the tables.
        """
        name, realize = self._block(block)
        body, fillers = _tabulated(self._kernel(name), realize, storage_scope, cse_thresh)
        self._commit(name, body)
        return [block_handle(name, filler.block) for filler in fillers]


def _in_place(
    kernel: Kernel, realize: SBlockRealize, buffer: Buffer, scope: str
) -> tuple[Stmt, list[SBlockRealize]]:
    """All of the buffer is copied, since a function that gets its pointer may touch all."""
    path, name = kernel.place(realize).path, name_of(realize)
    if all(region.buffer is not buffer for region in realize.block.writes) or realize.block.init:
        raise ScheduleError(f"{name} does not update `{buffer.name}` in place")
    for stmt in path:
        if isinstance(stmt, For) and stmt.kind not in (ForKind.SERIAL, ForKind.UNROLLED):
            raise ScheduleError(f"the iterations of {name_of(stmt)} would all use one copy")
    views = (n for n in walk(realize) if isinstance(n, Buffer) and n.data is buffer.data)
    outer = {
        v.buffer for s in path[:-1] if isinstance(s, SBlockRealize) for v in s.block.match_buffers
    }
    if buffer.strides or any(view is not buffer for view in views) or outer & set(walk(realize)):
        raise ScheduleError(f"{name} uses a view, or `{buffer.name}` has strides")
    check_no_return(realize)
    cache = twin_of(buffer, scope)
    copy_in, first = copy_of(cache, buffer, cache.name)
    copy_out, last = copy_of(buffer, cache, cache.name)

    user = swapped(realize, {buffer: cache, buffer.data: cache.data}, operands)
    return replaced_with_buffers(path, stmt_seq(copy_in, user, copy_out), [cache]), [first, last]


def _tile_copied(
    kernel: Kernel, loop: For, buffer: Buffer, scope: str, is_read: bool
) -> tuple[Stmt, SBlockRealize]:
    accesses = [access for access in kernel.within(loop.body) if access.buffer is buffer]
    served = [access for access in accesses if access.is_write != is_read]
    if not served or not all(access.is_direct for access in accesses):
        raise ScheduleError(f"`{buffer.name}` is not used directly in {name_of(loop)}")
    positions, parts = positions_in(loop.body, served), stmt_list(loop.body)
    for rival in (access for access in accesses if access not in served):
        (position,) = positions_in(loop.body, [rival])
        if positions[0] <= position <= positions[-1]:
            raise ScheduleError(f"{where(rival)} uses `{buffer.name}` while the copy stands for it")
    if not is_read:
        check_no_return(loop)
    cache, place = twin_of(buffer, scope), kernel.place(loop.body)
    loops = loops_around(place)
    sharing = {
        outer.loop_var._atom
        for outer in loops
        if is_read
        and scope.startswith("shared")
        and (outer.thread_binding or "").startswith(("threadIdx", "vthread"))
        and not any(is_within(write.place.path, outer) for write in kernel.writes(buffer))
    }
    hull = hull_of(kernel, served, len(place.loops), sharing)
    whole = [(0, normal_form(size) - 1) for size in buffer.shape]
    box = [part or everything for part, everything in zip(hull, whole, strict=True)]
    copier = _tile_copier(
        kernel, loops, box, *((cache, buffer) if is_read else (buffer, cache)), cache.name
    )
    users = [substitute(part, {buffer: cache}) for part in parts[positions[0] : positions[-1] + 1]]
    new = [copier, *users] if is_read else [*users, copier]
    body = stmt_seq(*parts[: positions[0]], *new, *parts[positions[-1] + 1 :])
    after = kernel.with_body(replaced_with_buffers(place.path, body, [cache]))
    for read in () if is_read else after.reads(cache):
        if not any(covers(write, read, len(place.loops)) for write in after.writes(cache)):
            raise ScheduleError(f"an iteration of {name_of(loop)} may not finish a whole tile")
    return after.func.body, copier


def _tile_copier(
    kernel: Kernel,
    loops: Sequence[For],
    box: Sequence[Interval],
    target: Buffer,
    source: Buffer,
    name: str,
) -> SBlockRealize:
    """A block with an axis for each loop that moves the box, which copies all that is in it."""
    used = [
        loop for ends in box for loop in loops if any(loop.loop_var._atom in atoms(n) for n in ends)
    ]
    used = list(dict.fromkeys(used))
    axes = spatial_axes(loop.extent for loop in used)
    renamed = {loop.loop_var._atom: normal_form(a.var) for loop, a in zip(used, axes, strict=True)}
    counters = counters_for(source.shape)
    point = [
        replace(low, renamed) + normal_form(c) for (low, _), c in zip(box, counters, strict=True)
    ]
    lengths = [replace(high - low + 1, renamed) for low, high in box]
    ranges = [Loop(axis.var._atom, normal_form(axis.dom.extent)) for axis in axes]
    ranges += map(Loop, (counter._atom for counter in counters), lengths)
    facts, moving = facts_of(ranges, kernel.sizes), [counter for counter, _ in ranges]
    conditions = [
        as_condition(room, moving, size.dtype)
        for index, size in zip(point, source.shape, strict=True)
        for room in (index, normal_form(size) - 1 - index)
        if not facts.proves(room >= 0)
    ]
    indices = [spell(index, c.dtype) for index, c in zip(point, counters, strict=True)]
    extents = [(c, to_expr(n, c.dtype)) for c, n in zip(counters, lengths, strict=True)]
    body = nested(extents, guarded(conditions, BufferStore(target, source[indices], indices)))
    block = new_block(name, axes, body, annotations={"auto_copy": True})
    return SBlockRealize([loop.loop_var for loop in used], True, block)


def _tabulated(
    kernel: Kernel, realize: SBlockRealize, scope: str, least_uses: int
) -> tuple[Stmt, list[SBlockRealize]]:
    sizes = {var for size in kernel.sizes for var in variables_in(to_expr(size))}
    axes = [
        axis
        for axis in realize.block.iter_vars
        if normal_form(axis.dom.min) == 0
        and set(variables_in(axis.dom.extent)) <= sizes
        and stays_in_domain(kernel, realize, axis)
    ]
    known = sizes | {axis.var for axis in axes}
    accesses = (node for node in walk(realize.block) if isinstance(node, LoadOrStore))
    indices = [i for node in accesses for i in node.indices if _is_worth_a_table(i, known)]
    uses = Counter(map(normal_form, indices))
    loads: dict[Dim, BufferLoad] = {}
    stages = []
    for index in indices:
        if (dim := normal_form(index)) not in loads and uses[dim] >= least_uses:
            used = [axis for axis in axes if mentions(axis.var, index)]
            shape, number = [axis.dom.extent for axis in used], len(loads)
            table = Buffer(shape, index.dtype, f"index_var_{number}", scope=scope)
            loads[dim] = BufferLoad(table, [axis.var for axis in used])
            stages.append(pointwise(f"index_{number}", shape, partial(_entry, loads[dim], index)))
    if not loads:
        return kernel.func.body, []

    def change(old: Any, new: Any) -> Any:
        if not isinstance(new, LoadOrStore):
            return new
        return new._replace(indices=tuple(loads.get(normal_form(i), i) for i in new.indices))

    path = kernel.place(realize).path
    site = nest_around(path)
    user = replaced(path[len(site) - 1 :], rewrite(realize, change, operands))
    new = stmt_seq(*(nest for nest, _ in stages), user)
    body = replaced_with_buffers(site, new, [load.buffer for load in loads.values()])
    return body, [filler for _, filler in stages]


def _is_worth_a_table(index: PrimExpr, known: set[Var]) -> bool:
    """Whether an index divides, but never by what could be 0 where the block does not run."""
    divisors = [node.b for node in walk(index) if isinstance(node, DIVISIONS)]
    return (
        bool(divisors)
        and index.dtype.lanes == 1
        and all(isinstance(divisor, IntImm) and divisor.value for divisor in divisors)
        and is_stable(index)
        and set(variables_in(index)) <= known
    )


def _entry(load: BufferLoad, index: PrimExpr, point: Sequence[Var]) -> Stmt:
    value = substitute(index, dict(zip(load.indices, point, strict=True)))
    return BufferStore(load.buffer, value, point)
