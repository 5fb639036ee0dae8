"""Converters for activations, normalisation, attention and losses."""

from __future__ import annotations

from functools import partial
from typing import Any

from rx.export._converter import converts
from rx.export._creation import filled
from rx.export._elementwise import along, in_full_precision
from rx.export._graph import Graph, Value
from rx.export._reduction import folded
from rx.export._scalars import applied
from rx.op import dequantized, quantized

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
