"""Keeping a tile of sums in a thread's own memory, by a step which TVM does not have."""

from __future__ import annotations

from rx.arith import normal_form
from rx.ir import rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._inspect import LoadOrStore, as_accumulation, operands
from rx.tir._stmt import AllocBuffer, BufferStore, For, SBlock, SBlockRealize, Stmt, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block, LoopRV, SBlockRV, block_handle
from rx.tir.schedule._reduction import decompose_reduction, initialiser
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError, name_of, replaced


class TotalsSteps(ScheduleBase):
    @step("CacheTotals", "block loop")
    def cache_totals(self, block: Block, loop: LoopRV) -> SBlockRV:
        """Keep a block's sums in "local" memory during a loop, and give the block that stores them.

        The copy has an axis for each spatial loop inside, so it is small however those were fused.
        The loops that start and store the sums are bound to threads as those are.
        """
        name, realize, stmt = self._pair(block, loop)
        body, storer = _cache_totals(self._kernel(name), realize, stmt)
        self._commit(name, body)
        return block_handle(name, storer)


def _cache_totals(kernel: Kernel, realize: SBlockRealize, loop: For) -> tuple[Stmt, SBlock]:
    block, update = realize.block, as_accumulation(realize.block.body)
    if update is None or not isinstance(block.init, BufferStore):
        raise ScheduleError(f"{name_of(realize)} is no sum, or the like, with a `T.init`")
    decompose_reduction(kernel, realize, loop)  # It proves that each sum is whole, and made once.
    result, place, outer = update.store, kernel.place(realize), kernel.place(loop).path
    uses = [access for access in kernel.within(loop) if access.buffer is result.buffer]
    if block.init.buffer is not result.buffer or any(
        use.block is not realize or use.indices != uses[0].indices or not use.is_direct
        for use in uses
    ):
        raise ScheduleError(f"{name_of(loop)} has other uses of `{result.buffer.name}`")
    path = place.path[len(outer) - 1 :]
    loops = [stmt for stmt in path if isinstance(stmt, For)]
    spatial = [each for each in loops if each.loop_var._atom not in place.reducing]
    if any(normal_form(x.min) != 0 or not isinstance(normal_form(x.extent), int) for x in spatial):
        raise ScheduleError(f"the tile inside {name_of(loop)} has no fixed size", "split its loops")
    shape = [each.extent for each in spatial]
    totals = Buffer(shape, result.buffer.dtype, f"{result.buffer.name}_local", scope="local")
    total = BufferLoad(totals, [each.loop_var for each in spatial])

    def local(old: object, new: Stmt) -> Stmt:
        is_result = isinstance(old, LoadOrStore) and old.buffer is result.buffer
        return new._replace(buffer=totals, indices=total.indices) if is_result else new

    first = block.init._replace(buffer=totals, indices=total.indices)
    _, start = initialiser(realize, first, loops, place.reducing)
    end, store = initialiser(realize, result._replace(value=total), loops, place.reducing, "store")
    adder = block._replace(init=None, body=rewrite(block.body, local, operands))
    sums = replaced(path, realize._replace(block=with_inferred_regions(adder)))
    return replaced(outer, stmt_seq(AllocBuffer(totals), start, sums, store)), end.block
