"""Changing where in a buffer its elements lie, and filling the gaps that this leaves."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from rx._lazy import np
from rx.arith import builders, normal_form, product, substitute, variables_in
from rx.arith.nodes import FloorMod, IntImm, PrimExpr, Var
from rx.ir import GlobalVar, ShapeError, post_order, rewrite
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import nested
from rx.tir._function import PrimFunc
from rx.tir._index_map import IndexMap
from rx.tir._inspect import (
    LoadOrStore,
    has_effects,
    is_one_element,
    is_stable,
    mentions,
    operands,
    walk,
)
from rx.tir._stmt import (
    AllocBuffer,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    MatchBufferRegion,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    nest_of,
    statements_in,
    stmt_list,
)
from rx.tir.analysis._accesses import Access, Kernel, positions_in
from rx.tir.analysis._paths import Path, is_within
from rx.tir.analysis._sweep import facts_of
from rx.tir.intrinsics import assume
from rx.tir.schedule._declarations import DeclarationSteps, check_no_pointer
from rx.tir.schedule._indices import Shortener, with_regions_moved
from rx.tir.schedule._instruction import step
from rx.tir.schedule._maps import (
    MapLike,
    WhichBuffer,
    as_map,
    inverted,
    map_over,
    mapped_shape,
    named_buffer,
    values_at,
)
from rx.tir.schedule._nests import bindings, counters_for, new_block, spatial_axes
from rx.tir.schedule._tree import Block, ScheduleError, find, inserted, loops_in, replaced

_MOST_TRIED = 1 << 22  # A promise that a map is injective is tried on up to this many elements.
Renamed = list[tuple[SBlockRealize, SBlockRealize]]


class LayoutSteps(DeclarationSteps):
    @step("TransformLayout", "block index_map")
    def transform_layout(
        self,
        block: Block,
        buffer: WhichBuffer,
        index_map: MapLike,
        pad_value: float | PrimExpr | MapLike | None = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        """Move each element of a buffer to the indices that a map gives, in the whole kernel.

        If that leaves gaps, `pad_value` says what fills them. Of a parameter, the callers must
        pass the new layout. `assume_injective_transform` promises that no two elements meet, and
        lets the gaps hold anything.
        """
        name, realize = self._block(block)
        kernel, (old, which) = self._kernel(name), named_buffer(realize, buffer)
        index_map, separators = map_over(kernel, index_map, old.shape, self._samples)
        if old in kernel.func.buffer_map.values():
            self._check_no_callers(name, old)
            kernel = _with_tile_sizes(kernel, index_map)
        shape = mapped_shape(kernel, index_map, old.shape)
        filler = None if pad_value is None else _as_pad_value(kernel, pad_value, old, shape)
        self._record(buffer=which, index_map=index_map)
        self._record(pad_value=filler if callable(pad_value) else pad_value)
        if old.axis_separators or not _is_identity(index_map):
            self._move_elements(name, kernel, old, index_map, filler, assume_injective_transform)
        if separators:
            self._next.append(partial(self.set_axis_separator, block, which, separators))

    def _move_elements(
        self,
        name: str,
        kernel: Kernel,
        old: Buffer,
        index_map: IndexMap,
        filler: IndexMap | None,
        is_promised: bool,
    ) -> None:
        func, new = relaid(kernel, old, index_map, mapped_shape(kernel, index_map, old.shape))
        renamed = Renamed()
        if is_promised and filler is None:
            _try_promise(index_map, old)
        else:
            remedy = "if no two elements meet, pass `assume_injective_transform=True`"
            inverse, is_gap = inverted(kernel, index_map, old.shape, "" if filler else remedy)
            if not isinstance(is_gap, IntImm):
                if filler is None:
                    raise ScheduleError(
                        f"`{old.name}` would have the shape {new.shape}, "
                        f"with gaps where `{is_gap}`",
                        "pass a `pad_value`",
                    )
                padding = _Padding(new, inverse, is_gap, filler)
                body, renamed = padding.fill(kernel, old, Kernel(func))
                func = func.with_body(body)
        self._changed[name] = func
        self._commit(name, func.body, renamed=renamed)

    def _check_no_callers(self, name: str, buffer: Buffer) -> None:
        for caller, func in self._original.by_name.items():
            if any(isinstance(n, GlobalVar) and n.name_hint == name for n in post_order(func)):
                raise ScheduleError(
                    f"`{caller}` calls `{name}`, and would go on passing `{buffer.name}` in its "
                    "old layout",
                    "transform a copy from `cache_read`, or schedule the kernel on its own",
                )


def _is_identity(index_map: IndexMap) -> bool:
    before, after = index_map.initial_indices, index_map.final_indices
    return len(before) == len(after) and all(map(operator.is_, before, after))


def _with_tile_sizes(kernel: Kernel, index_map: IndexMap) -> Kernel:
    """The `n` of a parameter's new axis `i % n` is positive, or no caller could pass it."""
    lengths = [index.b for index in index_map.final_indices if isinstance(index, FloorMod)]
    known = copy(kernel)
    known.sizes = [*kernel.sizes, *(normal_form(n) - 1 for n in lengths if isinstance(n, Var))]
    return known


