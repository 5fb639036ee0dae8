"""The kinds of values that inputs are drawn from. Each finds faults that the others miss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from rx.ir import Array, DataType

Shape = tuple[int, ...]
_MOST_DRAWN = 20_011  # More repeat. It is prime, so that the rows of a weight still differ.
FARTHEST = 1e9  # A constant beyond this stands for infinity.


class Values:
    """Draws arrays. `constants` are the numbers that the programs mention."""

    def __init__(self, random: np.random.Generator, constants: Sequence[float]) -> None:
        self.random, self._constants = random, [0, 1, *constants]

    def among(self, choices: Any, shape: Shape) -> Array:
        return np.asarray(choices)[self.random.integers(len(choices), size=shape)]

    def between(self, low: float, high: float, shape: Shape) -> Array:
        return self.random.uniform(low, high, shape)

    def spread(self, low: int, high: int, shape: Shape) -> Array:
        """Both signs, and magnitudes between two powers of ten."""
        return self.among([-1, 1], shape) * 10 ** self.between(low, high, shape)  # type: ignore[no-any-return]

    def near_constants(self, shape: Shape, dtype: DataType) -> Array:
        exact = np.array([c for c in self._constants if abs(c) <= FARTHEST], "float64")
        signs = self.among([1, 1, 1, -1], shape)
        with np.errstate(all="ignore"):
            rounded = np.asarray(self.among(exact, shape) * signs).astype(dtype.numpy)
            sideways = np.asarray(self.among([-1, 1], shape) * 2.0 * rounded + rounded)
            next_to = np.nextafter(rounded, sideways.astype(dtype.numpy)).astype("float64")
            c = rounded.astype("float64")
            near = [c, c, c, next_to, c + 1, c - 1, c + 0.5, c * 2, c / 2, c * c, 1 / c]
            chosen = np.choose(self.random.integers(len(near), size=shape), near)
            return np.where(np.abs(chosen) <= 2 * FARTHEST, chosen, 0)

    def floats(self, kind: int, shape: Shape, dtype: DataType) -> Array:
        draw = FLOATS[kind % len(FLOATS)]
        if prod(shape) > _MOST_DRAWN and draw is not Values.ascending:
            return np.resize(self.floats(kind, (_MOST_DRAWN,), dtype), shape)
        with np.errstate(all="ignore"):
            drawn = np.asarray(draw(self, shape, dtype)).astype(dtype.numpy)
            return np.where(np.isfinite(drawn), drawn, np.ones((), dtype.numpy))

    def ascending(self, shape: Shape, _: DataType) -> Array:
        """The largest comes last, however long the axis."""
        low, high = sorted(self.between(-4, 4, (2,)).tolist())
        return np.linspace(low, high, prod(shape)).reshape(shape)

    def mixed(self, shape: Shape, dtype: DataType) -> Array:
        parts = [self.floats(kind, shape, dtype).astype("float64") for kind in range(4)]
        return np.choose(self.random.integers(len(parts), size=shape), parts)

    def integers(self, kind: int, shape: Shape, dtype: DataType) -> Array:
        """They wrap around into the dtype, so the low bits of a wide pattern serve a narrow one."""
        drawn = INTEGERS[kind % len(INTEGERS)](self, shape, dtype)
        return np.asarray(drawn).astype(dtype.numpy)

    def patterns(self, numbers: Sequence[int], shape: Shape, around: int) -> Array:
        chosen = self.among(np.array([number % 2**64 for number in numbers], "uint64"), shape)
        with np.errstate(over="ignore"):
            return chosen.astype("int64") + self.random.integers(-around, around + 1, shape)  # type: ignore[no-any-return]

    def near_integers(self, shape: Shape, _: DataType) -> Array:
        whole = [int(c) for c in self._constants if abs(c) < 2**64]
        related = [n for c in whole for n in (c, c, c, -c, 2 * c, c * c, 1 << c % 64)]
        return self.patterns(related, shape, around=1)

    def indices(self, extent: int, shape: Shape) -> Array:
        """Places on an axis, with its two ends more often than the others."""
        anywhere = self.random.integers(extent, size=shape)
        return np.where(
            self.between(0, 1, shape) < 0.2, self.among([0, extent - 1], shape), anywhere
        )


Kind = Callable[[Values, Shape, DataType], Any]
# The first few are all that a large program gets, so they differ the most.
FLOATS: list[Kind] = [
    lambda v, shape, _: v.between(-1, 1, shape),
    lambda v, shape, _: v.spread(-6, 4, shape),
    lambda v, shape, _: v.random.integers(-8, 9, shape) / 2,  # Zeros, halves, ties.
    Values.near_constants,
    lambda v, shape, _: v.between(0.1, 3, shape),
    lambda v, shape, _: v.between(-20, 20, shape),
    Values.mixed,
    lambda v, shape, _: v.between(-1e4, 1e4, shape),
    lambda v, shape, _: v.between(-1e-3, 1e-3, shape),
    lambda v, shape, _: v.between(-3, -0.1, shape),
    lambda v, shape, _: v.among([-1, 0, 0, 1], shape),
    lambda v, shape, _: v.between(-200, 200, shape),
    lambda v, shape, dtype: np.full(shape, v.near_constants((), dtype)),
    lambda v, shape, _: v.spread(-7, -5, shape),
    lambda v, shape, _: np.abs(v.spread(-4, 4, shape)),
    lambda v, shape, _: v.between(1, 2, shape) * v.spread(1, 4, ()) / 2,  # Large, and of one sign.
    lambda v, shape, _: v.between(-8, 8, shape),
    # Even rows.
    lambda v, shape, _: np.full(shape, v.between(-2, 2, (*shape[:-1], 1)[: len(shape)])),
    Values.ascending,
]
INTEGERS: list[Kind] = [
    lambda v, shape, dtype: v.random.integers(0 if dtype.is_unsigned else -4, 5, shape),
    lambda v, shape, _: v.random.integers(2**64, size=shape, dtype="uint64"),
    Values.near_integers,
    lambda v, shape, dtype: v.patterns([0, 1 << dtype.bits - 1], shape, around=2),  # Extremes.
    lambda v, shape, _: v.random.integers(1, 8, shape),
    lambda v, shape, dtype: v.patterns(
        [s << k for k in range(dtype.bits) for s in (1, -1)], shape, 1
    ),
    lambda v, shape, _: v.spread(0, 4, shape).astype("int64"),
    lambda v, shape, _: v.among([-7, -3, -2, -1, 1, 2, 3, 5, 100], shape),  # Divisors.
    lambda v, shape, dtype: v.random.integers(0, dtype.bits, shape),  # Counts for shifts.
    lambda v, shape, dtype: v.patterns([1 << dtype.bits - 1, -1, 1], shape, around=0),
    lambda v, shape, _: v.random.integers(0, 2, shape),
]
