"""Softmax and attention."""

from __future__ import annotations

import math
from typing import Any

from rx import op
from rx.arith import product
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._layout import transposed
from rx.frontend.torch._precision import computes
from rx.frontend.torch._registry import arguments_of, converts
from rx.frontend.torch._tensors import broadcast, cast, dims_of, dtype_of, permute, reshape
from rx.ir import UnsupportedError

_SWAP_HEADS_AND_SEQUENCE = [0, 2, 1, 3]


def _register_softmax(name: str) -> None:
    @computes(f"_{name} {name}.int")
    def convert(g: Importer, x: Expr, dim: int, widening: Any) -> Expr:
        dims = dims_of(x)
        return reshape(getattr(op.nn, name)(reshape(cast(x, g.working), dims or [1]), dim), dims)


_register_softmax("softmax")
_register_softmax("log_softmax")


def _with_one_batch_axis(x: Expr, batch: list[Any]) -> Expr:
    """A tensor of rank 4, whose first axis stands for all of `batch`."""
    inner = [1, *dims_of(x)][-3:]
    return reshape(broadcast(x, batch + inner), [product(batch), *inner])


def _bias(g: Importer, mask: Expr, batch: list[Any], keys: Any) -> Expr:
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
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Expr:
    if dropout:
        raise UnsupportedError("with dropout, unless PyTorch decomposes it")
    batch, heads = g.dims[:-3], [1, *g.dims][-3]
    if not isinstance(scale, (int, float, type(None))):
        query, scale = op.multiply(query, cast(scale, g.dtype)), 1

    def operand(x: Expr, least_heads: Any) -> Expr:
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