def relaid(
    kernel: Kernel, buffer: Buffer, index_map: IndexMap, shape: Sequence[PrimExpr]
) -> tuple[PrimFunc, Buffer]:
    """The kernel with a buffer in a new layout, and that buffer."""
    func, shortener = kernel.func, Shortener(kernel)
    _check_only_indexed(func, buffer)
    if buffer in kernel.declarations:  # With gaps, as in `n * 8 - 7`, an empty one is no size.
        facts = facts_of((), kernel.sizes)
        shape = [n if facts.proves(normal_form(n) >= 0) else builders.maximum(n, 0) for n in shape]
    moved = buffer._replace(shape=tuple(shape), axis_separators=())

    def change(old: Any, new: Any) -> Any:
        if isinstance(new, LoadOrStore) and new.buffer is buffer:
            indices = map(shortener.index, index_map.map_indices(new.indices))
            return new._replace(buffer=moved, indices=tuple(indices))
        if isinstance(new, AllocBuffer) and new.buffer is buffer:
            return new._replace(buffer=moved)
        if isinstance(new, SBlock):
            own = tuple(moved if other is buffer else other for other in new.alloc_buffers)
            if any(region.buffer is buffer for region in (*new.reads, *new.writes)):
                return with_regions_moved(new._replace(alloc_buffers=own), {buffer: moved})
            return new._replace(alloc_buffers=own) if buffer in new.alloc_buffers else new
        return new

    params = {var: moved if b is buffer else b for var, b in func.buffer_map.items()}
    result = func._replace(buffer_map=params, body=rewrite(func.body, change, operands))
    for size in _given_sizes(func) - _given_sizes(result):
        raise ScheduleError(f"no parameter's shape would tell the size `{size.name}` any more")
    return result, moved


def _given_sizes(func: PrimFunc) -> set[Var]:
    extents = (n for buffer in func.buffer_map.values() for n in buffer.shape)
    return {*func.params, *(n for n in extents if isinstance(n, Var))}


def _check_only_indexed(func: PrimFunc, buffer: Buffer) -> None:
    """Refuse a buffer whose layout something other than its own loads and stores relies on."""
    if buffer.strides or buffer.elem_offset is not None:
        raise ScheduleError(f"`{buffer.name}` has strides or an offset of its own")
    for node in walk(func.body):
        if isinstance(node, LoadOrStore) and node.buffer is buffer and not is_one_element(node):
            raise ScheduleError(f"`{buffer.name}` is used by vectors of neighbouring elements")
        if isinstance(node, MatchBufferRegion) and buffer in (node.buffer, node.source.buffer):
            raise ScheduleError(
                f"`{buffer.name}` is used through `match_buffer`",
                "transform its layout before `tensorize`",
            )
    check_no_pointer(func, buffer)


def _try_promise(index_map: IndexMap, buffer: Buffer) -> None:
    shape: Any = list(map(normal_form, buffer.shape))
    is_closed = set(variables_in(index_map)) <= set(index_map.initial_indices)
    if is_closed and isinstance(size := product(shape), int) and size <= _MOST_TRIED:
        try:
            index_map.map_tensor(np.zeros(shape, bool))
        except ShapeError as error:
            raise ScheduleError(error.message) from None


