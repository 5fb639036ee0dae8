"""A GPU's kinds of memory, as the threads of a team see them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import gcd, prod
from typing import Any

import numpy as np

from rx.ir import Array, RunError
from rx.runtime._kernel._lanes import with_rank
from rx.runtime._threads._grid import Touch
from rx.runtime._threads._races import Clock, Shadow
from rx.tir import Buffer


class Memory:
    """One buffer. It has a shadow if threads may race on it, and more if virtual ones may."""

    shadows: tuple[Shadow, ...] = ()

    @property
    def size(self) -> int:
        """Of a shadow."""
        raise NotImplementedError

    def load(self, touch: Touch, indices: list[Any]) -> Any:
        for shadow in self.shadows:
            shadow.read(touch, self._places)
        return self._get(touch, indices)

    def store(self, touch: Touch, indices: list[Any]) -> None:
        if not self.shadows:
            self._put(touch, indices)
            return
        before, value = np.array(self._get(touch, indices)), np.array(touch.value)
        self._put(touch, indices)
        for shadow in self.shadows:
            shadow.write(touch, self._places(touch), before, value, self._get(touch, indices))

    def _get(self, touch: Touch, indices: list[Any]) -> Any:
        raise NotImplementedError

    def _put(self, touch: Touch, indices: list[Any]) -> None:
        raise NotImplementedError

    def _places(self, touch: Touch) -> Any:
        """Where in the shadow each lane's element is."""
        raise NotImplementedError


class Global(Memory):
    """An array that all blocks share."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.layout: tuple[int, list[int]] | None = None  # In a shadow that it shares with others.

    @property
    def size(self) -> int:
        return self.shadows[0].size if self.shadows else self.array.size

    def _get(self, touch: Touch, indices: list[Any]) -> Any:
        if self.array.flags.c_contiguous:
            return self.array.reshape(-1).take(touch.offset)
        return self.array[tuple(indices)]

    def _put(self, touch: Touch, indices: list[Any]) -> None:
        if self.array.flags.c_contiguous:
            self.array.reshape(-1)[touch.running(touch.offset)] = touch.running(touch.value)
        else:
            self.array[tuple(map(touch.running, indices))] = touch.running(touch.value)

    def _places(self, touch: Touch) -> Any:
        if self.layout is None:
            return touch.offset
        start, strides = self.layout
        indices = np.unravel_index(touch.offset, touch.shape) if touch.shape else ()
        return sum((i * stride for i, stride in zip(indices, strides, strict=True)), start)


def global_memories(
    arrays: Mapping[Buffer, Array], watched: Collection[Buffer], clock: Clock
) -> dict[Buffer, Memory]:
    """The `watched` buffers get a shadow, which they share with those that overlap them."""
    memories = {buffer: Global(array) for buffer, array in arrays.items()}
    groups = [[memory] for buffer, memory in memories.items() if buffer in watched]
    for memory in memories.values():
        met = [g for g in groups if any(np.may_share_memory(memory.array, m.array) for m in g)]
        if met:
            joined = list(dict.fromkeys([memory, *(member for group in met for member in group)]))
            groups = [*(group for group in groups if group not in met), joined]
    for group in groups:
        shadow = Shadow(_laid_out(group) if group[1:] else group[0].array.size, clock)
        for memory in group:
            memory.shadows = (shadow,)
    return dict(memories)


def _laid_out(group: list[Global]) -> int:
    """Place arrays that overlap as they are in memory, and give the length of them all."""
    arrays = [memory.array for memory in group]
    starts = [array.ctypes.data for array in arrays]
    reaches = [np.multiply(array.strides, np.subtract(array.shape, 1)) for array in arrays]
    low = int(np.add(starts, [reach[reach < 0].sum() for reach in reaches]).min())
    high = int(np.add(starts, [reach[reach > 0].sum() for reach in reaches]).max())
    unit = gcd(*(start - low for start in starts), *(n for a in arrays for n in a.strides)) or 1
    for memory, start in zip(group, starts, strict=True):
        memory.layout = (start - low) // unit, [stride // unit for stride in memory.array.strides]
    return (high - low) // unit + 1


class OnChip(Memory):
    """A buffer of which each block or each thread has a copy. `owner` numbers each lane's."""

    def __init__(self, buffer: Buffer, shape: tuple[int, ...], owner: Array) -> None:
        self._shape, self._owner = shape, owner
        self._values = np.zeros((prod(shape), *owner.shape), buffer.dtype.numpy)
        self._is_written = np.zeros(self._values.shape, bool)
        self._is_written_by_all = np.zeros(prod(shape), bool)

    @property
    def size(self) -> int:
        return self._values.size

    def load(self, touch: Touch, indices: list[Any]) -> Any:
        value = super().load(touch, indices)
        if not self._is_written_by_all[touch.offset].all():
            is_written = touch.running(self._gathered(self._is_written, touch))
            if not is_written.all():
                raise _unwritten(touch, int(is_written.argmin()))
        return value

    def _get(self, touch: Touch, indices: list[Any]) -> Any:
        return self._gathered(self._values, touch)

    def lent_to(self, lane: tuple[int, ...]) -> Array:
        """A lane's copy, for a function that may write any of it."""
        own: Any = (slice(None), *lane[-self._owner.ndim :])
        self._is_written[own] = True
        return np.reshape(self._values[own], self._shape)

    def _rows(self, touch: Touch) -> Array | None:
        """The offsets, if they are the same for all owners, so that whole rows can be copied."""
        offset = with_rank(touch.offset, max(touch.offset.ndim, self._owner.ndim))
        leading = offset.shape[: -self._owner.ndim]
        return offset.reshape(leading) if prod(leading) == offset.size else None

    def _gathered(self, array: Array, touch: Touch) -> Any:
        rows = self._rows(touch)
        return array.reshape(-1).take(self._places(touch)) if rows is None else array.take(rows, 0)

    def _put(self, touch: Touch, indices: list[Any]) -> None:
        offset, is_private = touch.offset, self._owner.shape == touch.team.shape
        if is_private and touch.mask is None and (rows := self._rows(touch)) is not None:
            self._values[rows] = touch.value
            if not self._is_written_by_all[rows].all():
                self._is_written[rows] = self._is_written_by_all[rows] = True
            return
        places = touch.running(self._places(touch))
        self._values.reshape(-1)[places] = touch.running(touch.value)
        if (news := np.unique(offset[~self._is_written_by_all[offset]])).size:
            self._is_written.reshape(-1)[places] = True
            self._is_written_by_all[news] = self._is_written[news].reshape(len(news), -1).all(1)

    def _places(self, touch: Touch) -> Any:
        return touch.offset * self._owner.size + self._owner


def _unwritten(touch: Touch, lane: int) -> RunError:
    is_shared = touch.site.node.buffer.storage_scope == "shared"
    return RunError(
        f"{touch.team.grid.name(*touch.thread(lane))} reads {touch.element(lane)}, which "
        + ("no thread of its block has written" if is_shared else "it has not written"),
        "shared memory holds garbage whenever a block starts"
        if is_shared
        else "each thread has its own copy of a local buffer, which holds garbage at first; "
        'for one that the threads of a block share, declare it with `scope="shared"`',
        touch.site.span,
    )
