"""Resampling images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from rx import op
from rx.arith import Dim
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Value, converts
from rx.ir import UnsupportedError

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: op.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: op.floor(x + 0.5),
    "floor": op.floor,
    "ceil": op.ceil,
}
_PLAIN_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_LARGEST_DENOMINATOR = 1024  # A scale such as 0.6 is inexact, and only float32 gives its size.


@dataclass
class _Axis:
    """One axis to resize. `extent` is its new length before rounding, as a float64 tensor."""

    index: int
    size: Dim
    extent: Value
    is_exact: bool
    crop: tuple[Value, Value] = (0.0, 1.0)


@dataclass
class _Method:
    mode: str
    coordinates: str
    rounding: str
    alpha: float
    antialias: bool
    exclude_outside: bool
    extrapolation: float


@converts("Resize")
def resize(
    g: Emitter,
    x: Value,
    roi: Value = None,
    scales: Value = None,
    sizes: Value = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if g.node.opset < 11:
        return upsample(g, x, roi, mode=mode)
    indices = [g.axis(x, axis) for axis in axes or range(g.rank(x))]
    if sizes is None or g.dims(sizes) == [0]:
        plan = _by_scales(g, x, indices, scales)
    else:
        plan = _by_sizes(g, x, indices, g.sizes(sizes), keep_aspect_ratio_policy)
    if coordinate_transformation_mode == "tf_crop_and_resize":
        for i, axis in enumerate(plan):
            axis.crop = _element(g, roi, i), _element(g, roi, i + len(plan))
    options = cubic_coeff_a, bool(antialias), bool(exclude_outside), extrapolation_value
    return _resized(
        g, x, plan, _Method(mode, coordinate_transformation_mode, nearest_mode, *options)
    )


@converts("Upsample")
def upsample(g: Emitter, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    plan = _by_scales(g, x, range(g.rank(x)), g.cast(scales, "float32"))
    return _resized(g, x, plan, _Method(mode, "asymmetric", "floor", 0.0, False, False, 0.0))


def _real(g: Emitter, dim: Dim) -> Value:
    return g.cast(g.tensor(dim), "float64")


def _element(g: Emitter, vector: Value, index: int) -> Value:
    return g.cast(op.take(vector, g.tensor(index), 0), "float64")


def _by_scales(g: Emitter, x: Value, indices: Sequence[int], scales: Value) -> list[_Axis]:
    plan, known = [], g.numbers(scales)
    for i, index in enumerate(indices):
        length = g.dims(x)[index]
        extent = _real(g, length) * _element(g, scales, i)
        if known and (ratio := Fraction(known[i])).denominator <= _LARGEST_DENOMINATOR:
            size = length * ratio.numerator // ratio.denominator
            is_exact = size * ratio.denominator == length * ratio.numerator
        else:
            (size,), is_exact = g.sizes(g.cast(g.cast(extent, "float32"), "int64")), False
        plan.append(_Axis(index, size, extent, is_exact))
    return plan


def _by_sizes(
    g: Emitter, x: Value, indices: Sequence[int], sizes: list[Dim], policy: str
) -> list[_Axis]:
    if policy == "stretch":
        return [
            _Axis(i, size, _real(g, size), True) for i, size in zip(indices, sizes, strict=True)
        ]
    lengths = [_real(g, g.dims(x)[index]) for index in indices]
    ratios = op.stack([_real(g, size) / n for size, n in zip(sizes, lengths, strict=True)])
    scale = op.min(ratios) if policy == "not_larger" else op.max(ratios)
    return [
        _Axis(index, g.sizes(g.cast(scale * n + 0.5, "int64"))[0], scale * n, False)
        for index, n in zip(indices, lengths, strict=True)
    ]


def _resized(g: Emitter, x: Value, plan: list[_Axis], method: _Method) -> Value:
    dims, dtype = g.dims(x), g.dtype(x)
    is_plain = method.coordinates in _PLAIN_COORDINATES
    plan = [a for a in plan if not (is_plain and a.is_exact and a.size == dims[a.index])]
    is_spatial = len(dims) in (4, 5) and all(a.is_exact and a.index >= 2 for a in plan)
    if is_plain and is_spatial and not method.antialias:
        for axis in plan:
            dims[axis.index] = axis.size
        return (op.image.resize2d if len(dims) == 4 else op.image.resize3d)(
            x,
            dims[2:],
            method="nearest_neighbor" if method.mode == "nearest" else method.mode,
            coordinate_transformation_mode=method.coordinates,
            rounding_method=method.rounding,
            cubic_alpha=method.alpha,
            cubic_exclude=int(method.exclude_outside),
        )
    x = x if dtype.is_float or method.mode == "nearest" else g.cast(x, "float64")
    for axis in plan:
        x = g.emit(_resampled(g, x, axis, method))
    return g.cast(x, dtype)


def _sources(g: Emitter, length: Value, axis: _Axis, coordinates: str) -> Value:
    """Where each new place lies on the old axis."""
    i, extent, (start, stop) = op.arange(axis.size, dtype="float64"), axis.extent, axis.crop
    if coordinates == "asymmetric":
        return i * length / extent
    if coordinates == "align_corners":
        gaps = _real(g, axis.size) - 1
        return i * (length - 1) / op.maximum(gaps, g.like(1, gaps))
    if coordinates == "tf_crop_and_resize":
        spread = i * (length - 1) * (stop - start) / (extent - 1) + (length - 1) * start
        return op.where(extent > 1, spread, (length - 1) * (start + stop) / 2)
    centred = (i + 0.5) * length / extent - 0.5
    if coordinates == "pytorch_half_pixel":
        return op.where(extent > 1, centred, g.like(0, centred))
    if coordinates == "half_pixel_symmetric":
        return centred + length / 2 * (1 - _real(g, axis.size) / extent)
    if coordinates != "half_pixel":
        raise UnsupportedError(f"the coordinate transformation {coordinates!r}")
    return centred


def _weights(g: Emitter, distance: Value, method: _Method) -> Value:
    zero, a = g.like(0, distance), method.alpha
    if method.mode == "linear":
        return op.maximum(1 - distance, zero)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return op.where(distance < 1, near, op.where(distance < 2, far, zero))


def _resampled(g: Emitter, x: Value, axis: _Axis, method: _Method) -> Value:
    index, rank, length = axis.index, g.rank(x), _real(g, g.dims(x)[axis.index])
    sources = g.emit(_sources(g, length, axis, method.coordinates))
    if method.mode == "nearest":
        result = op.take(x, g.cast(_ROUNDINGS[method.rounding](sources), "int64"), index, "clip")
    else:
        one = g.like(1, length)
        # Antialiasing widens the kernel by as much as the axis shrinks.
        width = op.maximum(length / axis.extent, one) if method.antialias else one
        (reach,) = g.sizes(g.cast(op.ceil(width * (1 if method.mode == "linear" else 2)), "int64"))
        centres = g.along(sources, 0, 2)
        taps = op.floor(centres) + op.arange(1 - reach, reach + 1, dtype="float64")
        weights = _weights(g, op.abs(taps - centres) / width, method)
        if method.exclude_outside:
            weights = weights * g.like(op.logical_and(taps >= 0, taps < length), weights)
        weights = g.like(weights / op.sum(weights, 1, True), x)
        taken = op.take(x, g.cast(taps, "int64"), index, "clip")
        result = op.sum(taken * g.along(weights, index + 1, rank + 1), index + 1)
    if method.coordinates != "tf_crop_and_resize":
        return result
    is_inside = g.along(op.logical_and(sources >= 0, sources <= length - 1), index, rank)
    return op.where(is_inside, result, g.like(method.extrapolation, x))


@converts("GridSample")
def grid_sample(
    g: Emitter,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    if g.rank(x) not in (4, 5):
        raise UnsupportedError(f"{g.rank(x) - 2} spatial axes")
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    layout = "NCHW" if g.rank(x) == 4 else "NCDHW"
    return op.image.grid_sample(x, grid, method, layout, padding_mode, bool(align_corners))
