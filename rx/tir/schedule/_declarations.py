"""Changing what a kernel declares, and not its loops: notes, regions, scopes and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.arith import builders, normal_form, to_expr
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import Attrs, DataType, KindError, PointerType, PrimType, count, rewrite, suggest
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, as_tuple
from rx.tir._index_map import IndexMap
from rx.tir._inspect import operands, walk
from rx.tir._stmt import BufferStore, MatchBufferRegion, SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Kernel
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._instruction import step
from rx.tir.schedule._layout import check_no_pointer
from rx.tir.schedule._maps import named_buffer, values_at
from rx.tir.schedule._tree import Block, Handle, LoopRV, ScheduleError, name_of, replaced
from rx.tir.schedule._values import mapped

_ALIGNMENTS = "buffer_dim_align"  # A list of (buffer, axis, factor, offset).
# A scope is one of these, perhaps with a dot and more, as in "shared.dyn".
_SCOPES = "global shared warp local wmma m16n8k8 metal amx texture".split()


class DeclarationSteps(ScheduleBase):
    @step("Annotate", "block_or_loop ann_val")
    def annotate(self, block_or_loop: Block | LoopRV, ann_key: str, ann_val: Any) -> None:
        """Attach a note to a block or loop, for whatever reads the kernel later."""
        value = mapped(ann_val, lambda v: self.get(v) if isinstance(v, PrimExpr) else v)
        self._set_notes(block_or_loop, self._notes(block_or_loop) | {ann_key: value})

    @step("Unannotate", "block_or_loop")
    def unannotate(self, block_or_loop: Block | LoopRV, ann_key: str) -> None:
        """Remove a note."""
        notes = self._notes(block_or_loop)
        if ann_key not in notes:
            raise ScheduleError(f"there is no annotation {ann_key!r}", suggest(ann_key, notes))
        del notes[ann_key]
        self._set_notes(block_or_loop, notes)

    @step("StorageAlign", "block")
    def storage_align(
        self, block: Block, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Ask for a stride of a temporary that the block writes to be `offset` mod `factor`."""
        name, realize = self._block(block)
        buffer = chosen_buffer(realize, "writes", buffer_index)
        if buffer not in self._kernel(name).declarations:
            raise ScheduleError(f"`{buffer.name}` is no temporary, so its strides are given")
        if axis not in range(-len(buffer.shape), len(buffer.shape)) or factor <= 0:
            raise ScheduleError(f"`{buffer.name}` cannot be aligned to {factor} on axis {axis}")
        notes = self._notes(block)
        earlier = notes.get(_ALIGNMENTS, ())
        if not isinstance(earlier, tuple) or not all(map(_is_alignment, earlier)):
            raise ScheduleError(f"the {_ALIGNMENTS!r} of {name_of(realize)} is not a list of fours")
        new = (buffer_index, axis % len(buffer.shape), factor, offset)
        by_axis = {tuple(note[:2]): note for note in (*earlier, new)}
        self._set_notes(block, notes | {_ALIGNMENTS: list(by_axis.values())})

    def _notes(self, handle: Any) -> dict[str, Any]:
        stmt = self._resolve(handle, Handle)[1]
        return dict(getattr(stmt, "block", stmt).annotations.items())

    def _set_notes(self, handle: Any, notes: dict[str, Any]) -> None:
        name, stmt = self._resolve(handle, Handle)
        new = getattr(stmt, "block", stmt)._replace(annotations=Attrs(notes))
        new = stmt._replace(block=new) if isinstance(new, SBlock) else new
        self._commit(name, replaced(self._kernel(name).place(stmt).path, new))

    @step("SetScope", "block")
    def set_scope(self, block: Block, buffer_index: int | str | Buffer, storage_scope: str) -> None:
        """Keep a temporary that the block writes in other memory, such as "shared" or "local"."""
        name, realize = self._block(block)
        kernel, writes = self._kernel(name), realize.block.writes
        buffer = chosen_buffer(realize, "writes", buffer_index)
        self._record(buffer_index=[region.buffer for region in writes].index(buffer))
        if buffer not in kernel.declarations:
            raise ScheduleError(f"`{buffer.name}` is no temporary", "use `cache_write`")
        if storage_scope.partition(".")[0] not in _SCOPES:
            raise ScheduleError(f"{storage_scope!r} is no scope", suggest(storage_scope, _SCOPES))
        if storage_scope != buffer.storage_scope:
            self._commit(name, _in_scope(kernel.func.body, buffer, storage_scope))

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


def _is_alignment(note: Any) -> bool:
    return isinstance(note, tuple) and len(note) == 4


def _in_scope(body: Stmt, buffer: Buffer, scope: str) -> Stmt:
    """The body with a buffer, and its views, in another scope."""
    pointers: dict[Var, Var] = {}

    def move(moved: Buffer) -> None:
        pointer = PointerType(PrimType(moved.dtype), scope)
        pointers[moved.data] = Var(f"{moved.name}_{scope}", pointer)

    move(buffer)
    for node in walk(body):
        if isinstance(node, MatchBufferRegion) and node.source.buffer.data in pointers:
            move(node.buffer)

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
