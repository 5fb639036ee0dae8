"""What is prepared once for a kernel with threads."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

from rx.arith.nodes import Call, Var
from rx.ir import Array
from rx.runtime._kernel._nest import with_nests
from rx.runtime._kernel._reference import execute
from rx.runtime._threads._executor import Host, Watched, Watcher
from rx.runtime._threads._grid import sites_in
from rx.tir import Buffer, For, PrimFunc, Stmt, has_effects, statements_in, walk
from rx.tir.analysis import Kernel, conflicts, owns
from rx.tir.threads import TURNS
from rx.tir.transform import Launch, launches_in, leaves_barriers_to_lowering, lower_for_gpu


class Threaded:
    """A kernel as a GPU runs it. If it is written thread by thread, it gets no more barriers."""

    def __init__(self, func: PrimFunc, overlapping: bool = False) -> None:
        self._overlapping = overlapping  # Of the arrays, so that no proof about one holds.
        is_scheduled = leaves_barriers_to_lowering(func)
        self.lowered = lower_for_gpu(func, add_barriers=is_scheduled, overlapping=overlapping)
        self.launches = launches_in(self.lowered.body)

    def has_opaque_calls(self) -> bool:
        """Whether threads call a function or hold a pointer, so that their accesses are unknown."""
        nodes = walk(*self.launches)
        return any(isinstance(node, Var) and node.dtype == "handle" for node in nodes) or any(
            isinstance(node, Call) and node.op.name == "tirx.tvm_call_packed" for node in nodes
        )

    def run(
        self,
        values: dict[Var, Any],
        arrays: dict[Buffer, Array],
        watcher: Watcher | None = None,
    ) -> Any:
        if self._overlapping or watcher:
            body, watched = self.lowered.body, self._written
        else:
            body, watched = self._nests, self._contended
        return execute(body, values, arrays, partial(Host, watched, watcher or Watcher()))

    @cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self.lowered)

    @cached_property
    def _written(self) -> dict[Var, Watched]:
        """Every launch, with all that it writes."""
        return {
            root.loop_var: Watched(
                sites_in(root),
                {access.buffer for access in self._kernel.within(root) if access.is_write},
            )
            for root in self.launches
        }

    @cached_property
    def _contended(self) -> dict[Var, Watched]:
        """The launches that are more than plain loops, with the arrays where threads may meet."""
        found: dict[Var, Watched] = {}
        for root in self.launches:
            launch = Launch.at(root)
            own = {*launch.buffers("shared"), *launch.buffers("local")}
            contended = self._unproved(launch, root, own)
            if contended or own or has_effects(root) or _turns_in(root):
                found[root.loop_var] = Watched(sites_in(root), contended)
        return found

    def _unproved(self, launch: Launch, root: For, own: set[Buffer]) -> set[Buffer]:
        depths = [len(self._kernel.place(loop).loops) for loop in launch.loops.values()]
        return {
            buffer
            for buffer, accesses in conflicts(self._kernel, root, depths[0]).items()
            if buffer not in own and not all(owns(accesses, depth, depth) for depth in depths)
        }

    @cached_property
    def _nests(self) -> Stmt:
        watched = (Launch.at(root) for root in self.launches if root.loop_var in self._contended)
        threads = [loop for launch in watched for loop in launch.loops.values()]
        return with_nests(self.lowered, but=[*threads, *_turns_in(self.lowered.body)])


def _turns_in(body: Stmt) -> list[For]:
    """The loops over virtual threads that may race."""
    return [s for s in statements_in(body) if isinstance(s, For) and TURNS in s.annotations]