def _as_pad_value(
    kernel: Kernel, given: Any, buffer: Buffer, shape: Sequence[PrimExpr]
) -> IndexMap:
    """What fills a gap, as a map from its new indices."""
    point = counters_for(shape, "i")
    if callable(given) or isinstance(given, IndexMap):
        values = values_at(kernel, as_map(given, shape)[0], point)
        # A function's numbers have the dtype of its indices, or Python's.
        is_alike = (value.dtype.is_float <= buffer.dtype.is_float for value in values)
        values = [builders.cast(buffer.dtype, v) for v in values] if all(is_alike) else values
    elif isinstance(given, int) or (isinstance(given, float) and buffer.dtype.is_float):
        values = [builders.const(given, buffer.dtype)]
    else:
        values = values_at(kernel, IndexMap(point, [given]), point)
    if len(values) != 1 or not is_stable(*values):
        raise ScheduleError("the `pad_value` must be one value, which reads no buffer")
    if values[0].dtype != buffer.dtype:
        raise ScheduleError(
            f"`{buffer.name}` holds {buffer.dtype}, but the `pad_value` is {values[0].dtype}"
        )
    return IndexMap(point, values)


class _Padding(NamedTuple):
    """The gaps of a buffer. `is_gap` is in terms of the inverse's indices."""

    buffer: Buffer
    inverse: IndexMap
    is_gap: PrimExpr
    filler: IndexMap

    def fill(self, before: Kernel, old: Buffer, kernel: Kernel) -> tuple[Stmt, Renamed]:
        """The body of `kernel`, which is `before` with the new layout, with the gaps filled.

        That is done by the loops that write the buffer, or else after them. Of an input it is
        assumed.
        """
        if counters := _old_counters(before, old):
            return self._fused(kernel, counters)
        site, writes = _lifetime(kernel, self.buffer), kernel.writes(self.buffer)
        if not writes and self.buffer not in kernel.declarations:
            return inserted(site, 0, self._nest(is_assumed=True)), []
        last = positions_in(site[-1], writes)[-1] if writes else len(stmt_list(site[-1])) - 1
        return inserted(site, last + 1, self._nest(is_assumed=False)), []

    def _counters(self) -> list[Var]:
        return counters_for(self.buffer.shape, "axis")

    def _axes(self) -> list[IterVar]:
        return spatial_axes(self.buffer.shape, "v_axis")

    def _is_gap(self, point: Sequence[Var]) -> PrimExpr:
        values = dict(zip(self.inverse.initial_indices, point, strict=True))
        return substitute(self.is_gap, values)  # type: ignore[no-any-return]

    def _value(self, point: Sequence[Var]) -> PrimExpr:
        values = dict(zip(self.filler.initial_indices, point, strict=True))
        return substitute(self.filler.final_indices[0], values)  # type: ignore[no-any-return]

    def _nest(self, is_assumed: bool) -> Stmt:
        counters, axes = self._counters(), self._axes()
        point, name = [axis.var for axis in axes], f"buffer_{self.buffer.name}"
        if is_assumed:
            is_filled = builders.equal(BufferLoad(self.buffer, point), self._value(point))
            claim = builders.logical_or(builders.logical_not(self._is_gap(point)), is_filled)
            body: Stmt = Evaluate(assume(claim))
        else:
            body = BufferStore(self.buffer, self._value(point), point)
        name += "_assumptions" if is_assumed else "_padding"
        block = new_block(name, axes, body)
        realize = SBlockRealize(counters, is_assumed or self._is_gap(counters), block)
        return nested(list(zip(counters, self.buffer.shape, strict=True)), realize)

    def _fused(self, kernel: Kernel, old: Sequence[Var]) -> tuple[Stmt, Renamed]:
        """The body with the loops of the old indices run over the new ones, gaps included."""
        paths = sorted((find(kernel.func.body, var) for var in old), key=len)
        counters, renamed = self._counters(), Renamed()

        def in_block(original: Any, new: Any) -> Any:
            if not isinstance(new, SBlockRealize):
                return new
            pairs = bindings(new)
            kept = [(axis, value) for axis, value in pairs if value not in set(old)]
            if len(kept) == len(pairs):
                return new
            axes = self._axes()
            meanings = self._old_indices(old, [axis.var for axis in axes])
            meanings |= {axis.var: meanings[value] for axis, value in pairs if value in meanings}
            block = self._padded(new.block._replace(iter_vars=()), [a.var for a in axes], meanings)
            block = block._replace(iter_vars=(*axes, *(axis for axis, _ in kept)))
            values = *counters, *(value for _, value in kept)
            renamed.append((original, new._replace(block=block, iter_values=values)))
            return renamed[-1][1]

        inner = rewrite(paths[-1][-1].body, in_block, operands)
        done = {id(realize) for _, realize in renamed}
        inner = self._padded(inner, counters, self._old_indices(old, counters), done)
        nest = nested(list(zip(counters, self.buffer.shape, strict=True)), inner)
        shortener = Shortener(kernel.with_body(replaced(paths[0], nest)))
        return replaced(paths[0], shortener.statement(nest)), renamed

    def _old_indices(self, old: Sequence[Var], point: Sequence[Var]) -> dict[Any, PrimExpr]:
        return dict(zip(old, self.inverse.map_indices(point), strict=True))

    def _padded(
        self, stmt: Stmt, point: Sequence[Var], old: dict[Any, PrimExpr], but: Collection[int] = ()
    ) -> Any:
        """A statement that works on the element at `point`, `but` for some finished blocks."""

        def change(original: Any, new: Any) -> Any:
            if isinstance(new, Var):
                return builders.cast(new.dtype, old.get(new, new))
            if isinstance(new, BufferStore):
                choice = builders.if_then_else(self._is_gap(point), self._value(point), new.value)
                new = new._replace(value=choice)
            if isinstance(new, LoadOrStore) and new.buffer is self.buffer:
                return new._replace(indices=tuple(point))
            is_block = isinstance(new, SBlock)
            return with_regions_moved(new, {self.buffer: self.buffer}) if is_block else new

        return rewrite(stmt, change, lambda node: () if id(node) in but else operands(node))


