"""Saying how a loop runs: on threads, in vector lanes or unrolled."""

from __future__ import annotations

import re

from rx.tir._stmt import (
    For,
    ForKind,
    Stmt,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import (
    carried_buffer,
)
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import (
    LoopRV,
)
from rx.tir.schedule._registry import step
from rx.tir.schedule._scope import scope_of
from rx.tir.schedule._tree import (
    ScheduleError,
    check_no_effects,
    name_of,
    replaced,
)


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
        """Make a loop run over a GPU's threads or blocks. Its iterations must be independent."""
        self._mark(loop, ForKind.THREAD_BINDING, thread_axis)

    def _mark(self, loop: LoopRV, kind: ForKind, thread: str | None = None) -> None:
        name, stmt = self._resolve(loop, LoopRV)
        scope, path = scope_of(self._kernel(name), stmt)
        self._commit(name, replaced(path, mark(scope, stmt, kind, thread)))


def mark(kernel: Kernel, loop: For, kind: ForKind, thread: str | None = None) -> Stmt:
    """Give a loop another kind. All but unrolling need iterations that do not meet."""
    place = kernel.place(loop)
    if thread is not None and not re.fullmatch(r"(blockIdx|threadIdx|vthread)\.[xyz]", thread):
        raise ScheduleError(f"{thread!r} is no thread", 'write a tag such as "threadIdx.x"')
    if kind != ForKind.UNROLLED:
        check_no_effects(loop)
        if (buffer := carried_buffer(kernel, loop, len(place.loops))) is not None:
            counter = loop.loop_var._atom
            if any(counter in write.place.reducing for write in kernel.writes(buffer)):
                raise ScheduleError(
                    f"{name_of(loop)} is a reduction: its iterations all update the same "
                    f"elements of `{buffer.name}`",
                    "choose a loop over a spatial axis",
                )
            raise ScheduleError(
                f"an iteration of {name_of(loop)} may read or write an element of "
                f"`{buffer.name}` that another one writes"
            )
    return replaced(place.path, loop._replace(kind=int(kind), thread_binding=thread))
