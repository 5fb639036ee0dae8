"""Reductions whose terms may be grouped in any way."""

from __future__ import annotations

from rx.arith import atoms, is_unknown
from rx.arith.nodes import Select
from rx.tir._stmt import BufferStore, SBlockRealize, stmt_list
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import starts_once
from rx.tir.analysis._updates import Update, update_of
from rx.tir.schedule._tree import ScheduleError, check_no_effects, name_of


def fold_of(kernel: Kernel, realize: SBlockRealize) -> Update:
    """What a block adds up, multiplies, or takes the extreme of, starting from its `init`."""
    block, name, place = realize.block, name_of(realize), kernel.place(realize)
    if block.init is None:
        raise ScheduleError(
            f"{name} has no `T.init`", "take this step before `decompose_reduction`"
        )
    check_no_effects(realize)
    update = update_of(block)
    if update is None or block.alloc_buffers or block.match_buffers:
        raise ScheduleError(f"{name} is no sum, product, minimum or maximum of terms")
    if any(isinstance(result, Select) for result in update.reducer.result):
        raise ScheduleError(f"the choices of {name} may depend on their order, for ties or NaN")
    writes = [access for access in kernel.within(realize) if access.is_write]
    elements = {(write.buffer, write.indices) for write in writes}
    if (
        not len(elements) == len(update.elements) == len({write.buffer for write in writes})
        or len(elements) != len({write.buffer for write in writes if write.is_init})
        or len(elements) != len(stmt_list(block.init))
        or not all(isinstance(stmt, BufferStore) for stmt in stmt_list(block.init))
        or not all(write.is_direct for write in writes)
    ):
        raise ScheduleError(f"the `init` of {name} does not just start each of its results")
    if any(is_unknown(i) or place.reducing & atoms(i) for write in writes for i in write.indices):
        raise ScheduleError(f"the element that {name} writes moves with its reduction")
    if not starts_once(kernel, realize):
        raise ScheduleError(f"the reduction of {name} does not have loops of its own")
    return update
