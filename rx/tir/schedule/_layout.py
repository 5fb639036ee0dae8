"""Changing where in a buffer its elements lie."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rx._lazy import np
from rx.arith import normal_form, product, substitute, variables_in
from rx.arith.nodes import Call, IntImm, PrimExpr, Var
from rx.ir import GlobalVar, ShapeError, post_order, rewrite
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._index_map import IndexMap
from rx.tir._inspect import LoadOrStore, is_one_element, operands, walk, widest
from rx.tir._stmt import AllocBuffer, MatchBufferRegion, SBlock
from rx.tir.analysis._accesses import Kernel
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block
from rx.tir.schedule._indices import Shortener, with_regions_moved
from rx.tir.schedule._layout_padding import Padding, Renamed, as_pad_value
from rx.tir.schedule._maps import (
    MapLike,
    WhichBuffer,
    as_map,
    fitted,
    inverted,
    mapped_shape,
    named_buffer,
)
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError

_MOST_TRIED = 1 << 22  # A promise that a map is injective is tried on up to this many elements.


class LayoutSteps(ScheduleBase):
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
        index_map, separators = as_map(index_map, old.shape)
        index_map = fitted(kernel, substitute(index_map, self._samples), widest(old.shape))
        if old in kernel.func.buffer_map.values():
            self._check_no_callers(name, old)
        shape = mapped_shape(kernel, index_map, old.shape)
        filler = None if pad_value is None else as_pad_value(kernel, pad_value, old, shape)
        self._record(buffer=which, index_map=index_map)
        self._record(pad_value=filler if callable(pad_value) else pad_value)
        func, new = relaid(kernel, old, index_map, shape)
        renamed = Renamed()
        if assume_injective_transform and filler is None:
            _try_promise(index_map, old)
        else:
            remedy = "if no two elements meet, pass `assume_injective_transform=True`"
            inverse, is_gap = inverted(kernel, index_map, old.shape, "" if filler else remedy)
            if not isinstance(is_gap, IntImm):
                if filler is None:
                    raise ScheduleError(
                        f"`{old.name}` would have the shape {tuple(shape)}, "
                        f"with gaps where `{is_gap}`",
                        "pass a `pad_value`",
                    )
                padding = Padding(new, inverse, is_gap, filler)
                body, renamed = padding.fill(kernel, old, Kernel(func))
                func = func.with_body(body)
        self._changed[name] = func
        self._commit(name, func.body, renamed=renamed)
        if separators:
            self._next.append(partial(self.set_axis_separator, block, which, separators))

    @step("SetAxisSeparator", "block")
    def set_axis_separator(
        self, block: Block, buffer: WhichBuffer, axis_separators: Sequence[int] | None
    ) -> None:
        """Note for a code generator at which axes a flattened buffer would start a new one."""
        name, realize = self._block(block)
        func, (old, which) = self._func(name), named_buffer(realize, buffer)
        separators = list(axis_separators or ())
        if sorted(separators) != separators or not all(
            0 <= n <= len(old.shape) for n in separators
        ):
            raise ScheduleError(
                f"the separators of `{old.name}` must rise from 0 to at most {len(old.shape)}, "
                f"unlike {separators}"
            )
        self._record(buffer=which, axis_separators=separators)
        changed = {old: old._replace(axis_separators=tuple(separators))}
        for view in reversed([n for n in walk(func.body) if isinstance(n, MatchBufferRegion)]):
            if (source := changed.get(view.source.buffer)) is not None:
                dropped = len(source.shape) - len(view.buffer.shape)
                moved = (max(n - dropped, 0) for n in source.axis_separators)
                changed[view.buffer] = view.buffer._replace(axis_separators=tuple(moved))
        self._changed[name] = substitute(func, changed)

    def _check_no_callers(self, name: str, buffer: Buffer) -> None:
        for caller, func in self._original.by_name.items():
            if any(isinstance(n, GlobalVar) and n.name_hint == name for n in post_order(func)):
                raise ScheduleError(
                    f"`{caller}` calls `{name}`, and would go on passing `{buffer.name}` in its "
                    "old layout",
                    "transform a copy from `cache_read`, or schedule the kernel on its own",
                )


def relaid(
    kernel: Kernel, buffer: Buffer, index_map: IndexMap, shape: Sequence[PrimExpr]
) -> tuple[PrimFunc, Buffer]:
    """The kernel with a buffer in a new layout, and that buffer."""
    func, shortener = kernel.func, Shortener(kernel)
    _check_only_indexed(func, buffer)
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


def check_no_pointer(func: PrimFunc, buffer: Buffer) -> None:
    for node in walk(func.body):
        is_alias = isinstance(node, Buffer) and node.data is buffer.data and node is not buffer
        if is_alias or node is buffer.data or _is_address_in(buffer, node):
            raise ScheduleError(f"`{buffer.name}` is used through its pointer")


def _is_address_in(buffer: Buffer, node: Any) -> bool:
    is_address = isinstance(node, Call) and node.op.name == "tirx.address_of"
    return is_address and buffer in operands(node.args[0])


def _try_promise(index_map: IndexMap, buffer: Buffer) -> None:
    shape: Any = list(map(normal_form, buffer.shape))
    is_closed = set(variables_in(index_map)) <= set(index_map.initial_indices)
    if is_closed and isinstance(size := product(shape), int) and size <= _MOST_TRIED:
        try:
            index_map.map_tensor(np.zeros(shape, bool))
        except ShapeError as error:
            raise ScheduleError(error.message) from None
