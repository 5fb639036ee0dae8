"""Converters for convolution, pooling and resampling. ONNX puts the channels first."""

from __future__ import annotations

import math
from typing import Any

from rx.export._converter import converts
from rx.export._elementwise import as_float, in_full_precision, only_float
from rx.export._graph import Graph, Value
from rx.export._reduction import accumulated, reduced
from rx.ir import UnsupportedError
from rx.op.nn import spatial_axes

_INTERPOLATIONS = {"nearest_neighbor": "nearest", "bilinear": "linear", "bicubic": "cubic"}


def _each_rank(name: str) -> str:
    return " ".join(f"nn.{name.format(rank)}" for rank in (1, 2, 3))


def _relaid(x: Value, source: str, target: str) -> Value:
    if sorted(source) != sorted(target):
        raise UnsupportedError(f"ONNX has no layout like {max(source, target, key=len)}")
    return x.transpose([source.index(axis) for axis in target])


def _window(attrs: Any) -> dict[str, Any]:
    return {"strides": attrs["strides"], "dilations": attrs["dilation"], "pads": attrs["padding"]}


@converts(f"{_each_rank('conv{}d')} {_each_rank('conv{}d_transpose')}")
def _conv(g: Graph, x: Value, weight: Value, **attrs: Any) -> Value:
    space, extra = spatial_axes(len(attrs["strides"])), attrs.get("output_padding")
    op_type, filters = ("Conv", "OI") if extra is None else ("ConvTranspose", "IO")
    x = accumulated(only_float(_relaid(x, attrs["data_layout"], f"NC{space}")), attrs["result"])
    weight = _relaid(weight, attrs["kernel_layout"], filters + space).cast(x.dtype)
    y = g.op(op_type, x, weight, group=attrs["groups"], output_padding=extra, **_window(attrs))
    return _relaid(y, f"NC{space}", attrs["out_layout"])


def _pool(g: Graph, op_type: str, x: Value, attrs: Any, **more: Any) -> Value:
    size = attrs["pool_size"]
    if any(pad >= length for pad, length in zip(attrs["padding"], size * 2, strict=True)):
        raise UnsupportedError("ONNX Runtime needs the padding to be smaller than the window")
    plain = f"NC{spatial_axes(len(size))}"
    x = only_float(_relaid(x, attrs["layout"], plain))
    y = g.op(
        op_type, x, kernel_shape=size, ceil_mode=int(attrs["ceil_mode"]), **_window(attrs), **more
    )
    return _relaid(y, plain, attrs["out_layout"])


@converts(_each_rank("max_pool{}d"))
def _max_pool(g: Graph, x: Value, **attrs: Any) -> Value:
    if not x.dtype.is_float:
        return _pool(g, "MaxPool", x.cast("float64" if x.dtype == "int32" else ""), attrs)
    # ONNX Runtime passes on neither NaN nor -inf, so these are pooled as the ranks 2 and 0.
    ranks = g.op("Where", g.op("IsNaN", x), 2, (x > -math.inf).cast(x.dtype))
    found, rank = (_pool(g, "MaxPool", value, attrs) for value in (x, ranks))
    return g.op("Where", rank > 1, math.nan, g.op("Where", rank < 1, -math.inf, found))


@converts(_each_rank("avg_pool{}d"))
def _avg_pool(g: Graph, x: Value, **attrs: Any) -> Value:
    return _pool(g, "AveragePool", x, attrs, count_include_pad=int(attrs["count_include_pad"]))


@converts(_each_rank("adaptive_avg_pool{}d"))
def _adaptive_avg_pool(
    g: Graph, x: Value, *, output_size: Any, layout: str, out_layout: str
) -> Value:
    plain = f"NC{spatial_axes(x.ndim - 2)}"
    y = x = in_full_precision(only_float(_relaid(x, layout, plain)))
    for axis, count in enumerate(output_size or (), 2):
        if count == 1:
            y = reduced("ReduceMean", y, [axis])
            continue
        # The windows are gathered along a new axis, with room for the longest.
        length, windows = x.size(axis), g.arange(count).unsqueeze(1)
        starts, stops = windows * length / count, ((windows + 1) * length + (count - 1)) / count
        places = starts + g.arange(length / count + 2)
        trailing = range(2, 1 + x.ndim - axis)
        terms = g.op("Gather", y, g.op("Min", places, length - 1), axis=axis)
        shares = terms / (stops - starts).unsqueeze(*trailing).cast(x.dtype)
        inside = g.op("Where", (places < stops).unsqueeze(*trailing), shares, 0)
        y = reduced("ReduceSum", inside, [axis + 1], keepdims=False)
    return _relaid(y, plain, out_layout)


@converts("image.resize2d image.resize3d")
def _resize(g: Graph, x: Value, size: Value, **attrs: Any) -> Value:
    plain, roi = f"NC{spatial_axes(len(attrs['roi']) // 2)}", attrs["roi"]
    method, mode = attrs["method"], attrs["coordinate_transformation_mode"]
    rounding = attrs["rounding_method"] or ("round" if mode == "align_corners" else "floor")
    if mode == "tf_half_pixel_for_nn":
        raise UnsupportedError(f"ONNX has no mode {mode}")
    if method == "cubic":
        # ONNX Runtime would cancel the transposes around NHWC, and then cannot shrink.
        plain = f"CN{plain[2:]}"
    x = _relaid(x, attrs["layout"], plain)
    if method == "nearest_neighbor" and x.dtype.is_int and x.dtype.bits == 64:
        raise UnsupportedError(f"ONNX Runtime does not have it for {x.dtype}")
    half = len(roi) // 2
    box = g.constant([0, 0, *roi[:half], 1, 1, *roi[half:]], "float32")
    y = g.op(
        "Resize",
        x if method == "nearest_neighbor" else as_float(x),
        box if mode == "tf_crop_and_resize" else None,
        None,
        g.op("Concat", [x.size(0), x.size(1)], size, axis=0),
        mode=_INTERPOLATIONS.get(method, method),
        coordinate_transformation_mode=mode,
        nearest_mode="round_prefer_ceil" if rounding == "round" else rounding,
        cubic_coeff_a=float(attrs["cubic_alpha"]),
        exclude_outside=int(method == "cubic" and bool(attrs["cubic_exclude"])),
        extrapolation_value=float(attrs["extrapolation_value"]),
    )
    return _relaid(y, plain, attrs["layout"])


@converts("image.grid_sample")
def _grid_sample(g: Graph, x: Value, grid: Value, **attrs: Any) -> Value:
    plain = f"NC{spatial_axes(x.ndim - 2)}"
    x = as_float(_relaid(x, attrs["layout"], plain))
    y = g.op(
        "GridSample",
        x,
        grid.cast(x.dtype),
        mode=_INTERPOLATIONS.get(attrs["method"], attrs["method"]),
        padding_mode=attrs["padding_mode"],
        align_corners=int(attrs["align_corners"]),
    )
    return _relaid(y, plain, attrs["layout"])


@converts("image.affine_grid")
def _affine_grid(g: Graph, theta: Value, size: Value, *, align_corners: bool = True) -> Value:
    shape = g.op("Concat", [theta.size(0), 1], size, axis=0)
    return g.op("AffineGrid", theta, shape, align_corners=int(align_corners)).transpose(
        [0, 3, 1, 2]
    )
