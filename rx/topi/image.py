"""Sampling images: at another size (as ONNX's Resize), at the points of a grid, or in regions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, TypeAlias

from rx import tir
from rx.arith.builders import cast, const, if_then_else, maximum, minimum
from rx.arith.nodes import PrimExpr, ScalarLike, Select
from rx.ir import INT64, DataType, choice
from rx.te import Tensor, reduce_axis
from rx.tir.intrinsics import abs, ceil, copysign, floor, nearbyint
from rx.tir.intrinsics import all as all_of
from rx.topi._precision import widened
from rx.topi._reduction import largest
from rx.topi._shape import Index, named, replaced, spatial_axes, tabulate

__all__ = ["resize1d", "resize2d", "resize3d"]

_Taps: TypeAlias = list[tuple[PrimExpr, Any]]  # Places on one axis, each with its weight.

_COORDINATE = DataType("float64")
_NUDGE = 1e-5  # Keeps a value that should be whole from being rounded the wrong way.
_ROUNDINGS: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "round": nearbyint,
    "floor": lambda x: floor(x + _NUDGE),
    "ceil": lambda x: ceil(x - _NUDGE),
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
}


def _source_place(i: Any, length: Any, size: Any, mode: str, start: float, stop: float) -> PrimExpr:
    """Where place `i` of `size` lies on an input axis of this length."""
    i, length, size = (cast(_COORDINATE, value) for value in (i, length, size))
    steps, centred = maximum(size - 1, 1), (i + 0.5) * length / size
    places: dict[str, PrimExpr] = {
        "half_pixel": centred - 0.5,
        "align_corners": i * (length - 1) / steps,
        "asymmetric": i * length / size,
        "pytorch_half_pixel": if_then_else(size > 1, centred - 0.5, 0),
        "tf_half_pixel_for_nn": centred,
        "tf_crop_and_resize": (length - 1)
        * if_then_else(size > 1, start + i * (stop - start) / steps, (start + stop) / 2),
    }
    return places[choice(mode, "coordinate_transformation_mode", places)]


def _linear_taps(place: PrimExpr) -> _Taps:
    below = floor(place)
    return [(below, 1 - (place - below)), (below + 1, place - below)]


def _cubic_taps(place: PrimExpr, length: PrimExpr, alpha: float, exclude: bool) -> _Taps:
    """Keys' cubic kernel. With `exclude`, places outside the image have no weight."""

    def near(distance: Any) -> Any:
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1

    def far(distance: Any) -> Any:
        return alpha * (((distance - 5) * distance + 8) * distance - 4)

    below = floor(place)
    t = place - below
    weights = far(t + 1), near(t), near(1 - t), far(2 - t)
    taps = [(below + offset, weight) for offset, weight in enumerate(weights, -1)]
    if not exclude:
        return taps
    taps = [(at, Select(all_of(at >= 0, at < length), weight, 0)) for at, weight in taps]
    total = reduce(operator.add, (weight for _, weight in taps))
    return [(at, weight / total) for at, weight in taps]


