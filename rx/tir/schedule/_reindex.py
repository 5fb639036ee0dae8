"""Reading or writing a buffer through a copy that is laid out by the axes of one block."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith import normal_form, substitute
from rx.arith.nodes import PrimExpr, Var
from rx.ir import HANDLE
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import renewed
from rx.tir._index_map import IndexMap
from rx.tir._inspect import is_one_element, is_stable, mentions, walk
from rx.tir._stmt import (
    BufferStore,
    For,
    ForKind,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    nest_of,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import covers
from rx.tir.analysis._paths import Path, shared_length
from rx.tir.analysis._ranges import doubtful_indices
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._indices import Shortener, conjunction, stays_in_domain, with_regions_moved
from rx.tir.schedule._instruction import step
from rx.tir.schedule._layout import relaid
from rx.tir.schedule._maps import (
    MapLike,
    WhichBuffer,
    inverted,
    map_over,
    mapped_shape,
    named_buffer,
)
from rx.tir.schedule._nests import (
    bindings,
    check_no_return,
    nest_around,
    new_block,
    pointwise,
    redirected,
    replaced_with_buffers,
    tests_without,
)
from rx.tir.schedule._stages import where
from rx.tir.schedule._tree import (
    Block,
    SBlockRV,
    ScheduleError,
    block_around,
    block_handle,
    loops_in,
    name_of,
    replaced,
)


class ReindexSteps(ScheduleBase):
    @step("ReIndex", "block")
    def reindex(self, block: Block, buffer: WhichBuffer) -> SBlockRV:
        """Let a block use a copy of a buffer that its axes index directly, and give the copier."""
        name, realize = self._block(block)
        chosen, which = named_buffer(realize, buffer)
        self._record(buffer=which)
        body, copier = _reindex(_Use(self._kernel(name), realize, chosen, which[0] == "read"))
        self._commit(name, body)
        return block_handle(name, copier.block)

    @step("ReindexCacheRead", "block index_map")
    def reindex_cache_read(
        self, block: Block, read_buffer_index: int, storage_scope: str, index_map: MapLike
    ) -> SBlockRV:
        """As `cache_read` for one block, with the copy indexed by a map of that block's axes."""
        return self._cached_by_map("reads", block, read_buffer_index, storage_scope, index_map)

    @step("ReindexCacheWrite", "block index_map")
    def reindex_cache_write(
        self, block: Block, write_buffer_index: int, storage_scope: str, index_map: MapLike
    ) -> SBlockRV:
        """As `cache_write`, with the copy indexed by a map of the block's axes."""
        return self._cached_by_map("writes", block, write_buffer_index, storage_scope, index_map)

    def _cached_by_map(
        self, side: str, block: Block, which: int, scope: str, given: MapLike
    ) -> SBlockRV:
        name, realize = self._block(block)
        kernel, extents = self._kernel(name), [axis.dom.extent for axis in realize.block.iter_vars]
        buffer, _ = chosen_buffer(realize, side, which)
        index_map, separators = map_over(kernel, given, extents, self._samples)
        if separators:
            raise ScheduleError(
                "the map has axis separators", "call `set_axis_separator` afterwards"
            )
        self._record(index_map=index_map)
        use = _Use(kernel, realize, buffer, side == "reads")
        body, copier = _reindex_cache(use, scope, index_map)
        self._commit(name, body)
        return block_handle(name, copier.block)


