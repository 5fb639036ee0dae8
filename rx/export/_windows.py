"""Converters for convolution and pooling. ONNX puts the channels first."""

from __future__ import annotations

import math
from functools import reduce
from operator import and_
from typing import Any

from rx.export._converter import converts, widened
from rx.export._elementwise import in_full_precision, only_float
from rx.export._graph import Graph, Value
from rx.export._products import fits_integer_product, integer_product
from rx.export._reduction import accumulated, reduced
from rx.ir import UnsupportedError
from rx.op.nn import spatial_axes


def _each_rank(name: str) -> str:
    return " ".join(f"nn.{name.format(rank)}" for rank in (1, 2, 3))


def relaid(x: Value, source: str, target: str) -> Value:
    if sorted(source) != sorted(target):
        raise UnsupportedError(f"ONNX has no layout like {max(source, target, key=len)}")
    return x.transpose([source.index(axis) for axis in target])


def _window(attrs: Any) -> dict[str, Any]:
    return {"strides": attrs["strides"], "dilations": attrs["dilation"], "pads": attrs["padding"]}


@converts(f"{_each_rank('conv{}d')} {_each_rank('conv{}d_transpose')}", widens=False)
def _conv(g: Graph, x: Value, weight: Value, *, result: Any, **attrs: Any) -> Value:
    space, extra = spatial_axes(len(attrs["strides"])), attrs.get("output_padding")
    op_type, filters = ("Conv", "OI") if extra is None else ("ConvTranspose", "IO")
    x = relaid(x, attrs["data_layout"], f"NC{space}")
    weight = relaid(weight, attrs["kernel_layout"], filters + space)
    windows = (weight.size(axis) for axis in range(2, weight.ndim))
    is_filled = reduce(and_, (size >= 1 for size in windows))
    weight = g.guarded(weight, is_filled, "ONNX Runtime would never end on an empty window")
    options = {"group": attrs["groups"], "output_padding": extra, **_window(attrs)}
    if extra is None and fits_integer_product(x, weight, result.dtype):
        y = integer_product("ConvInteger", x, weight, weight.size(1), **options)
    else:
        x = only_float(accumulated(widened(x), result))
        y = g.op(op_type, x, weight.cast(x.dtype), **options)
    return relaid(y, f"NC{space}", attrs["out_layout"])


def _pool(g: Graph, op_type: str, x: Value, attrs: Any, **more: Any) -> Value:
    size = attrs["pool_size"]
    if any(pad >= length for pad, length in zip(attrs["padding"], size * 2, strict=True)):
        raise UnsupportedError("ONNX Runtime needs the padding to be smaller than the window")
    plain = f"NC{spatial_axes(len(size))}"
    x = only_float(relaid(x, attrs["layout"], plain))
    y = g.op(
        op_type, x, kernel_shape=size, ceil_mode=int(attrs["ceil_mode"]), **_window(attrs), **more
    )
    return relaid(y, plain, attrs["out_layout"])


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
    y = x = in_full_precision(only_float(relaid(x, layout, plain)))
    for axis, count in enumerate(output_size or (), 2):
        g.require(x.size(axis) >= 1, "ONNX Runtime has no mean of an empty window")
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
    return relaid(y, plain, out_layout)
