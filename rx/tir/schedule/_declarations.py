"""Changing what a kernel declares, and not its loops: notes, regions, scopes and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.arith import builders, normal_form, substitute, to_expr
from rx.arith.nodes import Call, PrimExpr, Range, Var
from rx.ir import Attrs, DataType, KindError, PointerType, PrimType, count, rewrite, suggest
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, as_tuple
from rx.tir._function import PrimFunc
from rx.tir._index_map import IndexMap
from rx.tir._inspect import operands, walk
from rx.tir._stmt import BufferStore, SBlock, Stmt, statements_in
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._instruction import mapped, step
from rx.tir.schedule._maps import WhichBuffer, named_buffer, values_at
from rx.tir.schedule._tree import Block, Handle, LoopRV, ScheduleError, name_of

_ALIGNMENTS = "buffer_dim_align"  # A list of (buffer, axis, factor, offset).


class DeclarationSteps(ScheduleBase):
    @step("Annotate", "block_or_loop ann_val")
    def annotate(self, block_or_loop: Block | LoopRV, ann_key: str, ann_val: Any) -> None:
        """Attach a note to a block or loop, for whatever reads the kernel later."""
        value = mapped(ann_val, lambda v: self.get(v) if isinstance(v, PrimExpr) else v)
        self._declare(block_or_loop, self._notes(block_or_loop) | {ann_key: value})

    @step("Unannotate", "block_or_loop")
    def unannotate(self, block_or_loop: Block | LoopRV, ann_key: str) -> None:
        """Remove a note."""
        notes = self._notes(block_or_loop)
        if ann_key not in notes:
            raise ScheduleError(f"there is no annotation {ann_key!r}", suggest(ann_key, notes))
        del notes[ann_key]
        self._declare(block_or_loop, notes)

    @step("StorageAlign", "block")
    def storage_align(
        self, block: Block, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Ask for a stride of a temporary that the block writes to be `offset` mod `factor`."""
        buffer, _ = self._temporary(block, buffer_index)
        if axis not in range(-len(buffer.shape), len(buffer.shape)) or factor <= 0:
            raise ScheduleError(f"`{buffer.name}` cannot be aligned to {factor} on axis {axis}")
        notes = self._notes(block)
        earlier = notes.get(_ALIGNMENTS, ())
        if not isinstance(earlier, tuple) or not all(map(_is_alignment, earlier)):
            name = name_of(self._block(block)[1])
            raise ScheduleError(f"the {_ALIGNMENTS!r} of {name} is not a list of fours")
        new = (buffer_index, axis % len(buffer.shape), factor, offset)
        by_axis = {tuple(note[:2]): note for note in (*earlier, new)}
        self._declare(block, notes | {_ALIGNMENTS: list(by_axis.values())})

    @step("SetScope", "block")
    def set_scope(self, block: Block, buffer_index: int | str | Buffer, storage_scope: str) -> None:
        """Keep a temporary that the block writes in other memory, such as "shared" or "local"."""
        name, (buffer, position) = self._block(block)[0], self._temporary(block, buffer_index)
        self._record(buffer_index=position)
        if storage_scope != buffer.storage_scope:
            self._commit(name, _in_scope(self._func(name).body, buffer, storage_scope or "global"))

    @step("UnsafeSetDType", "block")
    def unsafe_set_dtype(self, block: Block, buffer_index: int, dtype: str) -> None:
        """Keep a temporary that a block writes in another dtype, which may round its values."""
        name, (buffer, _) = self._block(block)[0], self._temporary(block, buffer_index)
        self._record(dtype=str(DataType(dtype)))
        self._commit(name, _retyped(self._func(name), buffer, DataType(dtype)))

    @step("SetAxisSeparator", "block")
    def set_axis_separator(
        self, block: Block, buffer: WhichBuffer, axis_separators: Sequence[int] | None
    ) -> None:
        """Note for a code generator at which axes a flattened buffer would start a new one."""
        name, realize = self._block(block)
        func, (old, which) = self._func(name), named_buffer(realize, buffer)
        separators, rank = list(axis_separators or ()), len(old.shape)
        if sorted(separators) != separators or not all(0 <= n <= rank for n in separators):
            raise ScheduleError(
                f"the separators of `{old.name}` must rise from 0 to at most {rank}, "
                f"unlike {separators}"
            )
        self._record(buffer=which, axis_separators=separators)
        changed = {}
        for each in _with_views(func.body, old):
            moved = (max(n - rank + len(each.shape), 0) for n in separators)
            changed[each] = each._replace(axis_separators=tuple(moved))
        self._changed[name] = substitute(func, changed)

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
        self._declare(block, {**node.annotations, key: marked}, **{f"{buf_type}s": tuple(regions)})

    @step("UnsafeHideBufferAccess", "block")
    def unsafe_hide_buffer_access(
        self, block: Block, buf_type: str, buf_index_array: Sequence[int]
    ) -> None:
        """Drop regions that a block declares, for other tools: rx goes by the loads and stores."""
        realize = self._block(block)[1]
        if buf_type not in ("read", "write"):
            raise KindError(f'`buf_type` must be "read" or "write", not {buf_type!r}')
        for position in buf_index_array:
            named_buffer(realize, (buf_type, position))
        regions = enumerate(getattr(realize.block, f"{buf_type}s"))
        kept = tuple(region for position, region in regions if position not in buf_index_array)
        self._declare(block, self._notes(block), **{f"{buf_type}s": kept})

    def _temporary(self, block: Block, which: Any) -> tuple[Buffer, int]:
        name, realize = self._block(block)
        buffer, position = chosen_buffer(realize, "writes", which)
        if buffer not in self._kernel(name).declarations:
            raise ScheduleError(f"`{buffer.name}` is no temporary", "use `cache_write`")
        return buffer, position

    def _notes(self, handle: Any) -> dict[str, Any]:
        stmt = self._resolve(handle, Handle)[1]
        return dict(getattr(stmt, "block", stmt).annotations.items())

    def _declare(self, handle: Any, notes: dict[str, Any], **regions: Any) -> None:
        name, stmt = self._resolve(handle, Handle)
        new = getattr(stmt, "block", stmt)._replace(annotations=Attrs(notes), **regions)
        self._put(name, stmt, stmt._replace(block=new) if isinstance(new, SBlock) else new)


