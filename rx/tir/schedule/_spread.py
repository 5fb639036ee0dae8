"""Giving each iteration of a nest to a thread of its own."""

from __future__ import annotations

from typing import Any

from rx.ir import rewrite
from rx.tir._inspect import substatements
from rx.tir._stmt import For, ForKind, statements_in
from rx.tir.analysis._dependence import is_independent
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import LoopRV, loop_handle
from rx.tir.schedule._loops import fuse, split
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError, name_of


class SpreadSteps(ScheduleBase):
    @step("Spread", "*loops")
    def spread(
        self, *loops: LoopRV, threads: int | None = 256, thread_axis: str = "threadIdx.x"
    ) -> list[LoopRV]:
        """Fuse loops, split off `threads`, and bind the two to "blockIdx.x" and `thread_axis`.

        It proves the loops independent as they are, which symbolic extents make hard afterwards.
        With `threads=None`, each iteration gets a whole block.
        """
        if thread_axis not in ("threadIdx.x", "threadIdx.y", "threadIdx.z"):
            raise ScheduleError(f"{thread_axis!r} is no direction of a block's threads")
        name, stmts = self._loops(loops)
        kernel = self._kernel(name)
        for loop in stmts:
            if not is_independent(kernel, loop):
                raise ScheduleError(f"the iterations of {name_of(loop)} may depend on each other")
        body, var = fuse(kernel, stmts, True)
        fused = next(s for s in statements_in(body) if isinstance(s, For) and s.loop_var is var)
        parts = [var]
        if threads is not None:
            factors = [None, self._factor(threads)]
            body, parts = split(kernel.with_body(body), fused, factors, True, True)
        tags = dict(zip(parts, ("blockIdx.x", thread_axis), strict=False))

        def bound(old: Any, new: Any) -> Any:
            if not isinstance(new, For) or new.loop_var not in tags:
                return new
            return new._replace(kind=int(ForKind.THREAD_BINDING), thread_binding=tags[new.loop_var])

        self._commit(name, rewrite(body, bound, substatements))
        return [loop_handle(name, part) for part in parts]
