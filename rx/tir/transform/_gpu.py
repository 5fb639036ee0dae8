"""The order of the steps that make a kernel ready for a GPU."""

from __future__ import annotations

from collections.abc import Callable

from rx.tir._function import PrimFunc
from rx.tir._stmt import SBlock, statements_in
from rx.tir.analysis._paths import paths_from
from rx.tir.threads import has_barrier, thread_of
from rx.tir.transform._across_threads import lower_cross_thread_reduction
from rx.tir.transform._all_reduce import lower_all_reduce
from rx.tir.transform._barriers import insert_barriers
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._launches import unify_threads, with_launches_as_loops
from rx.tir.transform._scopes import place_buffers
from rx.tir.transform._staging import with_staging_noted
from rx.tir.transform._tiles import cut_to_tiles
from rx.tir.transform._virtual import lower_virtual_threads

Step = Callable[[PrimFunc], PrimFunc]
_STEPS: tuple[Step, ...] = (
    with_launches_as_loops,
    with_staging_noted,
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
    return lowered_through(func, insert_barriers if add_barriers else lower_all_reduce)


def leaves_barriers_to_lowering(func: PrimFunc) -> bool:
    """Whether a kernel is a schedule's work, and not written thread by thread.

    It has blocks with axes, and either no barrier or threads that fetch together in loops of their
    own, for which no schedule step makes a barrier.
    """
    if not any(isinstance(stmt, SBlock) and stmt.iter_vars for stmt in statements_in(func.body)):
        return False
    paths = paths_from((with_launches_as_loops(func).body,))
    return not has_barrier(func.body) or any(
        thread_of(path[-1]) in map(thread_of, path[:-1]) for path in paths if thread_of(path[-1])
    )
