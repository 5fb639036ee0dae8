"""Notes on blocks and loops, which change no result."""

from __future__ import annotations

from typing import Any

from rx.arith.nodes import PrimExpr
from rx.ir import Attrs, suggest
from rx.tir._stmt import SBlock
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._handles import Block, Handle, LoopRV
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError, name_of, replaced
from rx.tir.schedule._values import mapped

_ALIGNMENTS = "buffer_dim_align"  # A list of (buffer, axis, factor, offset).


class AnnotationSteps(ScheduleBase):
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


def _is_alignment(note: Any) -> bool:
    return isinstance(note, tuple) and len(note) == 4
