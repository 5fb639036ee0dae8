"""Notes on blocks and loops, which change no result."""

from __future__ import annotations

from typing import Any

from rx.arith.nodes import PrimExpr
from rx.ir import Attrs, suggest
from rx.tir._stmt import SBlock
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._handles import (
    Block,
    Handle,
    LoopRV,
    SBlockRV,
)
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import (
    ScheduleError,
    name_of,
    replaced,
)


class AnnotationSteps(ScheduleBase):
    @step("Annotate", "block_or_loop ann_val")
    def annotate(self, block_or_loop: SBlockRV | LoopRV, ann_key: str, ann_val: Any) -> None:
        """Attach a note to a block or loop, for whatever reads the kernel later."""
        value = self.get(ann_val) if isinstance(ann_val, PrimExpr) else ann_val
        self._annotated(block_or_loop, {**self.get(block_or_loop).annotations, ann_key: value})

    @step("Unannotate", "block_or_loop")
    def unannotate(self, block_or_loop: SBlockRV | LoopRV, ann_key: str) -> None:
        """Remove a note."""
        notes = dict(self.get(block_or_loop).annotations.items())
        if notes.pop(ann_key, None) is None:
            raise ScheduleError(f"there is no annotation {ann_key!r}", suggest(ann_key, notes))
        self._annotated(block_or_loop, notes)

    @step("StorageAlign", "block")
    def storage_align(
        self, block: Block, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Note for a GPU's compiler that a stride of an output should be `offset` mod `factor`."""
        handle = self._named(block, None) if isinstance(block, str) else block
        realize = self._block(handle)[1]
        buffer = chosen_buffer(realize.block.writes, buffer_index, f"{name_of(realize)} writes")
        if axis not in range(-len(buffer.shape), len(buffer.shape)) or factor <= 0:
            raise ScheduleError(f"`{buffer.name}` cannot be aligned to {factor} on axis {axis}")
        notes, place = realize.block.annotations, (buffer_index, axis % len(buffer.shape))
        others = [note for note in notes.get("buffer_dim_align", ()) if note[:2] != place]
        self._annotated(handle, {**notes, "buffer_dim_align": [*others, (*place, factor, offset)]})

    def _annotated(self, handle: SBlockRV | LoopRV, notes: dict[str, Any]) -> None:
        name, stmt = self._resolve(handle, Handle)
        new = self.get(handle)._replace(annotations=Attrs(notes))
        new = stmt._replace(block=new) if isinstance(new, SBlock) else new
        self._commit(name, replaced(self._kernel(name).place(stmt).path, new))
