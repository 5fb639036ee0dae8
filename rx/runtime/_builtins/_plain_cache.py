"""The cache of one tensor of one sequence, which `nn.KVCache` keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rx.ir import Array, RunError, ShapeError
from rx.runtime._builtins._operands import instance, integer, method, tensor


class RowCache:
    """Rows that are appended, or that overwrite the oldest ones in a ring."""

    def __init__(self, first: Array, room: Sequence[int], length: int) -> None:
        """It holds `length` rows of `first`, or all of them if that is negative."""
        if not room:
            raise ShapeError("a cache holds rows, so its shape needs a dimension")
        tensor(first, "the first rows", (None, *room[1:]))
        self._rows = np.zeros(room, first.dtype)
        self.length = self._cursor = 0  # The cursor is where the ring is written next.
        integer(length, "the number of first rows", most=len(first))
        self.append(first if length < 0 else first[:length])

    def view(self, shape: Sequence[int] | None = None) -> Array:
        """A copy, so that it stays as it is when the cache changes."""
        rows = self._rows[: self.length]
        if shape is not None and tuple(shape) != rows.shape:
            raise ShapeError(f"the cache holds the shape {rows.shape}, not {tuple(shape)}")
        return rows.copy()

    def append(self, rows: Array) -> RowCache:
        start, end = self.length, self.length + len(self._checked(rows))
        self._grow(end)
        self._rows[start:end] = rows
        self._cursor = end
        return self

    def update(self, rows: Array) -> RowCache:
        self._rows[: self.length] = self._checked(rows, self.length)
        return self

    def window_override(self, rows: Array, window: int, sinks: int = 0) -> RowCache:
        """Append until there are `window` rows. Then overwrite the oldest but the first `sinks`."""
        integer(window, "the window", self.length)
        integer(sinks, "the number of sinks", 0, window - 1)
        integer(len(self._checked(rows)), "the number of new rows", most=window - sinks)
        places = self._cursor + np.arange(len(rows))
        places[places >= window] -= window - sinks
        if len(rows):
            self._grow(max(self.length, int(places.max()) + 1))
            self._rows[places] = rows
            self._cursor = int(places[-1]) + 1
        return self

    def check_pop(self, count: int) -> None:
        integer(count, "the number of rows to pop", 0, self.length)
        if 0 < count < self.length and self._cursor != self.length:
            raise RunError("the window has wrapped around, so the last rows are not the newest")

    def truncate(self, length: int) -> None:
        if length < self.length:
            self.length = self._cursor = length

    def _checked(self, rows: Array, count: int | None = None) -> Array:
        return tensor(rows, "the new rows", (count, *self._rows.shape[1:]), self._rows.dtype)

    def _grow(self, length: int) -> None:
        if length > len(self._rows):
            larger = np.zeros((2 * length, *self._rows.shape[1:]), self._rows.dtype)
            larger[: self.length] = self._rows[: self.length]
            self._rows = larger
        self.length = length


def _pop_each(caches: Sequence[RowCache], count: int) -> None:
    for cache in caches:
        instance(cache, RowCache).check_pop(count)
    for cache in caches:
        cache.truncate(cache.length - count)


def _clear_each(caches: Sequence[RowCache]) -> None:
    for cache in [instance(cache, RowCache) for cache in caches]:
        cache.truncate(0)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "attention_kv_cache_create": RowCache,
    "attention_kv_cache_view": method(RowCache, "view"),
    "attention_kv_cache_append": method(RowCache, "append"),
    "attention_kv_cache_update": method(RowCache, "update"),
    "attention_kv_cache_window_override": method(RowCache, "window_override"),
    "attention_kv_cache_window_override_with_sinks": method(RowCache, "window_override"),
    "attention_kv_cache_array_popn": _pop_each,
    "attention_kv_cache_array_clear": _clear_each,
}
