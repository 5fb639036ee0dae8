"""Pooling regions of NCHW images. A region is a row of an image's index, x1, y1, x2 and y2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rx import tir
from rx.arith.builders import cast, const, if_then_else, maximum, minimum
from rx.ir import INT64
from rx.te import Tensor, reduce_axis
from rx.tir.intrinsics import abs, ceil, floor
from rx.tir.intrinsics import all as all_of
from rx.topi._precision import widened
from rx.topi._reduction import largest
from rx.topi._shape import Index, tabulate


def most_samples(length: Any, ratio: int) -> Any:
    """How many samples of a bin matter: those in the image, and one on each side of it.

    Without a `ratio`, they are over half a pixel apart.
    """
    return ratio if ratio > 0 else 2 * length + 7


class _Sample(NamedTuple):
    """One of the samples of a bin, along one axis."""

    taps: list[tuple[Any, Any]]  # Two pixels, with their weights.
    is_inside: Any
    is_counted: Any
    of: Any  # How many the bin has.


def _sample(start: Any, size: Any, length: Any, ratio: int, k: Any) -> _Sample:
    dtype = start.dtype
    count = const(ratio, dtype) if ratio > 0 else ceil(size)
    some = if_then_else(count > 1, count, 1)
    step, number, last = size / some, cast(dtype, k), cast(dtype, length) - 1
    if ratio <= 0:
        skipped = floor((-1 - start) / if_then_else(count > 1, step, 1)) - 2
        number += if_then_else(skipped > 0, minimum(skipped, some - 1), 0)
    place = start + (number + 0.5) * step
    is_inside = all_of(count > 0, place >= -1, place <= last + 1)
    place = if_then_else(place > 0, minimum(place, last), 0)
    below = floor(place)
    pixel = cast(INT64, below)
    taps = [(pixel, 1 - (place - below)), (minimum(pixel + 1, length - 1), place - below)]
    return _Sample(taps, is_inside, number < some, some)


def roi_align(
    data: Tensor,
    rois: Tensor,
    bins: Sequence[int],
    scale: float,
    ratio: int,
    aligned: bool,
    mode: str,
) -> Tensor:
    """The mean or maximum of bilinear samples in each bin. Those outside the image are 0."""
    _, channels, *lengths = data.shape
    ks = [reduce_axis((0, most_samples(n, ratio)), f"k{i}") for i, n in enumerate(lengths)]

    def along(region: Any, axis: int, position: Any) -> _Sample:
        start, stop = (widened(rois[region, i - axis]) * scale - aligned / 2 for i in (2, 4))
        size = (stop - start if aligned else maximum(stop - start, 1)) / bins[axis]
        start += cast(size.dtype, position) * size
        return _sample(start, size, lengths[axis], ratio, ks[axis].var)

    def element(index: Index) -> Any:
        region, c, *point = index
        y, x = (along(region, axis, position) for axis, position in enumerate(point))
        image = cast(INT64, widened(rois[region, 0]))
        value: Any = sum(
            widened(data[image, c, i, j]) * (a * b) for i, a in y.taps for j, b in x.taps
        )
        value = if_then_else(all_of(y.is_inside, x.is_inside), value, 0)
        is_counted = all_of(y.is_counted, x.is_counted)
        if mode == "max":
            return largest(value, ks, is_counted)
        return tir.sum(value / (y.of * x.of), ks, is_counted)

    return tabulate((rois.shape[0], channels, *bins), element, "roi_align")


def roi_pool(data: Tensor, rois: Tensor, bins: Sequence[int], scale: float) -> Tensor:
    """The largest pixel of each bin, or 0 if it has none."""
    _, channels, *lengths = data.shape
    ks = [reduce_axis((0, n), f"k{i}") for i, n in enumerate(lengths)]

    def corner(region: Any, column: int) -> Any:
        place = widened(rois[region, column]) * scale
        return if_then_else(place < 0, -floor(abs(place) + 0.5), floor(place + 0.5))

    def span(region: Any, axis: int, position: Any) -> tuple[Any, Any]:
        first, last = (corner(region, column - axis) for column in (2, 4))
        size, at = maximum(last - first + 1, 1) / bins[axis], cast(first.dtype, position)
        return floor(at * size) + first, ceil((at + 1) * size) + first

    def best(index: Index) -> Any:
        region, c, *point = index
        spans = (span(region, axis, position) for axis, position in enumerate(point))
        pairs = zip(spans, (cast(rois.dtype.working, k.var) for k in ks), strict=True)
        is_within = all_of(*(all_of(start <= k, k < stop) for (start, stop), k in pairs))
        pixel = data[cast(INT64, widened(rois[region, 0])), c, ks[0].var, ks[1].var]
        return largest(widened(pixel), ks, is_within)

    def element(index: Index) -> Any:
        region, _, *point = index
        spans = (span(region, axis, position) for axis, position in enumerate(point))
        pairs = zip(spans, (cast(rois.dtype.working, n) for n in lengths), strict=True)
        is_filled = all_of(*(maximum(start, 0) < minimum(stop, n) for (start, stop), n in pairs))
        return if_then_else(is_filled, maxima[index], 0)

    maxima = tabulate((rois.shape[0], channels, *bins), best, "roi_max")
    return tabulate(maxima.shape, element, "roi_pool")