def _lifetime(kernel: Kernel, buffer: Buffer) -> Path:
    """The statement throughout which a buffer exists."""
    path = (
        kernel.declarations[buffer].path if buffer in kernel.declarations else (kernel.func.body,)
    )
    if isinstance(path[-1], SBlockRealize):
        return (*path, path[-1].block.body)
    return path[:-1] if isinstance(path[-1], AllocBuffer) else path


def _old_counters(kernel: Kernel, buffer: Buffer) -> list[Var]:
    """The loop for each index of a buffer, if one nest writes all of it and does nothing else."""
    writes = kernel.writes(buffer)
    if not writes or not buffer.shape:
        return []
    around = loops_in(writes[0].place.path)
    by_index = {normal_form(loop.loop_var): loop for loop in around}
    loops = [by_index[index] for index in writes[0].indices if index in by_index]
    band = [loop for loop in around if loop in loops]
    if len(band) < len(buffer.shape) or nest_of(band[0])[0][: len(band)] != band:
        return []
    counters, inside = [loop.loop_var for loop in loops], kernel.within(band[0])
    own = [access for access in inside if access.is_write or access.buffer is buffer]
    is_plain = (
        all(_runs_over(loop, size) for loop, size in zip(loops, buffer.shape, strict=True))
        and all(is_within(write.place.path, band[0]) for write in writes)
        and all(a.buffer is buffer and a.indices == writes[0].indices for a in own)
        and any(_always_runs(write) for write in writes)
        and all(_is_harmless(stmt, counters) for stmt in statements_in(band[-1].body))
        and not has_effects(band[0])
    )
    return counters if is_plain else []


def _runs_over(loop: For, size: PrimExpr) -> bool:
    is_plain = loop.kind == ForKind.SERIAL and not loop.annotations
    return is_plain and (normal_form(loop.min), normal_form(loop.extent)) == (0, normal_form(size))


def _always_runs(write: Access) -> bool:
    """Whether a store runs for each element, as often as the kernel does."""
    place = write.place
    others = (loop for loop in place.loops if loop.counter.poly not in write.indices)
    return (
        not place.guards
        and place.is_certain
        and all(
            (isinstance(n, int) and n > 0) or (write.is_init and counter in place.reducing)
            for counter, n in others
        )
    )


def _is_harmless(stmt: Stmt, counters: Sequence[Var]) -> bool:
    """Whether a statement computes nothing from the old indices, but for the values it stores."""
    if isinstance(stmt, SBlockRealize):
        pairs = bindings(stmt)
        others = [v for a, v in pairs if a.iter_type != IterVar.DataPar or v not in set(counters)]
        computed = [stmt.predicate, *others]
    elif isinstance(stmt, SBlock):
        is_leaf = not any(isinstance(s, SBlockRealize) for s in statements_in(stmt))
        has_loops = any(isinstance(s, For) for s in statements_in(stmt))
        return is_leaf and not (has_loops or stmt.alloc_buffers or stmt.match_buffers)
    elif isinstance(stmt, For):
        computed = [stmt.min, stmt.extent]
    else:
        return isinstance(stmt, (SeqStmt, BufferStore))
    return is_stable(*computed) and not any(mentions(var, *computed) for var in counters)
