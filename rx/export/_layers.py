"""Converters for activations, normalisation, attention and losses."""

from __future__ import annotations

import math
from typing import Any

from rx.export._converter import converts
from rx.export._creation import filled
from rx.export._elementwise import along, in_full_precision, log_add_exp
from rx.export._graph import Graph, Value
from rx.export._manipulation import repeat
from rx.export._reduction import folded, reduced

converts("nn.relu")(lambda g, x: g.op("Relu", x) if x.dtype.is_float else g.op("Max", x, 0))
converts("nn.gelu")(lambda g, x: g.op("Gelu", x))
converts("nn.gelu_tanh")(lambda g, x: g.op("Gelu", x, approximate="tanh"))
converts("nn.selu")(lambda g, x: g.op("Selu", x))
converts("nn.softmax")(lambda g, x, *, axis: g.op("Softmax", x, axis=axis))
converts("nn.dropout")(lambda g, x: (x, filled(g, x.shape, 1, x.dtype)))


@converts("nn.prelu")
def _prelu(g: Graph, x: Value, alpha: Value, *, axis: int) -> Value:
    alpha = along(alpha, axis, x)
    return g.op("Where", x > 0, x, x * alpha) if x.dtype == "float64" else g.op("PRelu", x, alpha)


@converts("nn.softplus")
def _softplus(g: Graph, x: Value, *, beta: float, threshold: float) -> Value:
    y = in_full_precision(x) * beta
    soft = (
        log_add_exp(g, y, g.constant(0, y.dtype)) if y.dtype == "float64" else g.op("Softplus", y)
    )
    return g.op("Where", y > threshold, x, (soft / beta).cast(x.dtype))


def _suit_one_node(x: Value, *parameters: Value) -> bool:
    """In float64, these nodes would round their attributes or miss a NaN."""
    return x.dtype != "float64" and all(parameter.dtype == x.dtype for parameter in parameters)


@converts("nn.leakyrelu")
def _leakyrelu(g: Graph, x: Value, *, alpha: float) -> Value | None:
    return g.op("LeakyRelu", x, alpha=float(alpha)) if _suit_one_node(x) else None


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


@converts("nn.attention nn.attention_bias")
def _attention(
    g: Graph, query: Value, key: Value, value: Value, bias: Value | None = None, **attrs: Any
) -> Value:
    _, queries, heads, depth = query.sizes
    _, keys, shared_heads, _ = key.sizes
    if heads.data is None or heads is not shared_heads:
        key, value = (repeat(g, x, repeats=heads / shared_heads, axis=2) for x in (key, value))
    scale = attrs["scale"]
    if scale is None:
        scale = (1 / g.op("Sqrt", depth.cast("float32"))).cast(query.dtype)
    scores = (query * scale).transpose([0, 2, 1, 3]) @ key.transpose([0, 2, 3, 1])
    if bias is not None:
        scores += bias.cast(scores.dtype)
    mask, window = attrs["causal_mask"], attrs["window_size"]
    places = g.arange(queries) + (keys - queries) if mask == "BottomRight" else g.arange(queries)
    distance = places.unsqueeze(1) - g.arange(keys)
    if mask is not None:
        scores = g.op("Where", distance < 0, -math.inf, scores)
    if window is not None:
        scores = g.op("Where", distance >= window, -math.inf, scores)
    weights = g.op("Softmax", scores, axis=-1)
    if bias is not None or mask == "BottomRight" or window is not None:
        sees_nothing = reduced("ReduceMax", scores, [3]).equals(-math.inf)
        weights = g.op("Where", sees_nothing, 0, weights)
    return (weights @ value.transpose([0, 2, 1, 3])).transpose([0, 2, 1, 3])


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
    chosen = g.op("GatherElements", predictions, classes.unsqueeze(axis), axis=axis)
    scales = is_counted.cast(predictions.dtype)
    if weights is not None:
        scales *= g.op("Gather", weights.cast(scales.dtype), classes)
    losses = g.op("Where", is_counted, -g.op("Squeeze", chosen, [axis]) * scales, 0)
    if reduction == "none":
        return losses
    total, weight = (folded("add", x, None, False, 0) for x in (losses, scales))
    return total if reduction == "sum" else total / weight
