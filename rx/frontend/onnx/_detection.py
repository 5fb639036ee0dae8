"""The operators on boxes that object detectors use."""

from __future__ import annotations

from typing import Literal

from rx import op
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._loops import Loop, counted
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._registry import Value, converts
from rx.frontend.onnx._shapes import pieces
from rx.ir import UnsupportedError


@converts("NonMaxSuppression")
def non_max_suppression(
    g: Emitter,
    boxes: Value,
    scores: Value,
    most: Value = None,
    most_overlap: Value = None,
    least_score: Value = None,
    *,
    center_point_box: int = 0,
) -> Value:
    def scalar(value: Value, default: float, dtype: str = "float32") -> Value:
        return g.emit(g.reshape(g.cast(default if value is None else value, dtype), []))

    a, b = g.emit(pieces(g, boxes, [2, 2], 2))
    corners = (a - b / 2, a + b / 2) if center_point_box else (op.minimum(a, b), op.maximum(a, b))
    low, high = g.emit([*corners])
    most, most_overlap = scalar(most, 0, "int64"), scalar(most_overlap, 0)
    places = g.emit(op.arange(g.dims(boxes)[1]))

    def area(low: Value, high: Value) -> Value:
        return op.prod(op.nn.relu(high - low), -1)

    def goes_on(index: Value, is_left: Value) -> Value:
        return op.logical_and(index < most, op.sum(g.cast(is_left, "int64")) > 0)

    def step(index: Value, is_left: Value) -> list[Value]:
        """Choose the best box that is left in each image and class, or -1."""
        best = op.argmax(op.where(is_left, scores, g.like(float("-inf"), scores)), 2, True)
        best_low, best_high = (op.expand_dims(op.gather_nd(x, best, 1), 2) for x in (low, high))
        lows, highs = op.expand_dims(low, 1), op.expand_dims(high, 1)
        shared = area(op.maximum(lows, best_low), op.minimum(highs, best_high))
        overlap = shared / (area(lows, highs) + area(best_low, best_high) - shared)
        is_dropped = op.logical_or(overlap > most_overlap, op.equal(places, best))
        chosen = op.where(op.gather_elements(is_left, best, 2), best, g.tensor(-1))
        return [op.logical_and(is_left, op.logical_not(is_dropped)), op.squeeze(chosen, 2)]

    is_candidate = scores > scalar(least_score, float("-inf"))
    _, by_step = Loop(goes_on, step).run(g, [is_candidate], None)
    chosen = g.emit(op.permute_dims(by_step, [1, 2, 0]))
    found = g.emit(op.permute_dims(op.nonzero(chosen >= 0)))
    box = op.expand_dims(op.gather_nd(chosen, found), 1)
    return op.concat([op.strided_slice(found, [1], [0], [2]), box], 1)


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
    if mode != "avg":
        raise UnsupportedError(f"the mode {mode!r}")
    is_centred = coordinate_transformation_mode == "half_pixel" and g.node.opset >= 16
    regions = g.emit(regions * spatial_scale - (0.5 if is_centred else 0))
    _, channels, height, width = g.dims(x)

    def samples(region: Value, axis: int, bins: int, length: Value) -> list[Value]:
        """Places from -1 to 1 along an axis, and the weight of each in its bin."""
        start, stop = (op.take(region, g.tensor(i), 0) for i in (axis, axis + 2))
        size = (stop - start if is_centred else op.maximum(stop - start, g.like(1, x))) / bins
        each = sampling_ratio or g.sizes(g.cast(op.nn.relu(op.ceil(size)), "int64"))[0]
        count = g.like(g.tensor(each), x)
        steps = op.reshape(g.like(op.arange(bins * each), x), [bins, each])
        places = start + (steps + 0.5) * size / count
        is_near = op.logical_and(places >= -1, places <= length)
        return [op.flatten((2 * places + 1) / length - 1), g.like(is_near, x) / count]

    def pooled(index: Value) -> list[Value]:
        region = op.take(regions, index, 0)
        xs, by_column = samples(region, 0, output_width, g.like(g.tensor(width), x))
        ys, by_row = samples(region, 1, output_height, g.like(g.tensor(height), x))
        shape = [1, *g.dims(ys), *g.dims(xs)]
        grid = op.stack([op.broadcast_to(v, shape) for v in (xs, g.along(ys, 0, 2))], 3)
        image = op.take(x, op.reshape(op.take(images, index, 0), [1]), 0)
        values = op.image.grid_sample(image, grid, padding_mode="border")
        by_bin = op.reshape(values, [channels, *g.dims(by_row), *g.dims(by_column)])
        return [op.sum(by_bin * op.expand_dims(by_row, [2, 3]) * by_column, [2, 4])]

    return counted(g, g.dims(regions)[0], pooled, [])[0]
