"""Running launches: all threads take each step together, and shadows tell if the order mattered."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rx.arith import variables_in
from rx.arith.nodes import Call, Var
from rx.ir import Array, RunError, Tensor, UnsupportedError
from rx.runtime._kernel._reference import Executor, execute, with_nests
from rx.runtime._threads._grid import Grid, Site, Team, Touch, sites_in
from rx.runtime._threads._memory import Memory, OnChip, global_memories
from rx.runtime._threads._races import Clock, Shadow, Turns
from rx.tir import (
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    ForKind,
    LoadOrStore,
    PrimFunc,
    Stmt,
    has_effects,
    statements_in,
)
from rx.tir.analysis import Kernel, conflicts, owns
from rx.tir.threads import BARRIER, TURNS, called_by
from rx.tir.transform import Launch, launches_in

_LARGEST_BLOCK = 1 << 20  # Threads. A GPU allows 1024.
_MOST_LANES = 1 << 16  # In a team, unless one block has more.
_MOST_ELEMENTS = 1 << 23  # In its shared and local buffers.


class Threaded:
    """A result of `lower_for_gpu`, as a GPU runs it."""

    def __init__(self, lowered: PrimFunc, overlapping: bool = False) -> None:
        self._overlapping = overlapping  # Of the arrays, so that no proof about one holds.
        self.lowered, self.launches = lowered, launches_in(lowered.body)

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
        return execute(body, values, arrays, partial(_Host, watched, watcher or Watcher()))

    @cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self.lowered)

    @cached_property
    def _written(self) -> dict[Var, _Watched]:
        """Every launch, with all that it writes."""
        return {
            root.loop_var: _Watched(
                sites_in(root),
                {access.buffer for access in self._kernel.within(root) if access.is_write},
            )
            for root in self.launches
        }

    @cached_property
    def _contended(self) -> dict[Var, _Watched]:
        """The launches that are more than plain loops, with the arrays where threads may meet."""
        found: dict[Var, _Watched] = {}
        for root in self.launches:
            launch = Launch.at(root)
            own = {*launch.buffers("shared"), *launch.buffers("local")}
            contended = self._unproved(launch, root, own)
            if contended or own or has_effects(root) or _turns_in(root):
                found[root.loop_var] = _Watched(sites_in(root), contended)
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


class Watcher:
    """Sees what the threads do. The base class does nothing about it."""

    allows_races = False

    def launched(self, grid: Grid, shared: Mapping[Buffer, tuple[int, ...]]) -> None:
        """A launch starts, whose shared buffers have these shapes."""

    def touched(self, touch: Touch, scope: str) -> None:
        """Threads load or store."""

    @contextmanager
    def vector(self) -> Iterator[None]:
        """Around a vectorised loop."""
        yield


class _Watched(NamedTuple):
    """A launch to run thread by thread."""

    sites: dict[int, Site]
    contended: set[Buffer]  # The arrays that its threads may race on.


class _Host(Executor):
    """Runs a kernel that was lowered for a GPU. `launches` go by their outermost variable."""

    def __init__(
        self, launches: Mapping[Var, _Watched], watcher: Watcher, values: dict[Var, Any]
    ) -> None:
        super().__init__(values)
        self._launches, self._watcher = launches, watcher

    def _step(self, loop: For) -> None:
        if loop.loop_var not in self._launches:
            super()._step(loop)
            return
        launch = Launch.at(loop)
        grid = Grid({tag: max(int(self.evaluate(x.extent)), 0) for tag, x in launch.loops.items()})
        if grid.block_size > _LARGEST_BLOCK:
            raise UnsupportedError(
                f"a block has {grid.block_size:,} threads, but rx can follow {_LARGEST_BLOCK:,}",
                'split the loop, and bind the outer part to "blockIdx.x"',
            )
        if grid.block_count and grid.block_size:
            self._launch(launch, grid, *self._launches[loop.loop_var])

    def _launch(
        self, launch: Launch, grid: Grid, sites: dict[int, Site], contended: set[Buffer]
    ) -> None:
        clock, watcher = Clock(grid, sites), self._watcher
        used = {site.node.buffer for site in sites.values()}
        arrays = {buffer: array for buffer, array in self.arrays.items() if buffer in used}
        memories = global_memories(arrays, () if watcher.allows_races else contended, clock)
        shared, local = (self._shapes(launch.buffers(scope)) for scope in ("shared", "local"))
        watcher.launched(grid, shared)
        held = sum(map(prod, shared.values())) + grid.block_size * sum(map(prod, local.values()))
        step = max(1, min(_MOST_LANES // grid.block_size, _MOST_ELEMENTS // max(held, 1)))
        for first in range(0, grid.block_count, step):
            team = Team(grid, range(grid.block_count)[first : first + step])
            ids = team.ids()
            counters = {
                loop.loop_var: ids[tag].astype(loop.loop_var.dtype.numpy)
                for tag, loop in launch.loops.items()
            }
            clock.start(team)
            threads = _Threads(self.values | counters, team, clock, dict(memories), watcher)
            threads.arrays |= arrays
            threads.run(launch.body)

    def _shapes(self, buffers: list[Buffer]) -> dict[Buffer, tuple[int, ...]]:
        """Those that are known before the threads start."""
        return {
            buffer: tuple(int(self.evaluate(n)) for n in buffer.shape)
            for buffer in buffers
            if all(var in self.values for n in buffer.shape for var in variables_in(n))
        }


class _Threads(Executor):
    def __init__(
        self,
        values: dict[Var, Any],
        team: Team,
        clock: Clock,
        memories: dict[Buffer, Memory],
        watcher: Watcher,
    ) -> None:
        super().__init__(values)
        self._team, self._clock, self._memories, self._watcher = team, clock, memories, watcher
        self.axes = {Var("lane", "int32"): length for length in reversed(team.shape)}
        self._scopes = dict.fromkeys(memories, "global")
        self._turns: list[Turns] = []  # Of the loops over virtual threads around the statement.

    def _run(self, stmt: Stmt) -> None:
        if isinstance(stmt, For) and stmt.kind == ForKind.VECTORIZED:
            with self._watcher.vector():
                self._step(stmt)
        elif isinstance(stmt, For) and TURNS in stmt.annotations and not self._watcher.allows_races:
            self._take_turns(stmt, *stmt.annotations[TURNS])
        elif called_by(stmt) == BARRIER:
            self._wait()
        else:
            super()._run(stmt)

    def _take_turns(self, loop: For, tag: str, *contended: str) -> None:
        extent = self.evaluate(loop.extent).copy()
        clock = Turns(self._clock, tag, count := self._running_max(extent))
        clock.start(self._team)
        memories = [memory for buffer, memory in self._memories.items() if buffer.name in contended]
        for memory in memories:
            memory.shadows += (Shadow(memory.size, clock),)
        self._turns.append(clock)
        for turn in range(count):
            clock.take(turn)
            self.values[loop.loop_var] = extent.dtype.type(turn)
            self._run_where(turn < extent, loop.body)
        self._turns.pop()
        for memory in memories:
            memory.shadows = memory.shadows[:-1]

    def _allocate(self, buffer: Buffer) -> None:
        shape, is_shared = self._shape_of(buffer), buffer.storage_scope == "shared"
        owner = np.arange(len(self._team.block)) if is_shared else self._team.lane
        self._memories[buffer] = self.values[buffer.data] = memory = OnChip(buffer, shape, owner)
        if is_shared and not self._watcher.allows_races:
            memory.shadows = (Shadow(memory.size, self._clock),)
        self._scopes[buffer] = buffer.storage_scope
        self.arrays[buffer] = np.broadcast_to(False, shape)  # For the check of indices.

    def _wait(self) -> None:
        team = self._team
        here = np.broadcast_to(True if self.mask is None else self.mask, team.shape)
        here = here.reshape(-1, len(team.block))
        arrived = here.any(0)
        if (is_split := arrived & ~here.all(0)).any():
            block = int(is_split.argmax())
            some, other = (
                team.grid.name(int(team.block[block]), int(thread))
                for thread in (here[:, block].argmax(), here[:, block].argmin())
            )
            raise RunError(
                f"only {here[:, block].sum()} of a block's {len(here)} threads reach this barrier: "
                f"{some} does, and {other} does not",
                "move it out of the conditions and loops on which the threads differ",
            )
        for clock in (self._clock, *self._turns):
            clock.pass_barrier(arrived)
        for buffer, memory in self._memories.items() if arrived.all() else ():
            for shadow in memory.shadows if self._scopes[buffer] == "shared" else ():
                shadow.forget()

    def _call_packed(self, call: Call, args: list[Any]) -> Any:
        """Thread by thread. What the function does with an array is not seen."""
        shape = self._team.shape
        results = np.zeros(shape, call.dtype.numpy if call.dtype else int)

        def own(arg: Any, lane: Any) -> Any:
            if isinstance(arg, OnChip):
                return Tensor(arg.lent_to(lane))
            return np.broadcast_to(arg, shape)[lane] if isinstance(arg, np.ndarray) else arg

        for block, *thread in np.argwhere(np.moveaxis(self._running(np.ones(shape, bool)), -1, 0)):
            lane = *thread, block
            results[lane] = super()._call_packed(call, [own(arg, lane) for arg in args])
        return results

    def _load(self, load: BufferLoad, indices: list[Any]) -> Any:
        return self._memories[load.buffer].load(*self._touch(load, indices))

    def store(self, stmt: BufferStore, value: Any) -> None:
        touch, indices = self._touch(stmt, list(map(self.evaluate, stmt.indices)))
        self._memories[stmt.buffer].store(touch._replace(value=value), indices)

    def _touch(self, access: LoadOrStore, indices: list[Any]) -> tuple[Touch, list[Any]]:
        shape, indices = self.arrays[access.buffer].shape, self._inside(access, indices)
        start, moving, stride = 0, [], 1
        for index, extent in zip(indices[::-1], shape[::-1], strict=True):
            if index.ndim:
                moving.append(np.multiply(index, stride, dtype=np.intp, casting="unsafe"))
            else:
                start += int(index) * stride
            stride *= extent
        site = self._clock.sites[id(access)]
        touch = Touch(site, shape, sum(moving, np.intp(start)), self._team, self.mask)
        self._watcher.touched(touch, self._scopes[access.buffer])
        return touch, indices
