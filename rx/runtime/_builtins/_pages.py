"""Where each token of each sequence is kept. A slot is one token's place in a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rx.ir import ArgumentError, Array, RunError, count
from rx.runtime._builtins._operands import integer


class Store:
    """Keys and values as (layers, heads, slots, features). It grows as slots are first used.

    With a `latent_dim`, a value is so many of its key's first features.
    """

    def __init__(
        self, layers: int, heads: int, dim: int, dtype: Any, latent_dim: int | None
    ) -> None:
        self.layers, self.heads, self.dim, self.dtype = layers, heads, dim, dtype
        self.is_latent, self.value_dim = latent_dim is not None, latent_dim or dim
        self._parts = np.zeros((1 if self.is_latent else 2, layers, heads, 0, dim), dtype)
        self.is_written = np.zeros((layers, 0), bool)

    def reserve(self, slots: int, most: int) -> None:
        if slots > (old := self.is_written.shape[1]):
            size = min(2 * slots, most)
            parts = np.zeros((*self._parts.shape[:3], size, self.dim), self.dtype)
            parts[:, :, :, :old] = self._parts
            self._parts, self.is_written = parts, np.pad(self.is_written, ((0, 0), (0, size - old)))

    def read(self, layer: int, slots: slice | Array) -> tuple[Array, Array]:
        held = self._parts[:, layer]
        held = held[:, :, slots] if isinstance(slots, slice) else held.take(slots, 2)
        return held[0], held[-1, :, :, : self.value_dim]

    def write(self, layer: int, slots: slice | Array, *parts: Array) -> None:
        for held, new in zip(self._parts[:, layer], parts, strict=True):
            held[:, slots] = new
        self.is_written[layer, slots] = True

    def move(self, sources: Array, targets: Array) -> None:
        self._parts[:, :, :, targets] = self._parts[:, :, :, sources]
        self.is_written[:, targets] = self.is_written[:, sources]


@dataclass
class History:
    """A sequence. Only the `PageTable` assigns its slots, and nothing writes into that array."""

    slots: Array = field(default_factory=lambda: np.zeros(0, "int64"))
    tree: tuple[int, ...] = ()  # For each of the last, uncommitted tokens: its parent among them.
    window: int | None = None
    sinks: int = 0

    @property
    def trunk(self) -> int:
        return len(self.slots) - len(self.tree)

    def require_committed(self, seq_id: int) -> None:
        if not _is_chain(self.tree):
            remedy = "call `commit_accepted_token_tree_nodes` first"
            raise RunError(f"sequence {seq_id} ends in a tree of tokens", remedy)


@dataclass
class Step:
    """What one pass adds to a sequence: the last of `slots`, which are `rows` of the batch."""

    seq_id: int
    slots: Array
    rows: slice
    tree: tuple[int, ...]

    def __post_init__(self) -> None:
        self.past = len(self.slots) - (self.rows.stop - self.rows.start)
        self.trunk = len(self.slots) - len(self.tree)

    @cached_property
    def positions(self) -> Array:
        """Of all the tokens. That of a tree's node goes by its depth."""
        depths = self._ancestors.sum(1) - 1
        return np.concatenate([np.arange(self.trunk), self.trunk + depths])

    @cached_property
    def _ancestors(self) -> Array:
        found = np.eye(len(self.tree), dtype=bool)
        for node, parent in enumerate(self.tree):
            if parent >= 0:
                found[node] |= found[parent]
        return found

    @cached_property
    def _is_contiguous(self) -> bool:
        return bool((np.diff(self.slots) == 1).all())

    def index(self, start: int, stop: int) -> slice | Array:
        """The slots of some tokens. A slice reads them without a copy."""
        first = int(self.slots[0])
        return slice(first + start, first + stop) if self._is_contiguous else self.slots[start:stop]

    def sees(self, queries: slice, start: int, stop: int, window: int | None) -> Array:
        """For some new tokens, which tokens from `start` each attends to. None sees later ones."""
        rows = np.arange(self.past, len(self.slots))[queries]
        columns = np.arange(start, min(stop, rows[-1] + 1))
        found: Array = columns <= rows[:, None]
        if self.tree:
            nodes = columns >= self.trunk
            found[:, nodes] = self._ancestors[rows - self.trunk][:, columns[nodes] - self.trunk]
        if window is not None:
            found &= self.positions[columns] > self.positions[rows, None] - window
        return found


