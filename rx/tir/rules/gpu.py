"""The default schedules for a GPU. Each rule takes one block, or raises `ScheduleError`."""

from __future__ import annotations

from functools import partial

from rx.ir import Target
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import is_independent
from rx.tir.rules._apply import Rule
from rx.tir.rules._nest import Nest
from rx.tir.rules._processor import Processor
from rx.tir.schedule import SBlockRV, Schedule, ScheduleError

__all__ = ["fallback", "rules"]

_THREADS = 256  # In a block. Every GPU keeps its units busy with so many.


def rules(target: Target) -> list[Rule]:
    """The rules, in the order in which to try them. What none takes runs on one thread."""
    return [partial(rule, target=target) for rule in (fallback,)]


def fallback(sch: Schedule, block: SBlockRV, target: Target) -> None:
    """A thread for each element. It runs the loops whose steps depend on each other."""
    nest, kernel = Nest(sch, block, Processor()), Kernel(sch.mod["main"])
    free = [loop for loop in nest.spatial if is_independent(kernel, sch.get(loop))]
    if not free:
        raise ScheduleError("its steps all depend on each other")
    threads = max(1, min(_THREADS, target.max_num_threads, nest.length(*free)))
    sch.reorder(*free, *(loop for loop in nest.loops if loop not in free))
    sch.spread(*free, threads=threads)
