"""What the slots of a paged cache hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from rx.ir import Array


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
