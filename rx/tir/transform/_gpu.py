"""The order of the steps that make a kernel ready for a GPU."""

from __future__ import annotations

from collections.abc import Callable

from rx.tir._function import PrimFunc
from rx.tir.transform._across_threads import lower_all_reduce, lower_cross_thread_reduction
from rx.tir.transform._barriers import insert_barriers
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._launches import unify_threads, with_launches_as_loops
from rx.tir.transform._scopes import check_names, place_buffers, separate_recomputed, widen_scopes
from rx.tir.transform._staging import with_barriers_settled, with_blocks_noted
from rx.tir.transform._tiles import cut_to_tiles
from rx.tir.transform._virtual import lower_virtual_threads

Step = Callable[[PrimFunc], PrimFunc]
_STEPS: tuple[Step, ...] = (
    check_names,
    with_launches_as_loops,
    with_blocks_noted,
    widen_scopes,
    separate_recomputed,
    lower_cross_thread_reduction,
    lower_blocks,
    place_buffers,
    unify_threads,
    cut_to_tiles,
    lower_virtual_threads,
    lower_all_reduce,
    insert_barriers,
)


def lowered_through(func: PrimFunc, last: Step) -> PrimFunc:
    """A kernel without sugar, after all steps up to one. None minds being done twice."""
    for step in _STEPS[: _STEPS.index(last) + 1]:
        func = step(func)
    return func


def lower_launches(func: PrimFunc, add_barriers: bool = True) -> PrimFunc:
    """A kernel without sugar, with each launch as one nest of loops around what a thread runs."""
    last = insert_barriers if add_barriers else lower_all_reduce
    return with_barriers_settled(lowered_through(func, last))
