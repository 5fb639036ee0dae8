"""Converters for the operators of object detectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rx.export._converter import converts
from rx.export._graph import Graph, Value
from rx.export._reduction import reduced
from rx.export._resampling import is_not_finite
from rx.export._windows import relaid
from rx.ir import UnsupportedError

Ends = tuple[Value, Value]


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