class PageTable:
    """Sequences share pages after a fork, and one that appends to a shared page first copies it.

    A method that fails changes nothing.
    """

    def __init__(self, pages: int, page_size: int, store: Store) -> None:
        self.page_size, self._store = page_size, store
        self.sequences: dict[int, History] = {}
        self._users = np.zeros(pages, "int64")

    def __getitem__(self, seq_id: int) -> History:
        if seq_id not in self.sequences:
            raise ArgumentError(f"the cache has no sequence {seq_id}", "call `add_sequence` first")
        return self.sequences[seq_id]

    @property
    def free_pages(self) -> Array:
        return np.flatnonzero(self._users == 0)

    def assign(self, history: History, slots: Array) -> None:
        # NumPy counts an index once, however often it is repeated.
        self._users[history.slots // self.page_size] -= 1
        self._users[slots // self.page_size] += 1
        history.slots = slots

    def add(self, seq_id: int) -> History:
        if integer(seq_id, "a sequence's id") in self.sequences:
            raise ArgumentError(f"the cache has a sequence {seq_id} already")
        return self.sequences.setdefault(int(seq_id), History())

    def remove(self, seq_id: int) -> None:
        self.pop(seq_id, len(self[seq_id].slots))
        del self.sequences[seq_id]

    def pop(self, seq_id: int, n: int) -> None:
        history = self[seq_id]
        kept = len(history.slots) - integer(n, "the number of tokens to pop", 0, len(history.slots))
        history.tree = history.tree[: max(kept - history.trunk, 0)]
        self.assign(history, history.slots[:kept])

    def fork(self, parent_id: int, child_id: int, position: int) -> None:
        parent = self[parent_id]
        if integer(position, "the position of the fork", -1, len(parent.slots)) < 0:
            position = len(parent.slots)
        if shares_tree := position > parent.trunk:
            parent.require_committed(parent_id)
        self.assign(self.add(child_id), parent.slots[:position])
        if shares_tree:
            parent.tree = ()  # A later commit must not move what the child has too.

    def extend(
        self, seq_ids: Sequence[int], lengths: Sequence[int], parents: Sequence[int] | None
    ) -> list[Step]:
        """Find slots for new tokens, which are then yet to be written."""
        trees = self._trees(seq_ids, lengths, parents)
        users, free, needed = self._users.copy(), self.free_pages, 0
        plans = []
        for seq_id, length in zip(seq_ids, lengths, strict=True):
            slots = self[seq_id].slots
            page, used = divmod(int(slots[-1]) + 1, self.page_size) if len(slots) else (0, 0)
            if is_copied := used > 0 and users[page] > 1:
                users[page] -= 1
            own = [page] if used and not is_copied else []
            first, needed = needed, needed - (-(used + length) // self.page_size) - len(own)
            plans.append((np.concatenate([own, free[first:needed]]).astype("int64"), page, used))
        if needed > len(free):
            raise RunError(
                f"the cache is full: this needs {count(needed, 'more page')} of "
                f"{count(self.page_size, 'token')}, and there are {len(free)}",
                "remove a sequence, pop some tokens, or make a larger cache",
            )
        if needed:
            self._store.reserve(
                (free[needed - 1] + 1) * self.page_size, len(users) * self.page_size
            )
        steps: list[Step] = []
        for seq_id, length, tree, plan in zip(seq_ids, lengths, trees, plans, strict=True):
            history, start = self[seq_id], steps[-1].rows.stop if steps else 0
            self.assign(history, self._extended(history.slots, length, *plan))
            history.tree = tree
            self._store.is_written[:, history.slots[-length:]] = False
            steps.append(Step(seq_id, history.slots, slice(start, start + length), tree))
            self.slide(history)
        return steps

    def _extended(self, slots: Array, length: int, pages: Array, last: int, used: int) -> Array:
        """`pages` starts with the one for the `used` slots of the `last` page, if there are any."""
        size = self.page_size
        if used and pages[0] != last:
            moved = np.where(slots // size == last, pages[0] * size + slots % size, slots)
            self._store.move(slots[moved != slots], moved[moved != slots])
            slots = moved
        places = np.arange(used, used + length)
        return np.concatenate([slots, pages[places // size] * size + places % size])

    def slide(self, history: History) -> None:
        """Forget the oldest tokens but the sinks. Their slots last until the next `extend`."""
        slots, sinks = history.slots, history.sinks
        if history.window is not None and (excess := len(slots) - history.window) > 0:
            self.assign(history, np.concatenate([slots[:sinks], slots[sinks + excess :]]))

    def _trees(
        self, seq_ids: Sequence[int], lengths: Sequence[int], parents: Sequence[int] | None
    ) -> list[tuple[int, ...]]:
        """Each sequence's part of `parents`, which goes on from the tree that it has."""
        if parents is None:
            for seq_id in seq_ids:
                self[seq_id].require_committed(seq_id)
            return [()] * len(seq_ids)
        sizes = [len(self[i].tree) + length for i, length in zip(seq_ids, lengths, strict=True)]
        if len(parents) != sum(sizes):
            message = f"the trees have {count(sum(sizes), 'node')}, but {len(parents)} have parents"
            raise ArgumentError(message, "give one for each new or uncommitted token")
        supply, trees = iter(parents), []
        for seq_id, size in zip(seq_ids, sizes, strict=True):
            history = self[seq_id]
            tree = tuple(
                integer(next(supply), f"the parent of node {node}", -1, node - 1)
                for node in range(size)
            )
            if tree[: len(history.tree)] != history.tree:
                raise ArgumentError(f"the tree of sequence {seq_id} must start as {history.tree}")
            if history.window is not None:
                raise ArgumentError(f"sequence {seq_id} has a sliding window, so it takes no tree")
            trees.append(tree)
        return trees

    def commit(self, seq_ids: Sequence[int], leaves: Sequence[int]) -> None:
        """Keep, of each tree, the path to a node. -1 keeps nothing."""
        for seq_id, leaf in zip(seq_ids, leaves, strict=True):
            integer(leaf, f"the accepted node of sequence {seq_id}", -1, len(self[seq_id].tree) - 1)
        for seq_id, node in zip(seq_ids, leaves, strict=True):
            history, path = self[seq_id], list[int]()
            while node >= 0:
                path.append(node)
                node = history.tree[node]
            nodes = history.slots[history.trunk :]
            self._store.move(nodes[path[::-1]], nodes[: len(path)])
            self.assign(history, history.slots[: history.trunk + len(path)])
            history.tree = ()


def _is_chain(tree: Sequence[int]) -> bool:
    return all(parent == node - 1 for node, parent in enumerate(tree))
