"""Matrix products, attention, normalisation and losses."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from rx import op, tir
from rx._lazy import np
from rx.arith import normal_form, product
from rx.core import ShapeStructInfo, TupleGetItem
from rx.frontend._tensors import (
    Tensor,
    broadcast,
    cast,
    dims_of,
    dtype_of,
    filled,
    narrow,
    permute,
    positions,
    rank_of,
    reshape,
    statistics,
    with_trailing_axes,
)
from rx.frontend.torch._elementwise import scaled
from rx.frontend.torch._importer import Importer, accumulator, computes
from rx.frontend.torch._layout import transposed
from rx.frontend.torch._reduce import corrected_variance, vector_norm
from rx.frontend.torch._registry import arguments_of, converts
from rx.frontend.torch._sizes import constants
from rx.ir import UnsupportedError

_SWAP_HEADS_AND_SEQUENCE = [0, 2, 1, 3]
_NONE, _MEAN = 0, 1


# Matrix products and distances


@converts("mm bmm matmul")
def _matmul(g: Importer, a: Tensor, b: Tensor) -> Tensor:
    return op.matmul(cast(a, g.dtype), cast(b, g.dtype))


@converts("_int_mm")
def _integer_matmul(g: Importer, a: Tensor, b: Tensor) -> Tensor:
    return op.matmul(a, b, g.dtype)


@converts("linear")
def _linear(g: Importer, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return op.linear(x, weight)
    return cast(op.linear(x, weight, cast(bias, g.working), accumulator(g)), g.dtype)


@converts("addmm")
def _addmm(g: Importer, bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    result = scaled(op.matmul(a, b, accumulator(g)), alpha, g.working)
    return cast(result if beta == 0 else result + scaled(bias, beta, g.working), g.dtype)


@converts("_grouped_mm transformers.grouped_mm_fallback.default")
def _grouped_matmul(
    g: Importer, x: Tensor, weights: Tensor, ends: Tensor | None, *rest: Any
) -> Tensor:
    """A mixture of experts: each run of rows, up to its end, has a matrix of its own."""
    if (
        ends is None
        or (rank_of(x), rank_of(weights)) != (2, 3)
        or any(isinstance(bias, Tensor) for bias in rest)
    ):
        raise UnsupportedError("other than runs of rows without a bias")
    (count,) = constants(dims_of(weights)[:1], "number of groups")
    bounds: list[Any] = [tir.Var(f"{g.node.name}_end{i}", "int64") for i in range(count)]
    g.block_builder.match_cast(
        op.tensor_to_shape(cast(ends, "int64")), ShapeStructInfo(bounds), "ends"
    )
    bounds = [0, *map(normal_form, bounds)]
    parts: list[Tensor] = [
        op.matmul(narrow(x, 0, start, end - start), op.squeeze(narrow(weights, 0, i, 1), [0]))
        for i, (start, end) in enumerate(pairwise(bounds))
    ]
    rows, columns = g.dims
    return cast(op.concat([*parts, op.zeros([rows - bounds[-1], columns], dtype_of(x))]), g.dtype)


@computes("_cdist_forward")
def _cdist(
    g: Importer, a: Tensor, b: Tensor, order: float, compute_mode: int | None = None
) -> Tensor:
    gaps = op.expand_dims(a, -2) - op.expand_dims(b, -3)
    if order == 0:  # Unlike the norm, this count is NaN if a gap is.
        return op.sum(op.abs(op.sign(gaps)), [-1])
    return vector_norm(gaps, order, [-1])


@computes("_pdist_forward")
def _pdist(g: Importer, x: Tensor, order: float) -> Tensor:
    rows = dims_of(x)[0]
    pairs = op.permute_dims(op.nonzero(op.triu(op.ones([rows, rows], "int8"), 1)))
    return op.gather_nd(_cdist(g, x, x, order), pairs)


# Softmax and attention


def _register_softmax(name: str) -> None:
    @computes(f"_{name} {name}.int")
    def convert(g: Importer, x: Tensor, dim: int, widening: Any) -> Tensor:
        dims = dims_of(x)
        if g.traced_argument(0).dtype != g.node.meta["val"].dtype:  # It is rounded first.
            x = cast(x, g.dtype)
        return reshape(getattr(op.nn, name)(reshape(cast(x, g.working), dims or [1]), dim), dims)


_register_softmax("softmax")
_register_softmax("log_softmax")


def _with_one_batch_axis(x: Tensor, batch: list[Any]) -> Tensor:
    """A tensor of rank 4, whose first axis stands for all of `batch`."""
    inner = [1, *dims_of(x)][-3:]
    return reshape(broadcast(x, batch + inner), [product(batch), *inner])


def _bias(g: Importer, mask: Tensor, batch: list[Any], keys: Any) -> Tensor:
    bias = mask
    if dtype_of(mask).is_bool:
        bias = op.where(mask, cast(0, g.dtype), cast(-math.inf, g.dtype))
    *outer, heads, queries, _ = [1, 1, *dims_of(mask)]
    bias = broadcast(bias, [*dims_of(mask)[:-1], keys])
    if product(outer) == 1:
        return reshape(bias, [1, heads, queries, keys])
    return _with_one_batch_axis(bias, batch)


@converts("scaled_dot_product_attention", only_if=lambda node: not arguments_of(node)[0][4])
def _attention(
    g: Importer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Tensor:
    if dropout:
        raise UnsupportedError("with dropout, unless PyTorch decomposes it")
    batch, heads = g.dims[:-3], [1, *g.dims][-3]
    if not isinstance(scale, (int, float, type(None))):
        query, scale = query * cast(scale, g.dtype), 1

    def operand(x: Tensor, least_heads: Any) -> Tensor:
        x = _with_one_batch_axis(x, batch)
        size, own_heads, *inner = dims_of(x)
        x = broadcast(x, [size, least_heads, *inner]) if own_heads == 1 else x
        return transposed(g, x, _SWAP_HEADS_AND_SEQUENCE)

    key_heads, value_heads = ([1, *dims_of(x)][-3] for x in (key, value))
    operands = operand(query, heads), operand(key, value_heads), operand(value, key_heads)
    if mask is not None:  # Every layer of a model has the same mask.
        keys = dims_of(key)[-2]
        mask = g.shared((mask, g.dtype, keys, *batch), _bias(g, mask, batch, keys))
    result = op.nn.attention(*operands, mask, scale, "TopLeft" if is_causal else None)
    return reshape(permute(result, _SWAP_HEADS_AND_SEQUENCE), g.dims)


# Normalisation. The core operators also return statistics, which inference seldom reads.


def _parameter(g: Importer, given: Tensor | None, dims: list[Any], default: int) -> Tensor:
    return filled(dims, default, g.working) if given is None else cast(given, g.working)


def _affine(g: Importer, weight: Any, bias: Any, dims: list[Any]) -> tuple[Tensor, Tensor]:
    return _parameter(g, weight, dims, 1), _parameter(g, bias, dims, 0)


def _last_axes(shape: list[Any]) -> list[int]:
    return list(range(-len(shape), 0))


@computes("layer_norm")
def _layer_norm(
    g: Importer,
    x: Tensor,
    shape: list[Any],
    weight: Any,
    bias: Any,
    eps: float,
    cudnn: bool = False,
) -> Tensor:
    return op.nn.layer_norm(x, *_affine(g, weight, bias, shape), _last_axes(shape), eps)


@computes("native_layer_norm")
def _native_layer_norm(
    g: Importer, x: Tensor, shape: list[Any], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, ...]:
    result = _layer_norm(g, x, shape, weight, bias, eps)
    return result, *statistics(x, _last_axes(shape), eps, keepdims=True)


@computes("rms_norm")
def _rms_norm(g: Importer, x: Tensor, shape: list[Any], weight: Any, eps: float | None) -> Tensor:
    if eps is None:
        eps = float(np.finfo("float64" if g.dtype == "float64" else "float32").eps)
    return op.nn.rms_norm(x, _parameter(g, weight, shape, 1), _last_axes(shape), eps)


@computes("group_norm")
def _group_norm(
    g: Importer, x: Tensor, groups: int, weight: Any, bias: Any, eps: float, cudnn: bool = False
) -> Tensor:
    dims = g.dims + [1] * (3 - rank_of(x))
    gamma, beta = _affine(g, weight, bias, dims[1:2])
    axes = list(range(2, len(dims)))
    return reshape(op.nn.group_norm(reshape(x, dims), gamma, beta, groups, 1, axes, eps), g.dims)


@computes("native_group_norm")
def _native_group_norm(
    g: Importer,
    x: Tensor,
    weight: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    eps: float,
) -> tuple[Tensor, ...]:
    grouped = reshape(x, [batch, groups, channels // groups * area])
    return _group_norm(g, x, groups, weight, bias, eps), *statistics(grouped, [2], eps, False)


# With running statistics, PyTorch spells this as a batch norm.
@computes("instance_norm", only_if=lambda node: node.args[3] is None)
def _instance_norm(g: Importer, x: Tensor, weight: Any, bias: Any, *options: Any) -> Tensor:
    *_, eps, _cudnn = options
    gamma, beta = _affine(g, weight, bias, g.dims[1:2])
    return op.nn.instance_norm(x, gamma, beta, 1, list(range(2, rank_of(x))), eps)


@computes("_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm")
def _batch_norm(
    g: Importer,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    channels = dims_of(x)[1:2]
    running = _parameter(g, mean, channels, 0), _parameter(g, variance, channels, 1)
    operands = x, *_affine(g, weight, bias, channels), *running
    result = op.nn.batch_norm(*operands, axis=1, epsilon=eps, momentum=momentum, training=training)
    if not training:
        return TupleGetItem(result, 0), *[op.zeros([0], g.working)] * 2, *running
    axes = [0, *range(2, rank_of(x))]
    current = op.mean(x, axes), corrected_variance(g, x, axes, 1, False)
    updated = (
        old * (1 - momentum) + new * momentum for old, new in zip(running, current, strict=True)
    )
    return TupleGetItem(result, 0), *statistics(x, axes, eps, False), *updated


@computes("_native_batch_norm_legit_no_training")
def _batch_norm_for_inference(g: Importer, *arguments: Any) -> tuple[Tensor, ...]:
    x, weight, bias, mean, variance, momentum, eps = arguments
    return _batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps)


@computes("_native_batch_norm_legit.no_stats")
def _batch_norm_without_history(
    g: Importer, x: Tensor, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    return _batch_norm(g, x, weight, bias, None, None, training, momentum, eps)


# Margin losses. PyTorch's kernels count no margin that is NaN, but its decompositions would.


def _rows(x: Tensor) -> Tensor:
    return reshape(x, [1, 1, *dims_of(x)][-2:])


def _reduced(g: Importer, losses: Tensor, reduction: int) -> Tensor:
    if reduction == _NONE:
        return reshape(losses, g.dims)
    return op.mean(losses) if reduction == _MEAN else op.sum(losses)


@computes("multi_margin_loss")
def _multi_margin(
    g: Importer, x: Tensor, target: Tensor, power: int, margin: float, weight: Any, reduction: int
) -> Tensor:
    rows = _rows(x)
    count, classes = dims_of(rows)
    target = reshape(g.unless(target, target < 0, "a class is negative"), [count, 1])
    gaps = margin - op.gather_elements(rows, target, 1) + rows
    counts = op.logical_and(gaps > 0, op.not_equal(positions(classes), target))
    terms = gaps if power == 1 else op.square(gaps)
    terms = terms if weight is None else terms * op.take(op.flatten(weight), target, 0)
    return _reduced(g, op.mean(op.where(counts, terms, 0), [1]), reduction)


@computes("multilabel_margin_loss_forward")
def _multilabel_margin(
    g: Importer, x: Tensor, target: Tensor, reduction: int
) -> tuple[Tensor, Tensor]:
    rows, labels = _rows(x), _rows(target)
    # A row's labels end at its first negative one.
    is_label = op.equal(op.cumsum(labels < 0, 1), 0)
    labels = op.where(is_label, labels, -1)
    hits = op.equal(with_trailing_axes(labels, 1), positions(dims_of(rows)[1]))
    is_target = op.sum(hits, [1]) > 0
    scores = with_trailing_axes(op.gather_elements(rows, op.maximum(labels, 0), 1), 1)
    gaps = 1 - scores + op.expand_dims(rows, 1)
    is_pair = op.logical_and(
        with_trailing_axes(is_label, 1), op.expand_dims(op.logical_not(is_target), 1)
    )
    terms = op.where(op.logical_and(is_pair, gaps > 0), gaps, 0)
    losses = _reduced(g, op.mean(op.sum(terms, [1]), [1]), reduction)
    return losses, reshape(cast(is_target, g.working), dims_of(target))
