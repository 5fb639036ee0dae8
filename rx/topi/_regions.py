"""Pooling regions of NCHW images. A region is a row of an image's index, x1, y1, x2 and y2."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx import tir
from rx.arith.builders import cast, const, if_then_else, maximum, minimum
from rx.ir import INT64
from rx.te import Tensor, reduce_axis
from rx.tir.intrinsics import abs, ceil, floor
from rx.tir.intrinsics import all as all_of
from rx.topi._precision import widened
from rx.topi._reduction import largest
from rx.topi._shape import Index, tabulate

Span = Callable[[Any], tuple[Any, Any]]  # A region's start and size.


def most_samples(length: Any, ratio: int) -> Any:
    """How many samples of a bin matter: those in the image, and one on each side of it.

    Without a `ratio`, they are over half a pixel apart.
    """
    return ratio if ratio > 0 else 2 * length + 7


class _Samples:
    """Where each region's bins are sampled, along one axis."""

    def __init__(self, span: Span, shape: tuple[Any, int], length: Any, ratio: int) -> None:
        def size(region: Any) -> Any:
            return span(region)[1] / shape[1]

        def count(index: Index) -> Any:
            each = size(index[0])
            return const(ratio, each.dtype) if ratio > 0 else ceil(each)

        def start(region: Any, position: Any) -> Any:
            return span(region)[0] + cast(self.counts.dtype, position) * size(region)

        def number(index: Index) -> Any:
            region, position, k = index
            if ratio > 0:
                return cast(self.counts.dtype, k)
            some = self.some(region)
            step = if_then_else(some > 1, size(region) / some, 1)
            skipped = floor((-1 - start(region, position)) / step) - 2
            return cast(some.dtype, k) + if_then_else(skipped > 0, minimum(skipped, some - 1), 0)

        def place(index: Index) -> Any:
            step = size(index[0]) / self.some(index[0])
            return start(*index[:2]) + (self.numbers[index] + 0.5) * step

        self.length, self.k = length, reduce_axis((0, most_samples(length, ratio)), "k")
        self.counts = tabulate(shape[:1], count, "count")
        self.numbers = tabulate((*shape, self.k.dom.extent), number, "number")
        self.places = tabulate(self.numbers.shape, place, "place")

    def some(self, region: Any) -> Any:
        """The samples in a bin. One without any has one, which counts as outside."""
        return if_then_else(self.counts[region] > 1, self.counts[region], 1)

    def at(self, region: Any, position: Any) -> tuple[list[tuple[Any, Any]], Any, Any]:
        """For sample `k`: two pixels with their weights, whether it is inside, and if it counts."""
        index = region, position, self.k.var
        place, last = self.places[index], cast(self.places.dtype, self.length - 1)
        is_inside = all_of(self.counts[region] > 0, place >= -1, place <= last + 1)
        place = if_then_else(place > 0, minimum(place, last), 0)
        pixel, share = cast(INT64, floor(place)), place - floor(place)
        taps = [(pixel, 1 - share), (minimum(pixel + 1, self.length - 1), share)]
        return taps, is_inside, self.numbers[index] < self.some(region)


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

    def along(axis: int) -> _Samples:
        def span(region: Any) -> tuple[Any, Any]:
            start, stop = (widened(rois[region, i - axis]) * scale - aligned / 2 for i in (2, 4))
            return start, stop - start if aligned else maximum(stop - start, 1)

        return _Samples(span, (rois.shape[0], bins[axis]), lengths[axis], ratio)

    rows, columns = along(0), along(1)

    def element(index: Index) -> Any:
        region, c, *point = index
        (ys, xs), inside, counted = zip(
            rows.at(region, point[0]), columns.at(region, point[1]), strict=True
        )
        image = cast(INT64, widened(rois[region, 0]))
        value: Any = sum(widened(data[image, c, i, j]) * (a * b) for i, a in ys for j, b in xs)
        value, ks = if_then_else(all_of(*inside), value, 0), [rows.k, columns.k]
        if mode == "max":
            return largest(value, ks, all_of(*counted))
        return tir.sum(value / (rows.some(region) * columns.some(region)), ks, all_of(*counted))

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
