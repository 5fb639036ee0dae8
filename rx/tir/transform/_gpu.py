"""The order of the steps that make a kernel ready for a GPU."""

from __future__ import annotations

from rx.tir._function import PrimFunc
from rx.tir._stmt import SBlock, statements_in
from rx.tir.analysis._paths import paths_from
from rx.tir.threads import has_barrier, thread_of
from rx.tir.transform._across_threads import lower_cross_thread_reduction
from rx.tir.transform._all_reduce import lower_all_reduce
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._launches import unify_threads, with_launches_as_loops
from rx.tir.transform._scopes import place_buffers
from rx.tir.transform._tiles import cut_to_tiles, staged_buffers
from rx.tir.transform._virtual import lower_virtual_threads


def lower_launches(func: PrimFunc) -> PrimFunc:
    """A desugared kernel with each launch as one nest of loops around what a thread runs."""
    func, staged = with_launches_as_loops(func), staged_buffers(func)
    func = lower_blocks(lower_cross_thread_reduction(func))
    func = cut_to_tiles(unify_threads(place_buffers(func, staged)), staged)
    return lower_all_reduce(lower_virtual_threads(func))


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
