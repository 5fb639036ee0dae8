"""Resampling images, and the regions in them that object detectors use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Literal

from rx import op
from rx.arith import Dim
from rx.frontend._tensors import cubic_weights, linear_weights, resampled
from rx.frontend.onnx._elementwise import saturated
from rx.frontend.onnx._emitter import Emitter, Flag, Value, converts, in_working
from rx.frontend.onnx._movement import pieces
from rx.ir import UnsupportedError

_TIE = 1e-6  # ONNX Runtime takes a place this near the middle of two pixels to be on it.
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: op.where(x - op.floor(x) - 0.5 > _TIE, op.ceil(x), op.floor(x)),
    "round_prefer_ceil": lambda x: op.where(x - op.floor(x) - 0.5 < -_TIE, op.floor(x), op.ceil(x)),
    "floor": op.floor,
    "ceil": op.ceil,
}
_OldMode = Literal["nearest", "linear", "bilinear"]
_PLAIN_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_LARGEST_DENOMINATOR = 1024  # A scale such as 0.6 is inexact, and only float32 gives its size.
_NUDGE = 1e-5  # Keeps a pixel that should be whole from being truncated to one less.


@dataclass
class _Axis:
    """One axis to resize. `is_exact` says that `size` is its length times `scale`, unrounded."""

    index: int
    size: Dim
    scale: Value  # A float64 tensor.
    is_exact: bool
    crop: tuple[Value, Value] = (0.0, 1.0)


@dataclass
class _Method:
    mode: str
    coordinates: str
    rounding: str  # Or, if empty, as before opset 11: up where the axis shrinks, and else down.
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
    antialias: Flag = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> Value:
    indices = [g.axis(x, axis) for axis in axes or range(g.rank(x))]
    if sizes is None or g.dims(sizes) == [0]:
        plan = _by_scales(g, x, indices, scales)
    else:
        plan = _by_sizes(g, x, indices, g.sizes(sizes), keep_aspect_ratio_policy)
    if coordinate_transformation_mode == "tf_crop_and_resize":
        g.require_equal(g.dims(roi), [2 * len(plan)], "the shape of `roi`")
        for i, axis in enumerate(plan):
            axis.crop = _element(g, roi, i), _element(g, roi, i + len(plan))
    options = cubic_coeff_a, bool(antialias), bool(exclude_outside), extrapolation_value
    return _resized(
        g, x, plan, _Method(mode, coordinate_transformation_mode, nearest_mode, *options)
    )


@converts("Upsample")
@converts("Resize", before=11)
def upsample(g: Emitter, x: Value, scales: Value, *, mode: _OldMode = "nearest") -> Value:
    plan = _by_scales(g, x, range(g.rank(x)), g.cast(scales, "float32"))
    return _resized(
        g, x, plan, _Method(mode.removeprefix("bi"), "asymmetric", "", 0.0, False, False, 0.0)
    )


@converts("Upsample", before=7)
def upsample_1(
    g: Emitter, x: Value, *, height_scale: float, width_scale: float, mode: _OldMode = "nearest"
) -> Value:
    return upsample(g, x, [1, 1, height_scale, width_scale], mode=mode)


def _real(g: Emitter, dim: Dim) -> Value:
    return g.cast(g.tensor(dim), "float64")


def _element(g: Emitter, vector: Value, index: int) -> Value:
    return g.cast(op.take(vector, g.tensor(index), 0), "float64")


def _by_scales(g: Emitter, x: Value, indices: Sequence[int], scales: Value) -> list[_Axis]:
    g.require_equal(g.dims(scales), [len(indices)], "the shape of the scales")
    plan, known = [], g.numbers(scales)
    g.require_each(scales > 0, f"the scales of `{g.node.name}` must be positive")
    for i, index in enumerate(indices):
        length, scale = g.dims(x)[index], _element(g, scales, i)
        if known and (ratio := Fraction(known[i])).denominator <= _LARGEST_DENOMINATOR:
            size = length * ratio.numerator // ratio.denominator
            is_exact = size * ratio.denominator == length * ratio.numerator
        else:
            extent = g.cast(_real(g, length) * scale, "float32")
            (size,), is_exact = g.sizes(g.cast(extent, "int64")), False
        plan.append(_Axis(index, size, scale, is_exact))
    return plan


def _by_sizes(
    g: Emitter, x: Value, indices: Sequence[int], sizes: list[Dim], policy: str
) -> list[_Axis]:
    lengths = [_real(g, g.dims(x)[index]) for index in indices]
    ratios = [_real(g, size) / n for size, n in zip(sizes, lengths, strict=True)]
    if policy == "stretch":
        return [_Axis(*row, True) for row in zip(indices, sizes, ratios, strict=True)]
    scale = (op.min if policy == "not_larger" else op.max)(op.stack(ratios))
    return [
        _Axis(index, g.sizes(g.cast(scale * n + 0.5, "int64"))[0], scale, False)
        for index, n in zip(indices, lengths, strict=True)
    ]


def _resized(g: Emitter, x: Value, plan: list[_Axis], method: _Method) -> Value:
    dims, dtype = g.dims(x), g.dtype(x)
    is_plain = method.coordinates in _PLAIN_COORDINATES
    plan = [a for a in plan if not (is_plain and a.is_exact and a.size == dims[a.index])]
    if is_plain and len(dims) in (4, 5) and all(_has_operator(g, x, a, method) for a in plan):
        for axis in plan:
            dims[axis.index] = axis.size
        return (op.image.resize2d if len(dims) == 4 else op.image.resize3d)(
            x,
            dims[2:],
            method="nearest_neighbor" if method.mode == "nearest" else method.mode,
            coordinate_transformation_mode=method.coordinates,
            rounding_method=method.rounding or "floor",
            cubic_alpha=method.alpha,
            cubic_exclude=int(method.exclude_outside),
        )
    if method.mode != "nearest":
        x = g.widened(x) if dtype.is_float else g.cast(x, "float64")
    for axis in plan:
        x = g.emit(_resized_axis(g, x, axis, method))
    if dtype.is_float or method.mode == "nearest":
        return g.cast(x, dtype)
    is_truncated = method.mode == "linear" and not method.antialias  # As ONNX Runtime has it.
    return saturated(g, x + op.sign(x) * _NUDGE if is_truncated else op.round(x), dtype)


def _has_operator(g: Emitter, x: Value, axis: _Axis, method: _Method) -> bool:
    """Whether `R.image.resize2d` and its kin give the same along an axis."""
    if not axis.is_exact or axis.index < 2 or method.antialias:
        return False
    if method.mode != "nearest":
        return g.dtype(x).is_float or method.mode == "linear"
    # They find each pixel exactly, and float32 does so only at these scales.
    length, scale = g.dims(x)[axis.index], g.constants(axis.scale)
    factors = [int(scale[0])] if scale and scale[0] % 1 == 0 else range(2, 17)
    is_multiple = any(axis.size == length * k for k in factors)
    is_halved = any(length == axis.size * 2**k for k in range(1, 9))
    return is_multiple or is_halved or method.coordinates == "align_corners"


def _sources(g: Emitter, length: Value, axis: _Axis, coordinates: str) -> Value:
    """Where each new place lies on the old axis, in the dtype of `length`."""
    size, scale, start, stop = (
        g.like(value, length) for value in (g.tensor(axis.size), axis.scale, *axis.crop)
    )
    i = op.arange(axis.size, dtype=g.dtype(length))
    gaps, centre = op.maximum(size - 1, g.like(1, size)), (i + 0.5) / scale
    match coordinates:
        case "asymmetric":
            return i / scale
        case "align_corners":
            return i * (length - 1) / gaps
        case "half_pixel":
            return centre - 0.5
        case "half_pixel_symmetric":
            return length / 2 * (1 - size / (scale * length)) + centre - 0.5
        case "pytorch_half_pixel":
            return op.where(size > 1, centre - 0.5, g.like(0, size))
        case "tf_half_pixel_for_nn":
            return centre
        case "tf_crop_and_resize":
            spread = start * (length - 1) + i * (stop - start) * (length - 1) / gaps
            return op.where(size > 1, spread, (start + stop) / 2 * (length - 1))
    raise UnsupportedError(f"the coordinate transformation {coordinates!r}")


def _resized_axis(g: Emitter, x: Value, axis: _Axis, method: _Method) -> Value:
    index, rank, length = axis.index, g.rank(x), _real(g, g.dims(x)[axis.index])
    if method.mode == "nearest":
        # Rounding decides which pixel is picked on a border, and runtimes round in float32.
        length = g.cast(length, "float32")
    sources = g.emit(_sources(g, length, axis, method.coordinates))
    if method.mode == "nearest":
        if method.rounding:
            picks = _ROUNDINGS[method.rounding](sources)
        else:
            picks = op.where(axis.scale < 1, op.ceil(sources), op.floor(sources))
        result: Value = op.take(x, g.cast(picks, "int64"), index, "clip")
    else:
        one, is_linear = g.like(1, length), method.mode == "linear"
        # Antialiasing widens the kernel by as much as the axis shrinks.
        width = op.maximum(1 / axis.scale, one) if method.antialias else one
        (reach,) = g.sizes(g.cast(op.ceil(width * (1 if is_linear else 2)), "int64"))
        centres = g.along(sources, 0, 2)
        taps = op.floor(centres) + op.arange(1 - reach, reach + 1, dtype="float64")
        kernel = linear_weights if is_linear else partial(cubic_weights, method.alpha)
        weights = kernel(op.abs(taps - centres) / width)
        if method.exclude_outside:
            weights = weights * g.like(op.logical_and(taps >= 0, taps < length), weights)
        weights = g.like(weights / op.sum(weights, 1, True), x)
        result = resampled(x, index, g.cast(taps, "int64"), weights, "clip")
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
    align_corners: Flag = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    if g.rank(x) not in (4, 5):
        raise UnsupportedError(f"{g.rank(x) - 2} spatial axes")
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    layout = "NCHW" if g.rank(x) == 4 else "NCDHW"
    return op.image.grid_sample(x, grid, method, layout, padding_mode, bool(align_corners))


# Regions


@converts("NonMaxSuppression")
def non_max_suppression(
    g: Emitter,
    boxes: Value,
    scores: Value,
    most: Value = None,
    most_overlap: Value = None,
    least_score: Value = None,
    *,
    center_point_box: Flag = 0,
) -> Value:
    def number(value: Value, default: float, dtype: str = "float32") -> Value:
        return g.cast(default if value is None else value, dtype)

    if center_point_box:
        centres, sizes = g.emit(pieces(g, boxes, [2, 2], 2))
        boxes = op.concat([centres - sizes / 2, centres + sizes / 2], 2)
    limits = number(most, 0, "int64"), number(most_overlap, 0), number(least_score, float("-inf"))
    return op.vision.all_class_non_max_suppression(boxes, scores, *limits)[0]


@converts("RoiAlign")
@in_working
def roi_align(
    g: Emitter,
    x: Value,
    regions: Value,
    images: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    if mode != "avg":  # ONNX's "max" is of the weighted pixels around a sample, and not of samples.
        raise UnsupportedError(f"the mode {mode!r}")
    is_centred = coordinate_transformation_mode == "half_pixel" and g.node.opset >= 16
    rois = op.concat([op.expand_dims(g.like(images, regions), 1), regions], 1)
    bins = output_height, output_width
    return op.vision.roi_align(x, rois, bins, spatial_scale, sampling_ratio, is_centred)


@converts("MaxRoiPool")
def max_roi_pool(
    g: Emitter, x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    return op.vision.roi_pool(x, rois, pooled_shape, spatial_scale)
