"""Finding two threads that touch one element, of which one writes, with no barrier between.

Each access gets a stamp: its block, how many barriers that block has passed, its thread, and its
place in the text, from the highest bits to the lowest. An element keeps the greatest stamp of its
reads, and the greatest with block and thread counted backwards. Those two are from different
blocks if any are, and otherwise from different threads since the last barrier if any are. So a
write races with some read only if it races with one of the two. The same goes for writes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rx.ir import Array, Error, RunError
from rx.runtime._threads._grid import Grid, Site, Team, Touch

_MOST_DEFERRED = 1 << 23  # Offsets in the reads that no write has yet asked about.
_LEAST_COST = 1 << 9  # Of one such read, however few its offsets.


class Clock:
    """The stamps of one launch."""

    def __init__(self, grid: Grid, sites: dict[int, Site]) -> None:
        self.grid, self.sites = grid, sites
        self._numbers = {key: number for number, key in enumerate(sites, 1)}
        self._thread_at = len(sites).bit_length()
        self._barriers_at = self._thread_at + grid.block_size.bit_length()
        self._block_at = 63 - grid.block_count.bit_length()
        # The bits of the block and the thread.
        self._backwards = (1 << 63) - (1 << self._block_at)
        self._backwards += (1 << self._barriers_at) - (1 << self._thread_at)

    def start(self, team: Team) -> None:
        # In a browser, NumPy's own integer has only 32 bits.
        self._blocks = team.block.astype("int64") << self._block_at
        self._threads = team.thread.astype("int64") << self._thread_at

    def pass_barrier(self, arrived: Any) -> None:
        self._blocks = self._blocks + (arrived.astype("int64") << self._barriers_at)

    def stamped(self, touch: Touch) -> Callable[[], tuple[Array, Array]]:
        """What gives both stamps of each running lane, whenever they are needed."""
        blocks, threads = self._blocks, self._threads

        def stamps() -> tuple[Array, Array]:
            forwards = touch.running(blocks + (threads + self._numbers[id(touch.site.node)]))
            return forwards, forwards ^ self._backwards

        return stamps

    def are_unordered(self, recorded: Array, stamps: Array) -> Any:
        differing = recorded ^ stamps
        is_in_step = (differing >= 1 << self._thread_at) & (differing < 1 << self._barriers_at)
        return (recorded != 0) & (is_in_step | (differing >= 1 << self._block_at))

    def read(self, stamp: int, is_backwards: bool) -> Party:
        stamp ^= self._backwards * is_backwards
        thread, site = divmod(stamp % (1 << self._barriers_at), 1 << self._thread_at)
        return Party(stamp >> self._block_at, thread, [*self.sites.values()][site - 1])

    def names(self, own: Party, other: Party) -> tuple[str, str]:
        return self.grid.name(own.block, own.thread), self.grid.name(other.block, other.thread)


class Turns(Clock):
    """For one run of a loop over virtual threads, whose number takes the real thread's place.

    The launch's own clock has seen each access first, so any race here is in one real thread.
    """

    def __init__(self, real: Clock, tag: str, count: int) -> None:
        super().__init__(Grid({**real.grid.blocks, "threadIdx.x": count}), real.sites)
        self._real, self._tag = real.grid, tag

    def take(self, turn: int) -> None:
        self._turn, self._threads = turn, np.asarray(turn << self._thread_at, "int64")

    def names(self, own: Party, other: Party) -> tuple[str, str]:
        name = partial(self._real.name, own.block, own.thread)
        return name({self._tag: self._turn}), name({self._tag: other.thread})


class Party(NamedTuple):
    """One side of a race."""

    block: int
    thread: int
    site: Site


class Shadow:
    """Who has touched each element of some memory."""

    def __init__(self, size: int, clock: Clock) -> None:
        self.size, self._clock = size, clock
        self._reads, self._writes = np.zeros((2, 2, size), "int64")
        self._deferred: list[tuple[Touch, Callable[[Touch], Any], Any]] = []
        self.forget()

    def forget(self) -> None:
        """Note that all accesses so far come before all that follow."""
        self._has_reads = self._has_writes = False
        self._deferred, self._cost = [], 0

    def read(self, touch: Touch, locate: Callable[[Touch], Any]) -> None:
        """`locate` gives the place in the shadow of each lane's element."""
        stamped = self._clock.stamped(touch)
        if self._has_writes:
            self._check(self._writes, touch, touch.running(locate(touch)), stamped())
        # Most reads of shared memory are followed by a barrier, and need never be recorded.
        self._deferred.append((touch, locate, stamped))
        self._cost += (
            _LEAST_COST + touch.offset.size + (0 if touch.mask is None else touch.mask.size)
        )
        if self._cost > _MOST_DEFERRED:
            self._record_reads()

    def write(self, touch: Touch, places: Any, before: Any, value: Any, after: Any) -> None:
        """Threads may write one element if they all write the same bits."""
        self._record_reads()
        places, stamps = touch.running(places), self._clock.stamped(touch)()
        if self._has_reads:
            self._check(self._reads, touch, places, stamps)
        if self._has_writes:
            self._check(self._writes, touch, places, stamps, touch.running(_differ(before, value)))
        if (is_lost := touch.running(_differ(value, after))).any():
            lane = int(is_lost.argmax())
            other = int(((places == places[lane]) & ~is_lost).argmax())
            raise self._race(touch, lane, Party(*touch.thread(other), touch.site))
        _record(self._writes, places, stamps)
        self._has_writes = True

    def _record_reads(self) -> None:
        for touch, locate, stamped in self._deferred:
            _record(self._reads, touch.running(locate(touch)), stamped())
            self._has_reads = True
        self._deferred, self._cost = [], 0

    def _check(
        self, records: Array, touch: Touch, places: Array, stamps: Any, matters: Any = True
    ) -> None:
        for is_backwards in (True, False):
            recorded = records[int(is_backwards)][places]
            races = self._clock.are_unordered(recorded, stamps[is_backwards]) & matters
            if races.any():
                lane = int(races.argmax())
                raise self._race(touch, lane, self._clock.read(int(recorded[lane]), is_backwards))

    def _race(self, touch: Touch, lane: int, other: Party) -> Error:
        own = Party(*touch.thread(lane), touch.site)
        own_name, other_name = self._clock.names(own, other)
        action = "writes it" if other.site.is_write else "reads it"
        if own.site.is_write and other.site.is_write:
            action = "writes another value to it"
        if other.site.node.buffer is not touch.site.node.buffer:
            action += f" through `{other.site.node.buffer.name}`"
        if own.block != other.block:
            remedy = "no barrier holds between blocks: give each its own elements, or launch twice"
        elif own.site.is_write != other.site.is_write and (
            own.site.stmt is other.site.stmt or (own.site.is_write and touch.is_joint(lane))
        ):
            remedy = (
                "let one thread write each element, with a barrier between that and others' "
                "reads: after each step of a loop, or after reading into a variable"
            )
        elif own.site.stmt is other.site.stmt:
            remedy = "let each thread write elements that no other touches in this statement"
        else:
            remedy = 'put `T.tvm_storage_sync("shared")` between the two, for all threads'
        return RunError(
            f"two threads race on {touch.element(lane)}: {own_name} "
            f"{'writes' if own.site.is_write else 'reads'} it{_on_line(own.site)}, "
            f"and {other_name} {action}{_on_line(other.site)}",
            remedy,
            touch.site.span,
        )


def _on_line(site: Site) -> str:
    return f" on line {site.span.line}" if site.span else ""


def _record(records: Array, places: Array, stamps: tuple[Array, Array]) -> None:
    for record, stamp in zip(records, stamps, strict=True):
        np.maximum.at(record, places, stamp)


def _differ(a: Any, b: Any) -> Any:
    bits = f"u{a.itemsize}"
    return a.view(bits) != b.view(bits)
