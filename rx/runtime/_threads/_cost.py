"""What a kernel's use of memory would cost on a GPU, counted while its threads run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from rx.ir import Array, IRModule, count
from rx.printer import Table
from rx.runtime._threads._executor import Watcher
from rx.runtime._threads._grid import Grid, Touch
from rx.runtime._threads._watch import watch_threads
from rx.tir import Buffer, PrimFunc

_WARP = 32  # Threads that ask memory together.
_SECTOR = 32  # Bytes that global memory moves at least.
_BANKS, _WORD = 32, 4  # Shared memory gives one word from each bank in a pass.
_WIDEST = 16  # Bytes that a thread can ask for at once.
_IDLE = -1  # The address of a thread that takes no part.


def gpu_cost(kernel: PrimFunc | IRModule, *args: Any) -> GpuCost:
    """Run a kernel's threads as `rx.run` does, and count their traffic and their bank conflicts.

    The arguments stay as they are. Without any, it runs on zeros.
    """
    counter = _Counter()
    watch_threads(kernel, args, counter)
    return GpuCost(counter.launches, list(counter.accesses.values()))


@dataclass
class AccessCost:
    """One load or store of global or shared memory in the text, summed over all threads."""

    buffer: str
    scope: str
    is_write: bool
    line: int | None
    requests: int = 0  # One each time that a warp comes here.
    bytes: int = 0  # That threads ask for.
    useful_bytes: int = 0  # The same, but once for an element that several threads of a warp want.
    moved_bytes: int = 0  # Of global memory, in whole sectors.
    bank_conflicts: int = 0  # Passes over shared memory, beyond the fewest for that many words.


class GpuCost:
    """What `gpu_cost` found. It displays as a table.

    launches, blocks: How many there are in all.
    threads_per_block, shared_bytes: The most that a block has.
    global_bytes_read, global_bytes_written: What threads ask for, as if there were no caches.
    global_bytes_moved: What that takes, in the sectors of 32 bytes that each warp touches.
    coalescing: The share of the moved bytes that some thread of the warp wanted.
    bank_conflicts: How many more passes warps need, since their words share a bank.
    accesses: The figures for each load and store.
    """

    def __init__(self, launches: Sequence[tuple[Grid, int]], accesses: list[AccessCost]) -> None:
        self.launches, self.accesses = len(launches), accesses
        self.blocks = sum(grid.block_count for grid, _ in launches)
        self.threads_per_block = max((grid.block_size for grid, _ in launches), default=0)
        self.shared_bytes = max((size for _, size in launches), default=0)
        far = [access for access in accesses if access.scope == "global"]
        self.global_bytes_read = sum(access.bytes for access in far if not access.is_write)
        self.global_bytes_written = sum(access.bytes for access in far if access.is_write)
        self.global_bytes_moved = sum(access.moved_bytes for access in far)
        self.coalescing = _coalescing(far)
        self.bank_conflicts = sum(access.bank_conflicts for access in accesses)

    def __repr__(self) -> str:
        headings = "access", "line", "memory", "requests", "bytes", "coalescing", "bank conflicts"
        table = Table(headings, list(map(_row, self.accesses)), numeric=range(1, len(headings)))
        blocks, threads = count(self.blocks, "block"), count(self.threads_per_block, "thread")
        return "\n".join(
            [
                f"{blocks} of {threads}"
                if self.launches == 1
                else f"{self.launches} launches, with {blocks} of up to {threads}",
                f"global memory: {self.global_bytes_read:,} bytes read, "
                f"{self.global_bytes_written:,} written, {self.global_bytes_moved:,} moved, "
                f"{self.coalescing:.0%} coalesced",
                f"shared memory: {self.shared_bytes:,} bytes a block, "
                f"{self.bank_conflicts:,} bank conflicts",
                "",
                table.text(),
            ]
        )


def _coalescing(accesses: Sequence[AccessCost]) -> float:
    moved = sum(access.moved_bytes for access in accesses)
    return sum(access.useful_bytes for access in accesses) / moved if moved else 1.0


def _row(access: AccessCost) -> Any:
    is_global = access.scope == "global"
    return (
        f"{'write' if access.is_write else 'read'} {access.buffer}",
        str(access.line or ""),
        access.scope,
        f"{access.requests:,}",
        f"{access.bytes:,}",
        f"{_coalescing([access]):.0%}" if is_global else "",
        "" if is_global else f"{access.bank_conflicts:,}",
    )


class _Counter(Watcher):
    def __init__(self) -> None:
        self.launches: list[tuple[Grid, int]] = []
        self.accesses: dict[int, AccessCost] = {}  # By the `id` of the node.
        self._vectors: dict[int, list[Touch]] | None = None  # The requests that may yet grow.

    def launched(self, grid: Grid, shared: Mapping[Buffer, tuple[int, ...]]) -> None:
        sizes = (prod(shape) * buffer.dtype.numpy.itemsize for buffer, shape in shared.items())
        self.launches.append((grid, sum(sizes)))

    def touched(self, touch: Touch, scope: str) -> None:
        if scope == "local":
            return
        site = touch.site
        if (key := id(site.node)) not in self.accesses:
            line = site.span.line if site.span else None
            self.accesses[key] = AccessCost(site.node.buffer.name, scope, site.is_write, line)
        if self._vectors is None:
            self._count([touch])
        elif (vector := self._vectors.setdefault(key, [])) and not _extends(vector, touch):
            self._count(vector)
            vector[:] = [touch]
        else:
            vector.append(touch)

    @contextmanager
    def vector(self) -> Iterator[None]:
        outer, self._vectors = self._vectors, {}
        yield
        for vector in self._vectors.values():
            self._count(vector)
        self._vectors = outer

    def _count(self, vector: list[Touch]) -> None:
        node = vector[0].site.node
        cost, size = self.accesses[id(node)], node.buffer.dtype.numpy.itemsize
        offsets, copies = _by_warp(vector)
        cost.requests += copies * len(offsets)
        cost.bytes += copies * size * int((offsets != _IDLE).sum())
        cost.useful_bytes += copies * size * int(_are_new(offsets).sum())
        if cost.scope == "global":
            cost.moved_bytes += copies * _SECTOR * int(_are_new(offsets * size // _SECTOR).sum())
            return
        # An element wider than a word is in several banks.
        words = (offsets * size // _WORD)[..., None] + np.arange(-(-size // _WORD))
        words = np.sort(words.reshape(len(offsets), -1))
        warp, position = np.nonzero(_are_new(words))
        banks = warp * _BANKS + words[warp, position] % _BANKS
        loads = np.bincount(banks, minlength=len(words) * _BANKS).reshape(-1, _BANKS)
        cost.bank_conflicts += copies * int((loads.max(1) + loads.sum(1) // -_BANKS).sum())


def _extends(vector: list[Touch], touch: Touch) -> bool:
    """Whether each thread goes on to the next element, so that one request can bring both."""
    has_room = (len(vector) + 1) * touch.site.node.buffer.dtype.numpy.itemsize <= _WIDEST
    return has_room and bool((touch.running(touch.offset - vector[-1].offset) == 1).all())


def _by_warp(vector: list[Touch]) -> tuple[Array, int]:
    """A sorted row of offsets for each warp that runs, and how many warps each row stands for."""
    team = vector[0].team
    lanes = [t.offset if t.mask is None else np.where(t.mask, t.offset, _IDLE) for t in vector]
    offsets = np.stack(np.broadcast_arrays(team.thread, *lanes)[1:], -1)
    blocks = offsets.shape[-2]  # One, if they all do the same.
    offsets = offsets.reshape(team.grid.block_size, blocks, -1)
    offsets = np.pad(offsets, [(0, -len(offsets) % _WARP), (0, 0), (0, 0)], constant_values=_IDLE)
    rows = np.sort(offsets.swapaxes(0, 1).reshape(-1, _WARP * len(vector)))
    return rows[rows[:, -1] != _IDLE], len(team.block) // blocks


def _are_new(rows: Array) -> Array:
    """Which values of sorted rows are a thread's, and differ from the one before."""
    is_new: Array = (np.diff(rows, prepend=_IDLE) != 0) & (rows >= 0)
    return is_new
