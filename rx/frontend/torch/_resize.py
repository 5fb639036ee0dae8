"""Resizing and sampling images.

Which pixels are read is part of a result, so places are computed as PyTorch computes them: in the
working dtype, and from the given scale rather than from the sizes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rx import op
from rx._lazy import np
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._precision import computes
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import cast, dims_of, positions, rank_of, with_trailing_axes
from rx.ir import DataType

_SMALL_IMAGE = 128  # The sum of the result's height and width.

Taps = tuple[Any, Any]  # The places that each result along an axis reads, and their weights.


@dataclass(frozen=True)
class _Axis:
    index: int
    length: Any
    count: Any
    scale: float | None
    align_corners: bool

    def step(self, dtype: str) -> Any:
        """The distance in the source between neighbours in the result."""
        if self.align_corners:
            gaps = cast(self.count - 1, dtype)
            return op.where(op.greater(gaps, 0), op.divide(cast(self.length - 1, dtype), gaps), 0)
        if self.scale:
            return cast(1 / self.scale, dtype)
        return op.divide(cast(self.length, dtype), cast(self.count, dtype))

    def numbers(self, dtype: str) -> Any:
        return cast(positions(self.count), dtype)

    def clamped(self, places: Expr) -> Expr:
        return op.minimum(op.maximum(cast(places, "int64"), 0), cast(self.length - 1, "int64"))

    @property
    def follows_sizes(self) -> bool:
        """Whether the step is the ratio of the sizes, which is what `resize2d` takes."""
        return self.align_corners or not self.scale or self.scale % 1 == 0


def _axes(g: Importer, x: Expr, scales: Any, align_corners: bool = False) -> list[_Axis]:
    """`scales` are the last arguments: a list in the `vec` overloads, or one for each axis."""
    rank = rank_of(x) - 2
    scales = (scales[0] or [None] * rank) if g.node.target._overloadname == "vec" else scales
    triples = zip(dims_of(x)[2:], g.dims[2:], scales, strict=True)
    return [_Axis(index, *triple, align_corners) for index, triple in enumerate(triples, 2)]


def _overloads(*names: str) -> str:
    return " ".join(f"{name} {name}.vec" for name in names)


# Nearest


def _rounds_as_exact(axis: _Axis, dtype: DataType) -> bool:
    """Whether the pixels are those of exact arithmetic, which `resize2d` stands for."""
    if not isinstance(axis.length, int) or not isinstance(axis.count, int):
        return axis.follows_sizes and any(axis.count == axis.length * 2**n for n in range(8))
    numbers = np.arange(axis.count)
    step = np.float32(1 / axis.scale if axis.scale else axis.length / axis.count)
    is_exact = np.floor(numbers.astype("float32") * step) == numbers * axis.length // axis.count
    return dtype != "float64" and axis.count < 10**5 and bool(is_exact.all())


def _nearest(offset: float, g: Importer, x: Expr, size: Any, *scales: Any) -> Expr:
    axes = _axes(g, x, scales)
    if len(axes) == 2 and not offset and all(_rounds_as_exact(axis, g.dtype) for axis in axes):
        modes = "nearest_neighbor", "asymmetric", "floor"
        return op.image.resize2d(x, g.dims[2:], None, "NCHW", *modes)

    def places(axis: _Axis, dtype: str) -> Expr:
        return cast(op.multiply(axis.numbers(dtype) + offset, axis.step(dtype)), "float32")

    for axis in axes:
        picked = places(axis, "float64" if g.dtype == "float64" else "float32")
        if len(axes) == 2 and (g.dtype == "float64" or not axis.follows_sizes):
            # Small images have a kernel of their own, which knows only float32, and ignores the
            # scale of an axis that keeps its size or doubles.
            small = places(axis, "float32")
            if not offset:
                length, count = cast(axis.length, "int64"), cast(axis.count, "int64")
                is_simple = op.logical_or(
                    op.equal(count, length), op.equal(count, op.multiply(length, 2))
                )
                small = op.where(is_simple, places(replace(axis, scale=None), "float32"), small)
            is_small = op.less_equal(cast(sum(g.dims[2:]), "int64"), _SMALL_IMAGE)
            picked = op.where(is_small, small, picked)
        x = op.take(x, axis.clamped(picked), axis.index)
    return x


for _rank in (1, 2, 3):
    converts(_overloads(f"upsample_nearest{_rank}d"))(partial(_nearest, 0))
    converts(_overloads(f"_upsample_nearest_exact{_rank}d"))(partial(_nearest, 0.5))


# Interpolation


def _triangle(distance: Any) -> Expr:
    return op.nn.relu(1 - distance)


def _keys(alpha: float, d: Any) -> Expr:
    """The cubic kernel."""
    near, far = ((alpha + 2) * d - (alpha + 3)) * d * d + 1, alpha * (((d - 5) * d + 8) * d - 4)
    return op.where(op.less(d, 1), near, op.where(op.less(d, 2), far, 0))


def _taps(g: Importer, axis: _Axis, dtype: str, radius: int) -> Taps:
    """The `2 * radius` pixels around each place. The border repeats."""
    numbers, step = axis.numbers(dtype), axis.step(dtype)
    place: Any = numbers * step if axis.align_corners else (numbers + 0.5) * step - 0.5
    if radius == 1:  # Here PyTorch copies an axis that keeps its size, whatever the scale.
        is_same = op.equal(cast(axis.length, "int64"), cast(axis.count, "int64"))
        place = op.where(is_same, numbers, op.maximum(place, 0))
    place = g.emit(with_trailing_axes(place, 1))
    pixels: Any = g.emit(op.floor(place) + cast(positions(2 * radius, start=1 - radius), dtype))
    kernel = _triangle if radius == 1 else partial(_keys, -0.75)
    return axis.clamped(pixels), kernel(g.emit(op.abs(pixels - place)))


def _smoothing_taps(g: Importer, axis: _Axis, dtype: str, radius: int) -> Taps:
    """With antialiasing, the kernel widens as the image shrinks, and ends at the border."""
    step: Any = g.emit(axis.step(dtype))
    width: Any = g.emit(op.maximum(step, 1))
    centre: Any = g.emit(with_trailing_axes((axis.numbers(dtype) + 0.5) * step, 1))
    first = g.emit(axis.clamped(centre - width * radius + 0.5))
    last = axis.clamped(centre + width * radius - 0.5)
    most_step = 2 * axis.length // axis.count if axis.align_corners else axis.length // axis.count
    most_step = int(1 / axis.scale) if axis.scale and not axis.align_corners else most_step
    pixels = g.emit(op.add(first, positions(2 * radius * (most_step + 1) + 1)))
    kernel: Callable[[Any], Expr] = _triangle if radius == 1 else partial(_keys, -0.5)
    weights = kernel(g.emit(op.abs((cast(pixels, dtype) - centre + 0.5) / width)))
    is_inside = g.emit(op.less_equal(pixels, last))
    weights = g.emit(op.where(is_inside, weights, 0))
    # The taps past a window's end read the padding, since no weight would cancel an infinity.
    places = op.where(is_inside, pixels, cast(axis.length, "int64"))
    return places, op.divide(weights, op.sum(weights, [1], keepdims=True))


def _resampled(g: Importer, x: Expr, axis: _Axis, taps: Taps) -> Expr:
    places, weights = taps
    weights = with_trailing_axes(weights, rank_of(x) - axis.index - 1)
    return g.emit(op.sum(op.multiply(op.take(x, places, axis.index), weights), [axis.index + 1]))


def _resampled_bytes(g: Importer, x: Expr, axis: _Axis, taps: Taps) -> Expr:
    """PyTorch gives these weights 16 bits, and rounds and saturates after each axis."""
    places, weights = map(g.emit, taps)
    # At the border, taps that read the same pixel add up before they are rounded.
    is_same = g.emit(op.equal(op.expand_dims(places, 1), op.expand_dims(places, 2)))
    sums = op.sum(op.where(is_same, op.expand_dims(weights, 1), 0), [2])
    is_first = op.equal(op.argmax(cast(is_same, "int8"), 2), positions(dims_of(places)[1]))
    merged: Any = g.emit(op.where(is_first, sums, 0))
    units: Any = g.emit(op.power(2, cast(positions(22, start=1), "float64")))
    unit: Any = g.emit(op.max(op.where(op.less(op.max(merged) * units + 0.5, 2**15), units, 1)))
    whole = op.trunc(merged * unit + op.sign(merged) * 0.5)
    total: Any = _resampled(g, cast(x, "float64"), axis, (places, whole))
    return cast(op.clip(op.floor(total / unit + 0.5), 0.0, 255.0), g.dtype)


def _interpolated(
    radius: int, is_smooth: bool, g: Importer, x: Expr, size: Any, align: bool, *scales: Any
) -> Expr:
    axes, is_float = _axes(g, x, scales, align), g.dtype.is_float
    if is_float and len(axes) == 2 and not is_smooth and all(a.follows_sizes for a in axes):
        method = "linear" if radius == 1 else "cubic"
        mode = "align_corners" if align else "half_pixel"
        return op.image.resize2d(x, g.dims[2:], None, "NCHW", method, mode)
    resample, dtype = (_resampled, g.working) if is_float else (_resampled_bytes, "float64")
    for axis in reversed(axes):
        if axis.length != axis.count or (is_float and radius == 2 and not is_smooth):
            taps = (_smoothing_taps if is_smooth else _taps)(g, axis, dtype, radius)
            if is_smooth:
                x = op.nn.pad(x, [(0, int(index == axis.index)) for index in range(rank_of(x))])
            x = resample(g, x, axis, taps)
    return x


_LINEAR = "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"
computes(_overloads(*_LINEAR))(partial(_interpolated, 1, False))
computes(_overloads("upsample_bicubic2d"))(partial(_interpolated, 2, False))
computes(_overloads("_upsample_bilinear2d_aa"))(partial(_interpolated, 1, True))
computes(_overloads("_upsample_bicubic2d_aa"))(partial(_interpolated, 2, True))


@converts("grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    g: Importer, x: Expr, grid: Expr, method: int, padding: int, align_corners: bool
) -> Expr:
    return op.image.grid_sample(
        x,
        grid,
        ("bilinear", "nearest", "bicubic")[method],
        "NCHW" if rank_of(x) == 4 else "NCDHW",
        ("zeros", "border", "reflection")[padding],
        align_corners,
    )