class _Use:
    """The one element of a buffer that a block reads, or writes, at each point."""

    def __init__(
        self, kernel: Kernel, realize: SBlockRealize, buffer: Buffer, is_read: bool
    ) -> None:
        self.kernel, self.realize, self.buffer, self.is_read = kernel, realize, buffer, is_read
        name = name_of(realize)
        own = [access for access in kernel.within(realize) if access.buffer is buffer]
        if not own or not all(
            a.is_direct and a.block is realize and is_one_element(a.node) for a in own
        ):
            raise ScheduleError(
                f"{name} does not itself load or store single elements of `{buffer.name}`"
            )
        if any(access.is_write == is_read for access in own):
            raise ScheduleError(f"{name} both reads and writes `{buffer.name}`")
        self.indices = list(map(Shortener(kernel).index, own[0].node.indices))
        if any(a.indices != own[0].indices for a in own) or not is_stable(*self.indices):
            raise ScheduleError(f"{name} must use `{buffer.name}` at one index, made of its axes")

    def axes_in(self, *indices: PrimExpr) -> list[IterVar]:
        return [axis for axis in self.realize.block.iter_vars if mentions(axis.var, *indices)]

    def site(self) -> Path:
        """The outermost statement around the block that holds no conflicting use of the buffer."""
        kernel, path = self.kernel, self.kernel.place(self.realize).path
        rivals = [*kernel.writes(self.buffer), *(() if self.is_read else kernel.reads(self.buffer))]
        depth = len(nest_around(path)) - 1
        for rival in (rival for rival in rivals if rival.block is not self.realize):
            if (shared := shared_length(path, rival.place.path)) > depth:
                if not isinstance(path[shared - 1], SeqStmt):
                    raise ScheduleError(f"{where(rival)} uses `{self.buffer.name}` there too")
                depth = shared
        if not all(isinstance(stmt, (For, SeqStmt)) for stmt in path[depth:-1]):
            raise ScheduleError(f"there is more than loops around {name_of(self.realize)}")
        return path[: depth + 1]

    def copy(self, cache: Buffer, axes: Sequence[IterVar], point: Sequence[Var]) -> BufferStore:
        values = {axis.var: var for axis, var in zip(axes, point, strict=True)}
        indices = [substitute(index, values) for index in self.indices]
        if self.is_read:
            return BufferStore(cache, BufferLoad(self.buffer, indices), point)
        return BufferStore(self.buffer, BufferLoad(cache, point), indices)

    def through(
        self, site: Path, cache: Buffer, axes: Sequence[IterVar], nest: Stmt, copier: SBlockRealize
    ) -> Kernel:
        """The kernel in which the block uses a cache over some of its axes, which `nest` copies."""
        self._check_axes(site, axes, nest)
        if not self.is_read:
            check_no_return(site[-1])
        block = redirected(self.realize.block, self.buffer, cache[[axis.var for axis in axes]])
        path = self.kernel.place(self.realize).path[len(site) - 1 :]
        block = with_regions_moved(block, {self.buffer: cache})
        user = replaced(path, self.realize._replace(block=block))
        parts = (nest, user) if self.is_read else (user, nest)
        after = self.kernel.with_body(replaced_with_buffers(site, stmt_seq(*parts), [cache]))
        self._check_copy(after, cache, axes, copier)
        return after

    def _check_axes(self, site: Path, axes: Sequence[IterVar], nest: Stmt) -> None:
        """The axes must tell the element, and a cache over their ranges must hold it."""
        name = name_of(self.realize)
        for axis in axes:
            is_inside = stays_in_domain(self.kernel, self.realize, axis)
            if normal_form(axis.dom.min) != 0 or not is_inside:
                raise ScheduleError(f"the axis `{axis.var.name}` of {name} must count from 0")
        visible = {*undefined_vars(site[-1]), *(axis.var for axis in axes)}
        needed = [var for part in (nest, *self.indices) for var in undefined_vars(part)]
        for var in needed:
            if var not in visible and var.dtype != HANDLE:
                raise ScheduleError(f"the copy would need `{var.name}`, which is no axis of {name}")

    def _check_copy(
        self, after: Kernel, cache: Buffer, axes: Sequence[IterVar], copier: SBlockRealize
    ) -> None:
        name, buffer = name_of(self.realize), self.buffer
        if self.is_read:
            # The block may read under a condition, which the copy does not have.
            if doubtful_indices(after.func, among={id(node) for node in walk(copier)}):
                raise ScheduleError(f"the copy may read outside `{buffer.name}`")
            return
        (read,) = (access for access in after.reads(cache) if access.block is copier)
        if not any(covers(w, read) for w in after.writes(cache)):
            raise ScheduleError(f"{name} may not have finished all that would be copied back")
        places = IndexMap([axis.var for axis in axes], self.indices)
        try:
            inverted(self.kernel, places, cache.shape)
        except ScheduleError:
            raise ScheduleError(f"{name} may write an element of `{buffer.name}` twice") from None


def _reindex(use: _Use) -> tuple[Stmt, SBlockRealize]:
    axes, site, buffer = use.axes_in(*use.indices), use.site(), use.buffer
    if loops_in(site[len(block_around(site)) : -1]):
        raise ScheduleError(
            f"another block uses `{buffer.name}` in the loops of {name_of(use.realize)}",
            "call `reindex` before `compute_at`",
        )
    extents = [axis.dom.extent for axis in axes]
    cache = Buffer(extents, buffer.dtype, f"{buffer.name}_reindex", scope=buffer.scope())
    name = f"{cache.name}_reindex" if use.is_read else cache.name
    nest, copier = pointwise(name, extents, lambda point: use.copy(cache, axes, point))
    return use.through(site, cache, axes, nest, copier).func.body, copier


def _reindex_cache(use: _Use, scope: str, index_map: IndexMap) -> tuple[Stmt, SBlockRealize]:
    """First a copy over the axes as they are, by the block's own loops; then its new layout."""
    realize, buffer = use.realize, use.buffer
    places = index_map.map_indices([axis.var for axis in realize.block.iter_vars])
    axes, site = use.axes_in(*use.indices, *places), use.site()
    layout, extents = IndexMap([axis.var for axis in axes], places), [a.dom.extent for a in axes]
    inverted(use.kernel, layout, extents, f"use each axis by which `{buffer.name}` is indexed")
    cache = Buffer(extents, buffer.dtype, f"{buffer.name}_{scope.replace('.', '_')}", scope=scope)
    own = [IterVar(axis.dom, axis.var.name, IterVar.DataPar) for axis in axes]
    store = use.copy(cache, axes, [axis.var for axis in own])
    block = new_block(f"{buffer.name}_{scope}", own, store)
    values = [value for axis, value in bindings(realize) if any(axis is other for other in axes)]
    nest, copier = _in_same_loops(use.kernel.place(realize).path[len(site) - 1 :], block, values)
    after = use.through(site, cache, axes, nest, copier)
    return relaid(after, cache, layout, mapped_shape(after, layout, extents))[0].body, copier


def _in_same_loops(
    path: Path, block: SBlock, values: Sequence[PrimExpr]
) -> tuple[Stmt, SBlockRealize]:
    """A block in copies of those loops of another that its values use."""
    loops = loops_in(path)
    kept = [loop for loop in loops if mentions(loop.loop_var, *values)]
    if not is_stable(*values, *(end for loop in kept for end in (loop.min, loop.extent))):
        raise ScheduleError(f"the loops of {name_of(path[-1])} depend on data")
    dropped = [loop.loop_var for loop in loops if loop not in kept]
    tests = filter(is_stable, tests_without(path[-1], dropped))
    nest: Stmt = SBlockRealize(values, conjunction(tests), block)
    for loop in reversed(kept):
        nest = For(loop.loop_var, loop.min, loop.extent, ForKind.SERIAL, nest)
    nest = renewed(nest, (loop.loop_var for loop in kept))
    return nest, nest_of(nest)[1]  # type: ignore[return-value]
