"""Layers that normalise along some axes, and what builds on softmax: attention and losses.

A scale or shift of None is left out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from rx import tir
from rx.arith.builders import cast, div, if_then_else, not_equal
from rx.arith.nodes import PrimExpr
from rx.ir import INT64, choice
from rx.te import Tensor
from rx.tir import as_tuple
from rx.topi._algebra import Algebra, composite
from rx.topi._precision import widened
from rx.topi._reduction import reduce_over
from rx.topi._shape import Axes, Index, axes_of, axis_of, dropped, spliced, tabulate

__all__ = [
    "attention",
    "batch_norm",
    "cross_entropy_with_logits",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "log_softmax",
    "nll_loss",
    "rms_norm",
    "softmax",
]


def _along(ops: Algebra, parameter: Any, axes: Sequence[int], ndim: int) -> Any:
    """A parameter that lies on some axes of a tensor of rank `ndim`, ready to broadcast."""
    if parameter is None or list(axes) == list(range(ndim - len(axes), ndim)):
        return parameter
    if list(axes) != sorted(axes):
        parameter = ops.permute_dims(parameter, sorted(range(len(axes)), key=axes.__getitem__))
    return ops.expand_dims(parameter, dropped(range(ndim), axes))


def _standardized(ops: Algebra, x: Any, axes: Sequence[int], epsilon: float) -> Any:
    return ops.over_root(ops.centred(x, axes), ops.variance(x, axes, True) + epsilon)


def _affine(x: Any, gamma: Any, beta: Any) -> Any:
    if gamma is not None:
        x *= gamma
    if beta is not None:
        x += beta
    return x


def _affine_along(ops: Algebra, x: Any, gamma: Any, beta: Any, axes: Sequence[int]) -> Any:
    return _affine(x, _along(ops, gamma, axes, x.ndim), _along(ops, beta, axes, x.ndim))


@composite()
def layer_norm(
    ops: Algebra, data: Any, gamma: Any, beta: Any, axis: Axes, epsilon: float = 1e-5
) -> Any:
    """The data normalised over some axes, then scaled and shifted along them."""
    x = _standardized(ops, data, range(data.ndim) if axis is None else as_tuple(axis), epsilon)
    return _affine_along(ops, x, gamma, beta, axes_of(axis, data.ndim))


@composite()
def instance_norm(
    ops: Algebra,
    data: Any,
    gamma: Any,
    beta: Any,
    channel_axis: int,
    axis: Axes,
    epsilon: float = 1e-5,
) -> Any:
    """The data normalised over some axes, then scaled and shifted for each channel."""
    x = _standardized(ops, data, axes_of(axis, data.ndim), epsilon)
    return _affine_along(ops, x, gamma, beta, [axis_of(channel_axis, data.ndim)])


@composite()
def group_norm(
    ops: Algebra,
    data: Any,
    gamma: Any,
    beta: Any,
    num_groups: int,
    channel_axis: int,
    axes: Axes,
    epsilon: float = 1e-5,
) -> Any:
    """`instance_norm` in which each group of channels is normalised together."""
    channel, shape = axis_of(channel_axis, data.ndim), tuple(data.shape)
    grouped = ops.reshape(data, spliced(shape, channel, num_groups, shape[channel] // num_groups))
    within = [axis + (axis >= channel) for axis in (channel, *axes_of(axes, data.ndim))]
    x = ops.reshape(_standardized(ops, grouped, within, epsilon), shape)
    return _affine_along(ops, x, gamma, beta, [channel])


@composite()
def rms_norm(ops: Algebra, data: Any, weight: Any, axis: Axes, epsilon: float = 1e-5) -> Any:
    """The data divided by its root mean square over some axes, then scaled along them."""
    axes = axes_of(axis, data.ndim)
    root = ops.kept(ops.sqrt(ops.mean(data * data, axes, True) + epsilon))
    return _affine_along(ops, data / root, weight, None, axes)


@composite()
def batch_norm(
    ops: Algebra,
    data: Any,
    gamma: Any,
    beta: Any,
    moving_mean: Any,
    moving_var: Any,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Any]:
    """The normalised data, and the new moving mean and variance.

    In training the data's own statistics are used, and the moving ones follow them.
    """
    others = dropped(range(data.ndim), [axis_of(axis, data.ndim)])
    statistics = moving = [moving_mean, moving_var]
    if training:
        statistics = [ops.mean(data, others), ops.kept(ops.variance(data, others))]
        moving = [
            (1 - momentum) * a + momentum * b for a, b in zip(moving, statistics, strict=True)
        ]
    mean, variance, gamma, beta = (ops.expand_dims(x, others) for x in (*statistics, gamma, beta))
    x = data - mean
    x /= ops.kept(ops.sqrt(variance + epsilon))
    return [_affine(x, gamma if scale else None, beta if center else None), *moving]


@composite("T_softmax_maxelem T_softmax_exp T_softmax_expsum T_softmax_norm")
def softmax(ops: Algebra, x: Any, axis: int = -1) -> Any:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    axes = [axis_of(axis, x.ndim)]
    powers = ops.kept(ops.exp(x - ops.max(x, axes, True)))
    powers /= ops.sum(powers, axes, True)
    return ops.kept(powers, axis=axes[0])


@composite("T_softmax_maxelem expsum peaks logsum compute")
def log_softmax(ops: Algebra, x: Any, axis: int = -1) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    axes = [axis_of(axis, x.ndim)]
    shifted = x - ops.max(x, axes, True)
    # The largest terms are 1. They are counted apart, since in the sum they would swamp the rest.
    is_peak = ops.astype(ops.equal(shifted, 0), x.dtype)
    rest = ops.sum(ops.exp(shifted) - is_peak, axes, True)
    log_sum = ops.kept(ops.log1p(rest + (ops.sum(is_peak, axes, True) - 1)))
    return ops.kept(shifted - log_sum, axis=axes[0])


@composite()
def attention(
    ops: Algebra,
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Any:
    """Attention over tensors with the axes batch, sequence, head and feature."""
    batch, queries, heads, depth = query.shape
    _, keys, shared_heads, features = value.shape
    q, k, v = (ops.permute_dims(x, [0, 2, 1, 3]) for x in (query, key, value))
    q = q / ops.sqrt(ops.full((), depth, query.dtype)) if scale is None else q * scale
    # The heads that share a key head become further rows of one product.
    is_empty = hasattr(type(shared_heads), "__index__") and not shared_heads
    rows = batch, shared_heads, 0 if is_empty else heads // shared_heads * queries
    scores = ops.matmul(ops.reshape(q, (*rows, depth)), ops.permute_dims(k, [0, 1, 3, 2]))
    scores = ops.reshape(scores, (batch, heads, queries, keys))
    if bias is not None:
        scores += bias if bias.dtype == scores.dtype else ops.astype(bias, scores.dtype)
    first = keys - queries if causal_mask == "BottomRight" else 0
    distance = ops.expand_dims(ops.arange(first, first + queries), [1]) - ops.arange(0, keys)
    if causal_mask:
        choice(causal_mask, "causal_mask", ("TopLeft", "BottomRight"))
        scores = ops.where(distance < 0, -inf, scores)
    if window_size is not None:
        scores = ops.where(distance < window_size, scores, -inf)
    # A query that sees no key gets zeros, as in PyTorch.
    peak = ops.max(scores, [3], True)
    scores -= ops.where(peak > -inf, peak, 0)
    weights = ops.kept(ops.exp(scores))
    mixed = ops.matmul(ops.reshape(weights, (*rows, keys)), v)
    mixed = ops.reshape(mixed, (batch, heads, queries, features))
    mixed /= ops.maximum(ops.sum(weights, [3], True), 1)
    return ops.permute_dims(mixed, [0, 2, 1, 3])


def _total(shape: Sequence[PrimExpr], term: Callable[[Index], PrimExpr], name: str) -> PrimExpr:
    if not shape:
        return term(())
    return reduce_over(shape, None, lambda i, axes: tir.sum(term(i), axes), name)()  # type: ignore[no-any-return]


@composite()
def cross_entropy_with_logits(ops: Algebra, predictions: Any, labels: Any) -> Any:
    """`-sum(predictions * labels)`, averaged over the first axis if there are several."""
    total = -ops.sum(predictions * labels, list(range(labels.ndim)))
    return total / ops.full((), labels.shape[0], labels.dtype) if labels.ndim > 1 else total


def nll_loss(
    predictions: Tensor, targets: Tensor, weights: Tensor | None, reduction: str, ignore_index: int
) -> Tensor:
    """Minus each target's log-probability. `reduction` is "none", "sum" or "mean"."""
    dtype = predictions.dtype

    def if_counted(index: Index, term: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
        target = cast(INT64, targets[index])
        return if_then_else(not_equal(target, ignore_index), term(target), 0)

    def scale(target: PrimExpr) -> Any:
        return widened(cast(dtype, 1) if weights is None else weights[target])

    def loss(i: Index) -> PrimExpr:
        return if_counted(i, lambda t: -widened(predictions[(*i[:1], t, *i[1:])]) * scale(t))

    if choice(reduction, "reduction", ("none", "sum", "mean")) == "none":
        return tabulate(targets.shape, lambda i: cast(dtype, loss(i)), "nll_loss")
    total = _total(targets.shape, loss, "total")
    if reduction == "mean":
        total = div(total, _total(targets.shape, lambda i: if_counted(i, scale), "weight"))
    return tabulate((), lambda _: cast(dtype, total), "nll_loss")
