"""The arithmetic of the paged cache, on arrays of a dtype that BLAS has."""

from __future__ import annotations

from collections.abc import Callable
from math import log

import numpy as np

from rx.arith import evaluate
from rx.ir import Array
from rx.topi import Rope

_BLOCK = 128  # So many queries are scored at once, which bounds the memory of a long prefill.
Mask = Callable[[slice], Array]  # For some of the queries: which of the first keys each one sees.


def attend(q: Array, k: Array, v: Array, mask: Mask | None, out: Array, lse: Array | None) -> None:
    """Fill `out`, and `lse` with the base-2 logarithm of each softmax's denominator.

    `q`, which is scaled already, and `out` are (tokens, heads, features). `k` and `v` are (heads,
    tokens, features). A query that sees no key gives 0, and an `lse` of minus infinity.
    """
    groups, heads = len(k), q.shape[1]
    for start in range(0, len(q), _BLOCK):
        rows = slice(start, start + _BLOCK)
        sees = None if mask is None else mask(rows)
        count, keys = len(q[rows]), k.shape[1] if sees is None else sees.shape[1]
        # The heads that share keys go into one product.
        grouped = q[rows].swapaxes(0, 1).reshape(groups, -1, q.shape[2])
        scores = grouped @ k[:, :keys].swapaxes(1, 2)
        if sees is not None:
            np.copyto(scores.reshape(heads, count, keys), -np.inf, where=~sees)
        peak = scores.max(2, keepdims=True, initial=np.finfo(scores.dtype).min)
        scores -= peak
        total = np.exp(scores, out=scores).sum(2, keepdims=True)
        mixed = scores @ v[:, :keys] / np.maximum(total, 1)  # The peak alone adds 1.
        out[rows] = mixed.reshape(heads, count, -1).swapaxes(0, 1)
        if lse is not None:
            with np.errstate(divide="ignore"):
                lse[rows] = ((np.log(total) + peak) / log(2)).reshape(heads, count).T


def merge(out: Array, lse: Array, other_out: Array, other_lse: Array) -> None:
    """Make `out` and `lse` those of attention to the keys of both."""
    both = np.logaddexp2(lse, other_lse)
    base = np.where(np.isneginf(both), 0, both)
    out[...] = (
        out * np.exp2(lse - base)[..., None] + other_out * np.exp2(other_lse - base)[..., None]
    )
    lse[...] = both


class Rotation:
    """A `Rope` on arrays."""

    def __init__(self, rope: Rope) -> None:
        self.rope, d = rope, np.arange(rope.dims)
        pairs = range(rope.dims // 2)
        plain = np.array([evaluate(rope.frequency(pair), {}) for pair in pairs], "float32")
        stretches = rope.stretches() if rope.kind == "longrope" else [1.0] * rope.dims
        both = plain / np.array(stretches, "float32").reshape(2, -1)
        self._long, self._short = both[:, rope.pair(d)]
        self._partners, self._signs = rope.partner(d), np.float32(rope.sign(d))
        self._magnitude = rope.magnitude
        self._longest_short = rope.trained_length if rope.kind == "longrope" else 0

    def at(self, positions: Array, length: int) -> Callable[[Array], Array]:
        """What turns (heads, tokens, features) at these positions of a sequence so long."""
        frequencies = self._long if length > self._longest_short else self._short
        angles = np.outer(positions.astype("float32") * self.rope.scale, frequencies)
        cos, sin = np.cos(angles) * self._magnitude, np.sin(angles) * self._magnitude * self._signs
        dims = self.rope.dims

        def turn(x: Array) -> Array:
            turned: Array = x[..., :dims] * cos + x[..., self._partners] * sin
            return turned if dims == x.shape[-1] else np.concatenate([turned, x[..., dims:]], -1)

        return turn
