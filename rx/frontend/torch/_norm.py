"""Normalisation. The core operators also return statistics, which inference seldom reads."""

from __future__ import annotations

from typing import Any

from rx import op
from rx._lazy import np
from rx.core import Expr, TupleGetItem
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._precision import computes
from rx.frontend.torch._reduce import corrected_variance
from rx.frontend.torch._tensors import cast, dims_of, rank_of, reshape


def _parameter(g: Importer, given: Expr | None, dims: list[Any], default: int) -> Expr:
    return (
        op.full(dims, cast(default, g.working), g.working)
        if given is None
        else cast(given, g.working)
    )


def _affine(g: Importer, weight: Any, bias: Any, dims: list[Any]) -> tuple[Expr, Expr]:
    return _parameter(g, weight, dims, 1), _parameter(g, bias, dims, 0)


def _statistics(x: Expr, axes: list[int], eps: float, keepdims: bool) -> tuple[Expr, Expr]:
    """The mean and the inverse of the standard deviation."""
    return op.mean(x, axes, keepdims), op.rsqrt(op.add(op.variance(x, axes, keepdims), eps))


def _last_axes(shape: list[Any]) -> list[int]:
    return list(range(-len(shape), 0))


@computes("layer_norm")
def _layer_norm(
    g: Importer, x: Expr, shape: list[Any], weight: Any, bias: Any, eps: float, cudnn: bool = False
) -> Expr:
    return op.nn.layer_norm(x, *_affine(g, weight, bias, shape), _last_axes(shape), eps)


@computes("native_layer_norm")
def _native_layer_norm(
    g: Importer, x: Expr, shape: list[Any], weight: Any, bias: Any, eps: float
) -> tuple[Expr, ...]:
    statistics = _statistics(x, _last_axes(shape), eps, keepdims=True)
    return _layer_norm(g, x, shape, weight, bias, eps), *statistics


@computes("rms_norm")
def _rms_norm(g: Importer, x: Expr, shape: list[Any], weight: Any, eps: float | None) -> Expr:
    if eps is None:
        eps = float(np.finfo("float64" if g.dtype == "float64" else "float32").eps)
    return op.nn.rms_norm(x, _parameter(g, weight, shape, 1), _last_axes(shape), eps)


@computes("group_norm")
def _group_norm(
    g: Importer, x: Expr, groups: int, weight: Any, bias: Any, eps: float, cudnn: bool = False
) -> Expr:
    dims = g.dims + [1] * (3 - rank_of(x))
    gamma, beta = _affine(g, weight, bias, dims[1:2])
    axes = list(range(2, len(dims)))
    return reshape(op.nn.group_norm(reshape(x, dims), gamma, beta, groups, 1, axes, eps), g.dims)


@computes("native_group_norm")
def _native_group_norm(
    g: Importer,
    x: Expr,
    weight: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    eps: float,
) -> tuple[Expr, ...]:
    grouped = reshape(x, [batch, groups, channels // groups * area])
    statistics = _statistics(grouped, [2], eps, keepdims=False)
    return _group_norm(g, x, groups, weight, bias, eps), *statistics


# With running statistics, PyTorch spells this as a batch norm.
@computes("instance_norm", only_if=lambda node: node.args[3] is None)
def _instance_norm(g: Importer, x: Expr, weight: Any, bias: Any, *options: Any) -> Expr:
    *_, eps, _cudnn = options
    gamma, beta = _affine(g, weight, bias, g.dims[1:2])
    return op.nn.instance_norm(x, gamma, beta, 1, list(range(2, rank_of(x))), eps)


@computes("_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm")
def _batch_norm(
    g: Importer,
    x: Expr,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Expr, ...]:
    channels = dims_of(x)[1:2]
    running = _parameter(g, mean, channels, 0), _parameter(g, variance, channels, 1)
    operands = x, *_affine(g, weight, bias, channels), *running
    result = op.nn.batch_norm(*operands, axis=1, epsilon=eps, momentum=momentum, training=training)
    if not training:
        return TupleGetItem(result, 0), *[op.zeros([0], g.working)] * 2, *running
    axes = [0, *range(2, rank_of(x))]
    current = op.mean(x, axes), corrected_variance(g, x, axes, 1, False)
    updated = (
        op.add(op.multiply(old, 1 - momentum), op.multiply(new, momentum))
        for old, new in zip(running, current, strict=True)
    )
    return TupleGetItem(result, 0), *_statistics(x, axes, eps, False), *updated


@computes("_native_batch_norm_legit_no_training")
def _batch_norm_for_inference(g: Importer, *arguments: Any) -> tuple[Expr, ...]:
    x, weight, bias, mean, variance, momentum, eps = arguments
    return _batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps)


@computes("_native_batch_norm_legit.no_stats")
def _batch_norm_without_history(
    g: Importer, x: Expr, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> tuple[Expr, ...]:
    return _batch_norm(g, x, weight, bias, None, None, training, momentum, eps)
