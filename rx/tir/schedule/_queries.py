"""Finding blocks and loops."""

from __future__ import annotations

from collections.abc import Sequence

from rx.tir._stmt import For, Stmt
from rx.tir.analysis._paths import Path, is_within
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block, Handle, LoopRV, SBlockRV, block_handles, loop_handle
from rx.tir.schedule._registry import step
from rx.tir.schedule._stages import inputs_of, outputs_of, readers_of
from rx.tir.schedule._tree import block_around, child_blocks


class QuerySteps(ScheduleBase):
    @step("GetSBlock", pure=True)
    def get_sblock(self, name: str, func_name: str | None = None) -> SBlockRV:
        """The block of this name, in the kernel `func_name` or the one being worked on."""
        block = self._named(name, func_name)
        self._record(func_name=block._func_name)
        return block

    get_block = get_sblock  # The name before TVM 0.25.

    @step("GetLoops", "block", pure=True)
    def get_loops(self, block: Block) -> list[LoopRV]:
        """The loops between a block and the block around it, from the outside in."""
        name, realize = self._block(block)
        path = self._kernel(name).place(realize).path
        loops = (stmt for stmt in path[len(block_around(path)) :] if isinstance(stmt, For))
        return [loop_handle(name, loop.loop_var) for loop in loops]

    @step("GetChildBlocks", "block_or_loop", pure=True)
    def get_child_blocks(self, block_or_loop: SBlockRV | LoopRV) -> list[SBlockRV]:
        """The outermost blocks inside a block or loop."""
        name, stmt = self._resolve(block_or_loop, Handle)
        return block_handles(name, child_blocks(self._kernel(name).place(stmt).path))

    @step("GetProducers", "block", pure=True)
    def get_producers(self, block: Block) -> list[SBlockRV]:
        """The earlier blocks beside this one that write what it reads."""
        name, realize = self._block(block)
        kernel = self._kernel(name)
        reads = inputs_of(kernel, realize)
        writes = [w for r in reads for w in kernel.writes(r.buffer) if w.order < r.order]
        return self._siblings(name, realize, [write.place.path for write in writes])

    @step("GetConsumers", "block", pure=True)
    def get_consumers(self, block: Block) -> list[SBlockRV]:
        """The blocks beside this one that read what it writes."""
        name, realize = self._block(block)
        reads = readers_of(self._kernel(name), realize)
        return self._siblings(name, realize, [read.place.path for read in reads])

    @step("GetOutputBlocks", "scope_block", pure=True)
    def get_output_blocks(self, scope_block: Block) -> list[SBlockRV]:
        """The blocks just inside one that write buffers from outside it."""
        name, realize = self._block(scope_block)
        kernel = self._kernel(name)
        outputs = set(outputs_of(kernel, realize))
        blocks = child_blocks(kernel.place(realize).path)
        return block_handles(name, (p for p in blocks if outputs & set(outputs_of(kernel, p[-1]))))

    def _siblings(self, name: str, realize: Stmt, paths: Sequence[Path]) -> list[SBlockRV]:
        """The other blocks of a block's scope that the paths lead through."""
        scope = block_around(self._kernel(name).place(realize).path)
        blocks = [path for path in child_blocks(scope) if path[-1] is not realize] if scope else []
        return block_handles(name, (b for b in blocks if any(is_within(p, b[-1]) for p in paths)))