def _resize(name: str, default_layout: str) -> Callable[..., Tensor]:
    def resize(
        data: Tensor,
        roi: Sequence[float],
        size: Sequence[ScalarLike],
        layout: str = default_layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.75,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Tensor:
        """The image at another size, by the method "nearest_neighbor", "linear" or "cubic"."""
        choice(method, "method", ("nearest_neighbor", "linear", "cubic"))
        axes, mode = spatial_axes(layout), coordinate_transformation_mode
        lengths, dtype = [data.shape[axis] for axis in axes], DataType(out_dtype) or data.dtype
        exact = data.dtype.working if data.dtype.is_float else _COORDINATE

        def taps(place: PrimExpr, length: PrimExpr) -> _Taps:
            if method == "linear":
                return _linear_taps(place)
            return _cubic_taps(place, length, bicubic_alpha, bool(bicubic_exclude))

        def place_of(n: int, i: PrimExpr) -> PrimExpr:
            return _source_place(i, lengths[n], size[n], mode, roi[n], roi[len(axes) + n])

        def inside(n: int, place: PrimExpr) -> PrimExpr:
            return maximum(minimum(cast(INT64, place), lengths[n] - 1), 0)

        def nearest(index: Index) -> PrimExpr:
            rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
            rounded = _ROUNDINGS[choice(rounding, "rounding_method", _ROUNDINGS)]
            places = (inside(n, rounded(place_of(n, index[axis]))) for n, axis in enumerate(axes))
            return data(*replaced(index, axes, places))

        def along(source: Tensor, n: int, index: Index) -> PrimExpr:
            terms = (
                cast(exact, source[replaced(index, [axes[n]], [inside(n, at)])])
                * cast(exact, weight)
                for at, weight in taps(place_of(n, index[axes[n]]), lengths[n])
            )
            return reduce(operator.add, terms)

        # One axis at a time, so that the taps of the axes add up and do not multiply.
        source, is_nearest = data, method == "nearest_neighbor"
        for n in () if is_nearest else range(len(axes) - 1, 0, -1):
            shape = replaced(source.shape, [axes[n]], [size[n]])
            source = tabulate(shape, partial(along, source, n), "resize_axis")

        def element(index: Index) -> PrimExpr:
            value = nearest(index) if is_nearest else along(source, 0, index)
            if mode == "tf_crop_and_resize":
                limits = ((place_of(n, index[axis]), lengths[n]) for n, axis in enumerate(axes))
                is_inside = all_of(*(all_of(place >= 0, place <= n - 1) for place, n in limits))
                value = Select(is_inside, cast(exact, value), extrapolation_value)
            if value.dtype.is_float and not dtype.is_float:
                value += copysign(_NUDGE, value)
            return cast(dtype, value)

        return tabulate(replaced(data.shape, axes, size), element, "resize")

    return named(resize, name)


resize1d = _resize("resize1d", "NCW")
resize2d = _resize("resize2d", "NCHW")
resize3d = _resize("resize3d", "NCDHW")


def upsampling(
    data: Tensor,
    scale_h: ScalarLike,
    scale_w: ScalarLike,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Sequence[ScalarLike] | None = None,
) -> Tensor:
    """Images enlarged by factors, by the method "nearest_neighbor", "bilinear" or "bicubic"."""
    axes = spatial_axes(layout)
    size = [
        output_shape[axis] if output_shape else _scaled(data.shape[axis], scale)
        for axis, scale in zip(axes, (scale_h, scale_w), strict=True)
    ]
    mode = "align_corners" if align_corners else "asymmetric"
    return resize2d(data, [0.0] * 4, size, layout, method.removeprefix("bi"), mode)


def _scaled(length: PrimExpr, scale: ScalarLike) -> PrimExpr:
    if isinstance(scale, float) and scale.is_integer():
        scale = int(scale)
    return cast(length.dtype, nearbyint(length * scale))


def _grid_taps(
    coordinate: PrimExpr, size: PrimExpr, method: str, padding_mode: str, align_corners: bool
) -> _Taps:
    length = cast(coordinate.dtype, size)
    low, extent = (0.0, length - 1) if align_corners else (-0.5, length)

    def folded(x: PrimExpr) -> PrimExpr:
        if padding_mode == "reflection":
            period = maximum(extent, 1) * 2
            x = low + extent - abs(x - low - floor((x - low) / period) * period - extent)
        return x if padding_mode == "zeros" else maximum(minimum(x, length - 1), 0)

    place = low + (coordinate + 1) / 2 * extent
    if method == "bicubic":
        return [(folded(at), w) for at, w in _cubic_taps(place, length, -0.75, exclude=False)]
    return _linear_taps(folded(place)) if method == "bilinear" else [(nearbyint(folded(place)), 1)]


def sample_grid(
    data: Tensor, grid: Tensor, method: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """Data with the axes batch, channel and space, at a grid of x, y and z from -1 to 1."""
    batch, channels, *lengths = data.shape

    def term(n: PrimExpr, c: PrimExpr, corner: Sequence[tuple[PrimExpr, Any]]) -> PrimExpr:
        places, weights = zip(*corner, strict=True)
        limits = zip(places, lengths, strict=True)
        is_inside = all_of(*(all_of(at >= 0, at < size) for at, size in limits))
        pixel = widened(data(n, c, *(cast(INT64, at) for at in places)))
        return if_then_else(is_inside, pixel * reduce(operator.mul, weights), 0)

    def element(index: Index) -> PrimExpr:
        n, c, *point = index
        by_axis = [
            _grid_taps(widened(grid(n, *point, k)), size, method, padding_mode, align_corners)
            for k, size in zip(reversed(range(len(lengths))), lengths, strict=True)
        ]
        return cast(data.dtype, reduce(operator.add, (term(n, c, x) for x in product(*by_axis))))

    return tabulate((batch, channels, *grid.shape[1:-1]), element, "grid_sample")


def affine_grid(data: Tensor, size: Sequence[ScalarLike], align_corners: bool = True) -> Tensor:
    """Where each 2 by 3 matrix takes the points of an image of `size`, as `(n, 2, h, w)`."""

    def element(index: Index) -> PrimExpr:
        n, row, *point = index
        along_x, along_y, offset = (widened(data[n, row, k]) for k in range(3))
        y, x = (
            cast(offset.dtype, i * 2 + 1 - count)
            / cast(offset.dtype, maximum(count - int(align_corners), 1))
            for i, count in zip(point, size, strict=True)
        )
        return cast(data.dtype, along_x * x + along_y * y + offset)

    return tabulate((data.shape[0], 2, *size), element, "affine_grid")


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
    """The mean or maximum of bilinear samples in each bin. Those outside the image are 0.

    The images are NCHW, and a region is a row of an image's index, x1, y1, x2 and y2.
    """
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
