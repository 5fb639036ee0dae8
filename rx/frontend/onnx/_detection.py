"""The operators on boxes that object detectors use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from rx import op
from rx.frontend.onnx._emitter import Emitter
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
