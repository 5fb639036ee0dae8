"""The values at the edges of each dtype."""

from functools import cached_property
from math import inf, nan, prod

import ml_dtypes
import numpy as np

BOOL = ("bool",)
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")  # One without infinities, and one with.
INTEGERS = (*SIGNED, *UNSIGNED)
FLOATS = (*FLOAT8, "bfloat16", "float16", "float32", "float64")
DTYPES = (*BOOL, *INTEGERS, *FLOATS)

LONG = 70_000  # More than float16 can count.


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def accumulator(dtype):
    """The limits of the float in which this one is computed with."""
    return np.finfo("float64" if dtype == "float64" else "float32")


class Data(np.ndarray):
    """An operand in the dtype being swept. A reference gets it as float64 or as Python's ints."""

    def widened(self):
        array = np.asarray(self)
        if is_float(self.dtype):
            return array.astype("float64")
        return array.astype("uint8" if self.dtype == bool else self.dtype).astype(object)


class Values:
    def __init__(self, dtype):
        self.dtype, self.is_float = dtype, is_float(dtype)
        self.is_int = dtype in INTEGERS
        self.is_signed = self.is_float or dtype in SIGNED
        if self.is_float:
            self.limits = ml_dtypes.finfo(dtype)
            self.low, self.high = float(self.limits.min), float(self.limits.max)
        else:
            self.limits = np.iinfo(dtype) if self.is_int else None
            self.low, self.high = (self.limits.min, self.limits.max) if self.is_int else (0, 1)

    def of(self, numbers):
        """The nearest values of the dtype."""
        if self.is_float:
            numbers = np.array(numbers, "float64")
            numbers = np.where(np.isinf(numbers), numbers, numbers.clip(self.low, self.high))
        else:
            numbers = np.clip(np.array(numbers, object), self.low, self.high)
        return np.asarray(numbers).astype(self.dtype).view(Data)

    @cached_property
    def edges(self):
        """A vector with every kind of value."""
        if not self.is_float:
            bits = 8 * np.dtype(self.dtype).itemsize
            sizes = [0, 1, 2, 3, 7, 28, 100, 2**24 + 1, 2**53 + 1, 2 ** (bits - 1), self.high - 1]
            numbers = {self.low, self.high, *sizes, *(-size for size in sizes), self.low + 1}
            return self.of(sorted(x for x in numbers if self.low <= x <= self.high))
        limits, eps = self.limits, float(self.limits.eps)
        tiny = [0.0, float(limits.smallest_subnormal), float(limits.smallest_normal), eps / 4]
        usual = [0.001, 0.1, 0.5, 1 - eps / 2, 1, 1 + eps, 1.5, 2.5, 3, 7]
        # Between these, `exp` overflows in one dtype after another.
        large = [12, 19, 30, 89, 300, 710, 1 / eps + 1, 2 * self.high**0.5, self.high, inf]
        return self.of([sign * x for x in tiny + usual + large for sign in (1, -1)] + [nan])

    @cached_property
    def pairs(self):
        """Two operands that broadcast to each pair of edges."""
        return self.edges[:, None], self.edges

    def mixed(self, *shape, seed=0):
        """The edges in no order, repeated to fill a shape."""
        order = np.random.RandomState(seed).permutation(max(prod(shape), self.edges.size))
        return self.edges[order[: prod(shape)] % self.edges.size].reshape(shape)

    def usual(self, *shape, low=-4, high=4, seed=0):
        numbers = np.random.RandomState([seed, *shape]).uniform(low, high, shape)
        if self.is_float:
            return self.of(numbers)
        return np.asarray(numbers.round().clip(self.low, self.high)).astype(self.dtype).view(Data)

    def terms(self, *shape, seed=0):
        """Operands of sums of products: integers that wrap around, or floats that do not overflow."""
        return self.usual(*shape, seed=seed) if self.is_float else self.mixed(*shape, seed=seed)

    def rows(self, *shape):
        """Along a new first axis, one array of this shape for each way to trouble a reduction."""
        if not self.is_float:
            ends = [np.full(shape, end, object) for end in (self.low, self.high, 0)]
            others = [self.usual(*shape), *(self.mixed(*shape, seed=seed) for seed in range(4))]
            return self.of([*ends, *(row.widened() for row in others)])
        # As in PyTorch, squares and their sums need only fit in the accumulator.
        root = float(accumulator(self.dtype).max) ** 0.5 / 1000
        large = min(self.high, root) / 4
        tiny = max(float(self.limits.smallest_subnormal) * 16, 1 / root)
        x = self.usual(*shape).widened()
        rows = [x, -abs(x), x * 0, x * tiny, x * large, abs(x) * large, x * 30, x + 300, x * 0 + 3]
        for special in [inf], [-inf], [inf, -inf], [nan]:
            rows.append(x.copy())
            rows[-1].flat[1 : 1 + len(special)] = special
        return self.of([*rows, np.full(shape, -inf)])

    @cached_property
    def long(self):
        """Two long rows: of equal values, and of positive ones."""
        varied = self.usual(LONG, low=0.25, high=1.25 if self.is_float else 100)
        return np.stack([self.of([0.75 if self.is_float else 3]).repeat(LONG), varied]).view(Data)
