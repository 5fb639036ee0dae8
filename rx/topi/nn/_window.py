"""Windows that slide over the spatial axes, and pooling in them: `pool_type` is "max" or "avg"."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from rx import tir
from rx.arith.builders import cast, ceildiv, const, div, if_then_else, maximum, minimum
from rx.arith.nodes import PrimExpr, ScalarLike
from rx.ir import DataType, choice
from rx.te import Tensor, reduce_axis
from rx.tir import as_tuple
from rx.tir.intrinsics import all as all_of
from rx.topi._elementwise import cast_to
from rx.topi._precision import extremes, halves, mean_of_halves
from rx.topi._reduction import largest
from rx.topi._shape import (
    Index,
    dim_of,
    named,
    per_axis,
    replaced,
    shortened,
    spatial_axes,
    tabulate,
)
from rx.topi.nn._rearrange import pad

__all__ = [
    "adaptive_pool",
    "adaptive_pool1d",
    "adaptive_pool3d",
    "global_pool",
    "pool1d",
    "pool2d",
    "pool3d",
]


def _split_padding(padding: Any, window: Sequence[ScalarLike]) -> tuple[Index, Index]:
    """The padding before and after each spatial axis, for a window of the given extents.

    It is "VALID", "SAME", one width, one for each axis, or all those before and all those after.
    """
    rank = len(window)
    if padding == "SAME":
        return tuple((k - 1) // 2 for k in window), tuple(k // 2 for k in window)
    widths = as_tuple(0 if padding == "VALID" else padding)
    if len(widths) == 2 * rank:
        return widths[:rank], widths[rank:]
    return per_axis(widths, rank), per_axis(widths, rank)


class Window:
    """Each attribute has an entry for each spatial axis."""

    def __init__(
        self, layout: str, size: Sequence[ScalarLike], stride: Any, dilation: Any, padding: Any
    ) -> None:
        self.axes = spatial_axes(layout)
        self.size = per_axis(size, len(self.axes))
        self.stride = per_axis(stride, len(self.axes))
        self.dilation = per_axis(dilation, len(self.axes))
        self.span = [(k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True)]
        self.before, self.after = _split_padding(padding, self.span)

    def padded(self, data: Tensor, before: Index, after: Index, value: ScalarLike) -> Tensor:
        """The data with padding on its spatial axes."""
        before, after = (replaced([0] * data.ndim, self.axes, side) for side in (before, after))
        return pad(data, before, after, value, "pad_temp")

    def positions(self, padded: Tensor) -> list[PrimExpr]:
        """The number of places at which the window fits."""
        each = zip(self.axes, self.span, self.stride, strict=True)
        return [(padded.shape[axis] - span) // stride + 1 for axis, span, stride in each]

    def source(self, index: Index, offsets: Sequence[ScalarLike]) -> Index:
        """The element of the padded data at `offsets` in the window of the output at `index`."""
        each = zip(self.axes, self.stride, offsets, self.dilation, strict=True)
        return replaced(index, self.axes, (index[a] * s + k * d for a, s, k, d in each))


def _pooled(
    shape: Sequence[PrimExpr],
    reduction: Any,
    count: Any,
    pool_type: str,
    name: str,
    dtype: DataType,
) -> Tensor:
    """The stages that take `reduction(index, reducer)`, and for a mean divide by `count(index)`."""
    choice(pool_type, "pool_type", ("max", "avg"))
    attrs = {"schedule_rule": f"meta_schedule.{name}_{pool_type}"}
    if pool_type == "max":
        return tabulate(shape, lambda i: reduction(i, largest), f"{name}_max", attrs)

    def summed(term: Any) -> Tensor:
        def reducer(x: PrimExpr, axes: Any) -> Any:
            return tir.sum(term(x), axes)

        return tabulate(shape, lambda i: reduction(i, reducer), f"{name}_sum")

    total = summed(lambda x: x)

    def mean(index: Index) -> Any:
        size = cast(total.dtype, reduce(operator.mul, count(index)))
        if dtype not in ("int64", "uint64"):
            return div(total[index], size)
        high, low = summed(lambda x: halves(x)[0]), summed(lambda x: halves(x)[1])
        return mean_of_halves(high[index], low[index], size)

    return cast_to(tabulate(shape, mean, f"{name}_avg", attrs), dtype)


def _summable(data: Tensor, pool_type: str) -> Tensor:
    """A sum of integers may not fit where their mean does."""
    is_kept = pool_type == "max" or data.dtype.is_float or data.dtype == "uint64"
    return data if is_kept else cast_to(data, "int64")


def _neutral(data: Tensor, pool_type: str) -> PrimExpr:
    return const(extremes(data.dtype)[0] if pool_type == "max" else 0, data.dtype)


def _pool(name: str, default_layout: str) -> Any:
    def pool(
        data: Tensor,
        kernel: Sequence[ScalarLike],
        stride: Sequence[int],
        dilation: Sequence[int],
        padding: Sequence[int],
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = default_layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        """The maximum or mean of each window.

        `ceil_mode` adds a last, partial window unless it would start beyond the data.
        """
        dtype, data = data.dtype, _summable(data, pool_type)
        window = Window(layout, kernel, stride, dilation, padding)
        sizes = [data.shape[axis] for axis in window.axes]
        overhang = [stride - 1 if ceil_mode else 0 for stride in window.stride]
        after = tuple(map(operator.add, window.after, overhang))
        padded = data
        if any(dim_of(width) != 0 for width in (*window.before, *after)):
            padded = window.padded(data, window.before, after, _neutral(data, pool_type))
        positions = window.positions(padded)
        if ceil_mode:
            starts = map(ceildiv, map(operator.add, sizes, window.before), window.stride)
            positions = list(map(minimum, positions, starts))
        offsets = [reduce_axis((0, size), f"rv{n}") for n, size in enumerate(window.size)]

        def count(index: Index) -> list[PrimExpr]:
            return [
                _counted(window, n, index[axis], sizes[n], count_include_pad, ceil_mode)
                for n, axis in enumerate(window.axes)
            ]

        def reduction(index: Index, reducer: Any) -> Any:
            return reducer(padded[window.source(index, offsets)], offsets)

        shape = replaced(data.shape, window.axes, positions)
        return _pooled(shape, reduction, count, pool_type, "pool", dtype)

    return named(pool, name)


def _counted(
    window: Window, n: int, i: PrimExpr, size: PrimExpr, include_pad: bool, ceil_mode: bool
) -> Any:
    """How many elements of window `i` along spatial axis `n` a mean counts; at least 1."""
    before, after, dilation = window.before[n], window.after[n], window.dilation[n]
    if not ceil_mode and (include_pad or dim_of(before) == dim_of(after) == 0):
        return window.size[n]
    low, high = (-before, size + after) if include_pad else (0, size)
    start = i * window.stride[n] - before
    first = maximum(shortened(ceildiv(low - start, dilation)), 0)
    stop = minimum(shortened(ceildiv(high - start, dilation)), window.size[n])
    return maximum(stop - first, 1)


pool1d, pool2d, pool3d = _pool("pool1d", "NCW"), _pool("pool2d", "NCHW"), _pool("pool3d", "NCDHW")


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Tensor:
    """Pooling with windows that cover the data and give an output of the given spatial size."""
    dtype, data = data.dtype, _summable(data, pool_type)
    axes = spatial_axes(layout)
    counts = per_axis(output_size, len(axes))
    sizes = [data.shape[axis] for axis in axes]
    is_even = [dim_of(size % n) == 0 for size, n in zip(sizes, counts, strict=True)]
    # Uneven windows differ in length, so each is run for the longest and masked.
    offsets = [
        reduce_axis((0, size // n if even else ceildiv(size, n) + 1), f"rv{k}")
        for k, (size, n, even) in enumerate(zip(sizes, counts, is_even, strict=True))
    ]

    def bounds(index: Index) -> list[tuple[PrimExpr, PrimExpr]]:
        """The start and length of the window along each axis."""
        found = []
        for axis, size, n, even in zip(axes, sizes, counts, is_even, strict=True):
            start = index[axis] * shortened(size // n) if even else index[axis] * size // n
            length = size // n if even else ceildiv((index[axis] + 1) * size, n) - start
            found.append((start, length))
        return found

    def reduction(index: Index, reducer: Any) -> Any:
        windows = list(zip(offsets, bounds(index), is_even, strict=True))
        value = data[replaced(index, axes, (start + k for k, (start, _), _ in windows))]
        inside = all_of(*(k < length for k, (_, length), even in windows if not even))
        return reducer(if_then_else(inside, value, _neutral(data, pool_type)), offsets)

    def count(index: Index) -> list[PrimExpr]:
        return [length for _, length in bounds(index)]

    shape = replaced(data.shape, axes, counts)
    return _pooled(shape, reduction, count, pool_type, "adaptive_pool", dtype)


def adaptive_pool1d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCW") -> Tensor:
    """`adaptive_pool` over one axis."""
    return adaptive_pool(data, output_size, pool_type, layout)


def adaptive_pool3d(
    data: Tensor, output_size: Any, pool_type: str, layout: str = "NCDHW"
) -> Tensor:
    """`adaptive_pool` over three axes."""
    return adaptive_pool(data, output_size, pool_type, layout)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """Pooling over the whole of each spatial axis."""
    return adaptive_pool(data, 1, pool_type, layout)
