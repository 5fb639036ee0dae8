"""Converters for resizing and sampling images, and for the regions in them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from rx import te
from rx.arith.nodes import Var as ScalarVar
from rx.core import Call, ShapeExpr, TensorStructInfo, Var
from rx.export._agreement import only_repeats
from rx.export._converter import converts, scalar, widened
from rx.export._elementwise import as_float, in_full_precision
from rx.export._graph import Graph, Value
from rx.export._layers import relaid
from rx.export._reduction import reduced
from rx.ir import UnsupportedError
from rx.op import formulas
from rx.op.nn import spatial_axes
from rx.tir import BufferLoad

_INTERPOLATIONS = {"nearest_neighbor": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_MODES_ALIKE = "half_pixel align_corners asymmetric pytorch_half_pixel".split()
_FAR_OUTSIDE = 64  # A coordinate of a grid from which only the border is read.
Ends = tuple[Value, Value]


@converts("image.resize2d image.resize3d", widens=False)
def _resize(g: Graph, x: Value, size: Value, *, call: Any, **attrs: Any) -> Value:
    layout, plain = attrs["layout"], f"NC{spatial_axes(len(attrs['roi']) // 2)}"
    method, mode = attrs["method"], attrs["coordinate_transformation_mode"]
    if not layout.isupper():
        raise UnsupportedError(f"ONNX has no layout like {layout}")
    if not _suits_one_node(call, x):
        return _by_formula(g, call, x, size)
    if method == "cubic":
        # ONNX Runtime would cancel the transposes around NHWC, and then cannot shrink.
        plain = f"CN{plain[2:]}"
    image = relaid(widened(x), layout, plain)
    y = g.op(
        "Resize",
        image,
        None,
        None,
        g.op("Concat", [image.size(0), image.size(1)], size, axis=0),
        mode=_INTERPOLATIONS.get(method, method),
        coordinate_transformation_mode=mode,
        nearest_mode="floor" if mode == "asymmetric" else None,
        cubic_coeff_a=float(attrs["cubic_alpha"]),
        exclude_outside=int(method == "cubic" and bool(attrs["cubic_exclude"])),
    )
    y = relaid(y, plain, layout)
    if method == "nearest_neighbor":
        return y
    return g.unless(is_not_finite(x), y, partial(_by_formula, g, call, x, size))


def is_not_finite(x: Value) -> Value:
    """Such a pixel shows even where its weight is 0, and ONNX does not say which of those count."""
    x = in_full_precision(x)
    return x.graph.op("IsNaN", reduced("ReduceSum", x - x, None, keepdims=False))


def _suits_one_node(call: Any, x: Value) -> bool:
    """Resize computes places in float32, so where a rounding matters it picks other pixels."""
    if not (x.dtype.working == call.struct_info.dtype.working == "float32"):
        return False
    if call.attrs.method == "nearest_neighbor":
        return only_repeats(call)
    return call.attrs.coordinate_transformation_mode in _MODES_ALIKE


def _by_formula(g: Graph, call: Any, x: Value, size: Value) -> Value:
    """A resize by its tensor expression, which reads along one axis at a time."""
    lengths = [ScalarVar("length", "int64") for _ in range(x.ndim)]
    sizes = [ScalarVar("size", "int64") for _ in call.attrs.roi[::2]]
    values = [*x.sizes, *map(size.at, range(len(sizes)))]
    scope = dict(zip([*lengths, *sizes], values, strict=True))
    operands = Var("x", TensorStructInfo(lengths, x.dtype)), ShapeExpr(sizes)
    results: Any = formulas(Call(call.op, operands, call.attrs)).tensors

    @cache
    def whole(operation: Any) -> Value:
        if isinstance(operation, te.PlaceholderOp):
            return x
        extents = [scalar(g, axis.dom.extent, scope) for axis in operation.axis]
        places = [axis.var for axis in operation.axis]
        grid = {
            place: g.arange(extent).unsqueeze(*range(1, len(places) - axis))
            for axis, (place, extent) in enumerate(zip(places, extents, strict=True))
        }
        load = partial(loaded, places, scope | grid)
        return scalar(g, operation.body[0], scope | grid, load).expand(g.vector(extents))

    def loaded(places: list[Any], inner: Any, load: BufferLoad) -> Value:
        value = whole(load.buffer.op)  # type: ignore[attr-defined]
        for axis, (place, index) in enumerate(zip(places, load.indices, strict=True)):
            if index is not place:
                value = g.op("Gather", value, scalar(g, index, inner).reshape([-1]), axis=axis)
        return value

    return whole(results[0].op)


@converts("image.grid_sample")
def _grid_sample(g: Graph, x: Value, grid: Value, **attrs: Any) -> Value:
    plain, method = f"NC{spatial_axes(x.ndim - 2)}", attrs["method"]
    x, is_border = as_float(relaid(x, attrs["layout"], plain)), attrs["padding_mode"] == "border"

    def anywhere(is_so: Value) -> Value:
        flags = replace(is_so.cast("int32"), dims=grid.dims)
        return reduced("ReduceMax", flags, [-1], keepdims=False).unsqueeze(1) > 0

    if method != "nearest":
        g.require(~is_not_finite(x), "R.image.grid_sample in ONNX needs a finite image")
    places = grid.cast(x.dtype)
    y = g.op(
        "GridSample",
        x,
        g.op("Clip", places, -_FAR_OUTSIDE, _FAR_OUTSIDE) if is_border else places,
        mode=_INTERPOLATIONS.get(method, method),
        padding_mode=attrs["padding_mode"],
        align_corners=int(attrs["align_corners"]),
    )
    # ONNX does not say what lies at a place that is not finite.
    is_nan, is_infinite = g.op("IsNaN", grid), g.op("IsInf", grid)
    if is_border and method == "bicubic":
        y = g.op("Where", anywhere(is_infinite), math.nan, y)
    y = g.op("Where", anywhere(is_nan if is_border else is_nan | is_infinite), 0, y)
    return relaid(y, plain, attrs["layout"])


@converts("image.affine_grid")
def _affine_grid(g: Graph, theta: Value, size: Value, *, align_corners: bool = True) -> Value:
    shape = g.op("Concat", [theta.size(0), 1], size, axis=0)
    points = g.op("AffineGrid", theta, shape, align_corners=int(align_corners))
    return points.transpose([0, 3, 1, 2])


# Regions, as object detectors use them


@converts("vision.all_class_non_max_suppression")
def _suppression(
    g: Graph, boxes: Value, scores: Value, most: Value, *limits: Value, **attrs: Any
) -> Any:
    if attrs["output_format"] != "onnx":
        raise UnsupportedError('ONNX has no layout like that of the format "tensorflow"')
    if any(x.dtype == "float64" for x in (boxes, scores, *limits)):
        raise UnsupportedError("ONNX has no NonMaxSuppression in float64", "cast to float32")
    numbers = most.as_index(), *(limit.cast("float32") for limit in limits)
    inputs = [boxes.cast("float32"), scores.cast("float32"), *(x.reshape([1]) for x in numbers)]
    (rows,) = g.node("NonMaxSuppression", [*inputs], ["int64"])
    return rows, g.op("Shape", rows, end=1)


def _each_region(g: Graph, x: Value, rois: Value, attrs: Any, pool: Callable[..., Value]) -> Value:
    """A loop, since ONNX Runtime lacks the RoiAlign and MaxRoiPool of this opset."""
    x, rois = relaid(x, attrs["layout"], "NCHW"), rois.cast(rois.dtype.working)
    images = x.cast(x.dtype.working)
    g.require(~(is_not_finite(x) | is_not_finite(rois)), "regions in ONNX need finite values")
    numbers = g.op("Gather", rois, g.constant(0, "int64"), axis=1).cast("int64")
    numbers = g.op("Where", numbers < 0, x.size(0), numbers)  # It must not count from the end.
    with g.branch() as body:
        body.inputs = index, goes_on = [g.new_value("int64"), g.new_value("bool")]
        index.dims = goes_on.dims = ()
        box = g.op("Gather", rois, index) * attrs["spatial_scale"]
        image = g.op("Gather", images, g.op("Gather", numbers, index))
        image.dims = x.dims and x.dims[1:]
        results = [goes_on, pool(image, (box.at(2), box.at(4)), (box.at(1), box.at(3)))]
        g.finish(results, [g.fresh_name(g.hint) for _ in results])
    (y,) = g.node("Loop", [rois.size(0), g.constant(True)], [images.dtype], body=body)
    y = y.reshape([rois.size(0), x.size(1), *attrs["pooled_size"]])
    return relaid(y, "NCHW", attrs["layout"])


@converts("vision.roi_align")
def _roi_align(g: Graph, x: Value, rois: Value, **attrs: Any) -> Value:
    aligned, ratio, bins = attrs["aligned"], attrs["sample_ratio"], attrs["pooled_size"]

    def sampled(values: Value, axis: int, ends: Ends, count: int, length: Value) -> Value:
        """The values with one axis as two: of the bins, and of the samples in each."""
        start, stop = (end - aligned / 2 for end in ends)
        size = (stop - start if aligned else g.op("Max", stop - start, 1)) / count
        each = g.constant(ratio, size.dtype) if ratio > 0 else g.op("Ceil", size)
        some, last = g.op("Max", each, 1), length.cast(size.dtype) - 1
        starts = start + g.constant(np.arange(count)[:, None], size.dtype) * size
        places = starts + (g.arange(some.cast("int64")).cast(size.dtype) + 0.5) * (size / some)
        is_inside = (each > 0) & (places >= -1) & (places <= last + 1)
        places = g.op("Clip", places, 0, last)
        below = g.op("Floor", places)
        taps = (below, 1 - (places - below)), (g.op("Min", below + 1, last), places - below)
        low, high = (
            g.op("Gather", values, at.cast("int64"), axis=axis)
            * (weight * is_inside.cast(size.dtype)).cast(values.dtype).unsqueeze(*[2] * (axis == 1))
            for at, weight in taps
        )
        return g.op("Add", low, high)

    def pool(image: Value, ys: Ends, xs: Ends) -> Value:
        rows = sampled(image, 1, ys, bins[0], image.size(1))
        samples = sampled(rows, 3, xs, bins[1], image.size(2))
        return reduced(
            "ReduceMax" if attrs["mode"] == "max" else "ReduceMean", samples, [2, 4], False
        )

    return _each_region(g, x, rois, attrs, pool)


@converts("vision.roi_pool")
def _roi_pool(g: Graph, x: Value, rois: Value, **attrs: Any) -> Value:
    def largest(values: Value, ends: Ends, count: int, length: Value) -> Value:
        """The last axis in bins, and moved to the middle. An empty bin has minus infinity."""
        first, last = (g.op("Floor", g.op("Abs", end) + 0.5) * g.op("Sign", end) for end in ends)
        size = g.op("Max", last - first + 1, 1) / count
        at = g.constant(np.arange(count)[:, None, None], size.dtype)
        pixels = g.arange(length).cast(size.dtype)
        start, stop = g.op("Floor", at * size) + first, g.op("Ceil", (at + 1) * size) + first
        masked = g.op("Where", (start <= pixels) & (pixels < stop), values.unsqueeze(1), -np.inf)
        return reduced("ReduceMax", masked, [3], False)

    def pool(image: Value, ys: Ends, xs: Ends) -> Value:
        rows, columns = attrs["pooled_size"]
        best = largest(largest(image, xs, columns, image.size(2)), ys, rows, image.size(1))
        return g.op("Where", best > -np.inf, best, 0)

    return _each_region(g, x, rois, attrs, pool)
