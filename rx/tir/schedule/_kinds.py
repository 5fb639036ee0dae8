"""Saying how a loop runs: on threads, in vector lanes or unrolled."""

from __future__ import annotations

from rx.ir import ArgumentError
from rx.tir._buffer import Buffer
from rx.tir._stmt import For, ForKind, Stmt, check_tag
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import carried_buffer
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._folds import fold_of
from rx.tir.schedule._handles import LoopRV
from rx.tir.schedule._registry import step
from rx.tir.schedule._scope import scope_of
from rx.tir.schedule._tree import ScheduleError, check_no_effects, name_of, replaced
from rx.tir.threads import thread_of


class KindSteps(ScheduleBase):
    @step("Parallel", "loop")
    def parallel(self, loop: LoopRV) -> None:
        """Share a loop between threads. Its iterations must be independent."""
        self._mark(loop, ForKind.PARALLEL)

    @step("Vectorize", "loop")
    def vectorize(self, loop: LoopRV) -> None:
        """Run a loop in the lanes of vector instructions. Its iterations must be independent."""
        self._mark(loop, ForKind.VECTORIZED)

    @step("Unroll", "loop")
    def unroll(self, loop: LoopRV) -> None:
        """Write out a loop's body once for each iteration."""
        self._mark(loop, ForKind.UNROLLED)

    @step("Bind", "loop")
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Make a loop run over a GPU's threads or blocks.

        Its iterations must be independent, except that a "threadIdx" may run over a reduction.
        """
        try:
            check_tag(thread_axis)
        except ArgumentError as error:
            raise ScheduleError(error.message, error.remedy) from None
        self._mark(loop, ForKind.THREAD_BINDING, thread_axis)

    def _mark(self, loop: LoopRV, kind: ForKind, thread: str | None = None) -> None:
        name, stmt = self._resolve(loop, LoopRV)
        scope, path = scope_of(self._kernel(name), stmt)
        self._commit(name, replaced(path, mark(scope, stmt, kind, thread)))


def mark(kernel: Kernel, loop: For, kind: ForKind, thread: str | None = None) -> Stmt:
    """Give a loop another kind. All but unrolling need iterations that do not meet."""
    place, marked = kernel.place(loop), loop._replace(kind=int(kind), thread_binding=thread)
    if kind != ForKind.UNROLLED:
        check_no_effects(loop)
        combined = _reduced_across(kernel, loop) if thread_of(marked) else ()
        if (buffer := carried_buffer(kernel, loop, len(place.loops), combined)) is not None:
            counter = loop.loop_var._atom
            if any(counter in write.place.reducing for write in kernel.writes(buffer)):
                raise ScheduleError(
                    f"{name_of(loop)} is a reduction: its iterations all update the same "
                    f"elements of `{buffer.name}`",
                    "choose a loop over a spatial axis, or call `rfactor` first",
                )
            raise ScheduleError(
                f"an iteration of {name_of(loop)} may read or write an element of "
                f"`{buffer.name}` that another one writes"
            )
    return replaced(place.path, marked)


def _reduced_across(kernel: Kernel, loop: For) -> list[Buffer]:
    """The results of the reductions over a loop, which a block's threads can combine."""
    accesses, counter = kernel.within(loop), loop.loop_var._atom
    starts = [a for a in accesses if a.is_write and a.is_init and counter in a.place.reducing]
    for realize in {start.block: None for start in starts}:
        fold_of(kernel, realize)
    return [
        start.buffer
        for start in starts
        if all(a.block is start.block for a in accesses if a.buffer is start.buffer)
    ]
