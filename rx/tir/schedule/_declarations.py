"""Changing what a kernel declares of a buffer: its dtype, or the region that a block touches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.arith import builders, normal_form, to_expr
from rx.arith.nodes import Range, Var
from rx.ir import Attrs, DataType, KindError, PointerType, PrimType, count, rewrite
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, as_tuple
from rx.tir._index_map import IndexMap
from rx.tir._inspect import operands, walk
from rx.tir._stmt import BufferStore, MatchBufferRegion, SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Kernel
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._handles import Block
from rx.tir.schedule._layout import check_no_pointer
from rx.tir.schedule._maps import named_buffer, values_at
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError, replaced


class DeclarationSteps(ScheduleBase):
    @step("UnsafeSetDType", "block")
    def unsafe_set_dtype(self, block: Block, buffer_index: int, dtype: str) -> None:
        """Keep a temporary that a block writes in another dtype, which may round its values."""
        name, realize = self._block(block)
        buffer = chosen_buffer(realize, "writes", buffer_index)
        self._record(dtype=str(DataType(dtype)))
        self._commit(name, _retyped(self._kernel(name), buffer, DataType(dtype)))

    @step("AnnotateBufferAccess", "block")
    def annotate_buffer_access(
        self, block: Block, buffer_index: int, buf_type: str, gen_new_ranges: Callable[..., Any]
    ) -> None:
        """Declare a region of a block anew, for other tools: rx goes by the loads and stores.

        The function takes the axes, and gives an index or `(start, end)` for each dimension.
        """
        name, realize = self._block(block)
        node, buffer = realize.block, named_buffer(realize, (buf_type, buffer_index))[0]
        ends = _ends(gen_new_ranges, node, len(buffer.shape))
        self._record(gen_new_ranges=ends)
        values = values_at(self._kernel(name), ends, [axis.var for axis in node.iter_vars])
        box = [
            Range.from_min_extent(start, to_expr(normal_form(end - start), start.dtype))
            for start, end in zip(values[::2], values[1::2], strict=True)
        ]
        regions, key = list(getattr(node, f"{buf_type}s")), f"explicit_{buf_type}_region"
        regions[buffer_index] = BufferRegion(buffer, box)
        marked = list(dict.fromkeys([*node.annotations.get(key, ()), buffer_index]))
        notes = Attrs({**node.annotations, key: marked})
        self._declare(name, realize, annotations=notes, **{f"{buf_type}s": tuple(regions)})

    @step("UnsafeHideBufferAccess", "block")
    def unsafe_hide_buffer_access(
        self, block: Block, buf_type: str, buf_index_array: Sequence[int]
    ) -> None:
        """Drop regions that a block declares, for other tools: rx goes by the loads and stores."""
        name, realize = self._block(block)
        if buf_type not in ("read", "write"):
            raise KindError(f'`buf_type` must be "read" or "write", not {buf_type!r}')
        for position in buf_index_array:
            named_buffer(realize, (buf_type, position))
        regions = enumerate(getattr(realize.block, f"{buf_type}s"))
        kept = tuple(region for position, region in regions if position not in buf_index_array)
        self._declare(name, realize, **{f"{buf_type}s": kept})

    def _declare(self, name: str, realize: SBlockRealize, **changes: Any) -> None:
        new = realize._replace(block=realize.block._replace(**changes))
        self._commit(name, replaced(self._kernel(name).place(realize).path, new))


def _ends(given: Any, block: SBlock, rank: int) -> IndexMap:
    """A map to the start and end of each range in turn, which is how a trace gives them too."""
    if isinstance(given, IndexMap):
        return given
    axes = [Var(axis.var.name, axis.dtype) for axis in block.iter_vars]
    parts = list(as_tuple(given(*axes)))
    if len(parts) == rank:
        pairs = (p if isinstance(p, (tuple, list)) else (p, p + 1) for p in parts)
        parts = [end for pair in pairs for end in pair]
    if len(parts) != 2 * rank or any(isinstance(part, (tuple, list)) for part in parts):
        raise ScheduleError(f"give an index or `(start, end)` for {count(rank, 'dimension')}")
    return IndexMap(axes, list(map(builders.convert, parts)))


def _retyped(kernel: Kernel, buffer: Buffer, dtype: DataType) -> Stmt:
    if buffer not in kernel.declarations:
        raise ScheduleError(f"`{buffer.name}` is no temporary")
    changed = [buffer]
    for node in reversed(walk(kernel.func.body)):  # Outer views first.
        if isinstance(node, MatchBufferRegion) and node.source.buffer in changed:
            changed.append(node.buffer)
    for each in changed:
        check_no_pointer(kernel.func, each)

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Buffer) and old in changed:
            data = Var(old.data.name, PointerType(PrimType(dtype), old.scope()))
            return old._replace(dtype=dtype, data=data)
        if isinstance(old, BufferLoad) and old.buffer in changed:
            return builders.cast(old.dtype, BufferLoad(new.buffer, new.indices, new.predicate))
        if isinstance(old, BufferStore) and old.buffer in changed:
            return BufferStore(new.buffer, new.value, new.indices, new.predicate)
        return new

    return rewrite(kernel.func.body, change, operands)  # type: ignore[no-any-return]
