"""Converters for the operators under `R.nn`, and for quantisation."""

from __future__ import annotations

import math
from functools import partial, reduce
from operator import and_
from typing import Any

from rx.export._converter import applied, converts, filled, widened
from rx.export._elementwise import along, in_full_precision, only_float
from rx.export._graph import Graph, Value
from rx.export._reduction import accumulated, fits_integer_product, folded, integer_product, reduced
from rx.ir import UnsupportedError
from rx.op import dequantized, quantized
from rx.op.nn import spatial_axes

converts("nn.relu")(lambda g, x: g.op("Relu", x) if x.dtype.is_float else g.op("Max", x, 0))
converts("nn.gelu")(lambda g, x: g.op("Gelu", x))
converts("nn.gelu_tanh")(lambda g, x: g.op("Gelu", x, approximate="tanh"))
converts("nn.softmax")(lambda g, x, *, axis: g.op("Softmax", x, axis=axis))
converts("nn.dropout")(lambda g, x: (x, filled(g, x.shape, 1, x.dtype)))


@converts("nn.prelu")
def _prelu(g: Graph, x: Value, alpha: Value, *, axis: int) -> Value:
    alpha = along(alpha, axis, x)
    return g.op("Where", x > 0, x, x * alpha) if x.dtype == "float64" else g.op("PRelu", x, alpha)


def _suit_one_node(x: Value, *parameters: Value) -> bool:
    """In float64, these nodes would round their attributes or miss a NaN."""
    return x.dtype != "float64" and all(parameter.dtype == x.dtype for parameter in parameters)


@converts("nn.leakyrelu")
def _leakyrelu(g: Graph, x: Value, *, alpha: float) -> Value | None:
    return g.op("LeakyRelu", x, alpha=float(alpha)) if _suit_one_node(x) else None


@converts("nn.softplus")
def _softplus(g: Graph, x: Value, *, beta: float, threshold: float) -> Value | None:
    if not _suit_one_node(x):
        return None
    y = in_full_precision(x) * beta
    return g.op("Where", y > threshold, x, (g.op("Softplus", y) / beta).cast(x.dtype))


@converts("nn.log_softmax")
def _log_softmax(g: Graph, x: Value, *, axis: int) -> Value | None:
    return g.op("LogSoftmax", x, axis=axis) if _suit_one_node(x) else None


@converts("nn.layer_norm")
def _layer_norm(g: Graph, x: Value, gamma: Value, beta: Value, **attrs: Any) -> Value | None:
    axes, epsilon = [axis % x.ndim for axis in attrs["axes"]], attrs["epsilon"]
    is_plain = attrs["scale"] and axes and axes == list(range(axes[0], x.ndim))
    if not is_plain or not _suit_one_node(x, gamma, beta):
        return None
    parameters = gamma, beta if attrs["center"] else None
    return g.op("LayerNormalization", x, *parameters, axis=-len(axes), epsilon=epsilon)


@converts("nn.batch_norm")
def _batch_norm(g: Graph, x: Value, *parameters: Value, **attrs: Any) -> tuple[Value, ...] | None:
    is_plain = attrs["axis"] % x.ndim == 1 and attrs["scale"] and attrs["center"]
    if not is_plain or attrs["training"] or not _suit_one_node(x, *parameters):
        return None
    return g.op("BatchNormalization", x, *parameters, epsilon=attrs["epsilon"]), *parameters[2:]


def _per_channel(formula: Any) -> Any:
    def convert(g: Graph, x: Value, *parameters: Value, axis: int, result: Any) -> Value:
        operands = x, *(along(parameter, axis, x) for parameter in parameters)
        return applied(g, partial(formula, out=result.dtype), operands)

    return convert


converts("quantize")(_per_channel(quantized))
converts("dequantize")(_per_channel(dequantized))


@converts("nn.cross_entropy_with_logits")
def _cross_entropy(g: Graph, predictions: Value, labels: Value) -> Value:
    """Its decomposition would divide bools by their count, which no bool holds."""
    terms = in_full_precision(predictions) * in_full_precision(labels)
    total = -folded("add", terms, None, False, 0)
    return total / predictions.size(0).cast(total.dtype) if predictions.ndim > 1 else total


@converts("nn.nll_loss")
def _nll_loss(
    g: Graph,
    predictions: Value,
    targets: Value,
    weights: Value | None = None,
    *,
    reduction: str,
    ignore_index: int,
) -> Value:
    predictions, targets = in_full_precision(predictions), targets.as_index()
    is_counted = ~targets.equals(ignore_index)
    classes, axis = g.op("Where", is_counted, targets, 0), min(1, predictions.ndim - 1)
    classes = g.op("Where", classes < 0, predictions.size(axis), classes)  # Out of range.
    chosen = g.op("GatherElements", predictions, classes.unsqueeze(axis), axis=axis)
    scales = is_counted.cast(predictions.dtype)
    if weights is not None:
        scales *= g.op("Gather", weights.cast(scales.dtype), classes)
    losses = g.op("Where", is_counted, -g.op("Squeeze", chosen, [axis]) * scales, 0)
    if reduction == "none":
        return losses
    total, weight = (folded("add", x, None, False, 0) for x in (losses, scales))
    return total if reduction == "sum" else total / weight


# Convolution and pooling. ONNX puts the channels first.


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
