"""The threads of a launch, as the lanes of arrays."""

from __future__ import annotations

from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rx.ir import Array, Span
from rx.tir import LoadOrStore, Stmt, expressions_of, walk
from rx.tir.analysis import paths_from


class Grid:
    """The numbers of blocks and of threads in a block, by tag. Both count fastest along x."""

    def __init__(self, extents: dict[str, int]) -> None:
        self.blocks = {tag: n for tag, n in extents.items() if tag.startswith("block")}
        self.threads = {tag: n for tag, n in extents.items() if tag.startswith("thread")}
        self.block_count, self.block_size = prod(self.blocks.values()), prod(self.threads.values())

    def ids(self, block: Any, thread: Any) -> dict[str, Any]:
        """The value of each tag, for numbered blocks and threads."""
        return _unravelled(block, self.blocks) | _unravelled(thread, self.threads)

    def name(self, block: int, thread: int, virtual: dict[str, int] | None = None) -> str:
        ids = self.ids(block, thread) | (virtual or {})
        return f"thread ({', '.join(f'{tag}={value}' for tag, value in ids.items())})"


def _unravelled(number: Any, extents: dict[str, int]) -> dict[str, Any]:
    digits = np.unravel_index(number, list(extents.values())) if extents else ()
    return dict(zip(extents, digits, strict=True))


class Team:
    """Some blocks that run at once. The lanes have an axis for each threadIdx, and one for blocks.

    So what does not depend on the block, such as most indices of shared memory, is computed once.
    """

    def __init__(self, grid: Grid, blocks: range) -> None:
        self.grid, self.shape = grid, (*grid.threads.values(), len(blocks))
        self.block = np.arange(blocks.start, blocks.stop)
        self.thread = np.arange(grid.block_size).reshape(*self.shape[:-1], 1)

    def ids(self) -> dict[str, Array]:
        """The value of each tag in each lane."""
        along = np.indices(self.shape, sparse=True)[:-1]
        threads = dict(zip(self.grid.threads, along, strict=True))
        return _unravelled(self.block, self.grid.blocks) | threads

    @cached_property
    def lane(self) -> Array:
        return np.arange(prod(self.shape)).reshape(self.shape)


class Site(NamedTuple):
    """A load or store in the text, and its statement."""

    node: LoadOrStore
    stmt: Stmt

    @property
    def is_write(self) -> bool:
        return self.node is self.stmt

    @property
    def span(self) -> Span | None:
        return self.node.span or self.stmt.span


def sites_in(body: Stmt) -> dict[int, Site]:
    """By the `id` of the node."""
    return {
        id(node): Site(node, stmt)
        for *_, stmt in paths_from((body,))
        for node in (*walk(*expressions_of(stmt)), stmt)
        if isinstance(node, LoadOrStore)
    }


class Touch(NamedTuple):
    """One load or store, by all the running threads of a team."""

    site: Site
    shape: tuple[int, ...]  # Of the buffer.
    offset: Any  # Of each lane's element, in row-major order.
    team: Team
    mask: Array | None
    value: Any = 0  # That is stored.

    def running(self, value: Any) -> Array:
        """A value in each running lane, as one row. Loops that run as a whole add to the lanes."""
        parts: Any = (self.offset, self.value, self.mask)
        lanes = np.broadcast_shapes(self.team.shape, *map(np.shape, parts))
        spread = np.broadcast_to(value, lanes)
        return spread.ravel() if self.mask is None else spread[np.broadcast_to(self.mask, lanes)]

    def thread(self, lane: int) -> tuple[int, int]:
        """The numbers of the block and the thread of one of the running lanes."""
        team = self.team
        return int(self.running(team.block)[lane]), int(self.running(team.thread)[lane])

    def is_joint(self, lane: int) -> bool:
        """Whether another thread of the block touches the same element as a lane."""
        offset, block, thread = map(self.running, (self.offset, self.team.block, self.team.thread))
        is_there = (offset == offset[lane]) & (block == block[lane])
        return bool((thread[is_there] != thread[lane]).any())

    def element(self, lane: int) -> str:
        indices = np.unravel_index(self.running(self.offset)[lane], self.shape)
        name = self.site.node.buffer.name
        return f"`{name}[{', '.join(map(str, indices))}]`" if indices else f"`{name}`"