def _is_alignment(note: Any) -> bool:
    return isinstance(note, tuple) and len(note) == 4


def _with_views(body: Stmt, buffer: Buffer) -> list[Buffer]:
    """A buffer, its views, and theirs."""
    found = [buffer]
    for block in (stmt for stmt in statements_in(body) if isinstance(stmt, SBlock)):
        for view in block.match_buffers:
            if any(view.source.buffer.data is each.data for each in found):
                found.append(view.buffer)
    return found


def _in_scope(body: Stmt, buffer: Buffer, scope: str) -> Stmt:
    pointers = {
        each.data: Var(f"{each.name}_{scope}", PointerType(PrimType(each.dtype), scope))
        for each in _with_views(body, buffer)
    }

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Buffer) and old.data in pointers:
            return new._replace(name=f"{old.name}_{scope}", storage_scope=scope)
        return pointers.get(old, old) if isinstance(old, Var) else new

    return rewrite(body, change)  # type: ignore[no-any-return]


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


def _retyped(func: PrimFunc, buffer: Buffer, dtype: DataType) -> Stmt:
    changed = _with_views(func.body, buffer)
    for each in changed:
        check_no_pointer(func, each)

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Buffer) and old in changed:
            data = Var(old.data.name, PointerType(PrimType(dtype), old.scope()))
            return old._replace(dtype=dtype, data=data)
        if isinstance(old, BufferLoad) and old.buffer in changed:
            return builders.cast(old.dtype, BufferLoad(new.buffer, new.indices, new.predicate))
        if isinstance(old, BufferStore) and old.buffer in changed:
            return BufferStore(new.buffer, new.value, new.indices, new.predicate)
        return new

    return rewrite(func.body, change, operands)  # type: ignore[no-any-return]


def check_no_pointer(func: PrimFunc, buffer: Buffer) -> None:
    for node in walk(func.body):
        is_alias = isinstance(node, Buffer) and node.data is buffer.data and node is not buffer
        if is_alias or node is buffer.data or _is_address_in(buffer, node):
            raise ScheduleError(f"`{buffer.name}` is used through its pointer")


def _is_address_in(buffer: Buffer, node: Any) -> bool:
    is_address = isinstance(node, Call) and node.op.name == "tirx.address_of"
    return is_address and buffer in operands(node.args[0])
