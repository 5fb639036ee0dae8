"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

from rx.arith._build import cast, if_then_else, maximum
from rx.arith._expr import PrimExpr
from rx.te._operation import reduce_axis
from rx.te._tensor import Tensor
from rx.tir import _reduce
from rx.tir._intrinsics import all as all_of
from rx.tir._intrinsics import exp, infinity, min_value, rsqrt
from rx.topi._broadcast import broadcast_index
from rx.topi._reduction import reduce_over
from rx.topi._shape import Index, dim_of, shortened, tabulate
from rx.topi.nn._norm import widened

__all__ = ["attention"]


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Tensor:
    """Attention over tensors with the axes batch, sequence, head and feature."""
    batch, queries, heads, depth = query.shape
    _, keys, shared_heads, features = value.shape
    sharing = shortened(heads // shared_heads) if dim_of(shared_heads) != 0 else 1
    d, k = reduce_axis((0, depth), "d"), reduce_axis((0, keys), "k")

    def product(index: Index) -> Any:
        b, h, i, j = index
        return _reduce.sum(widened(query[b, i, h, d]) * widened(key[b, j, h // sharing, d]), d)

    products = tabulate((batch, heads, queries, keys), product, "products")
    dtype = products.dtype

    def score(index: Index) -> PrimExpr:
        result = products[index] * (
            rsqrt(cast(dtype, maximum(depth, 1))) if scale is None else scale
        )
        if bias is not None:
            result += cast(dtype, bias[broadcast_index(bias.shape, products.shape, index)])
        distance = index[2] - index[3] + (keys - queries if causal_mask == "BottomRight" else 0)
        limits = [distance >= 0] if causal_mask else []
        limits += [] if window_size is None else [distance < window_size]
        return if_then_else(all_of(*limits), result, -infinity(dtype))

    scores = tabulate(products.shape, score, "scores")
    peak = reduce_over(scores.shape, 3, lambda i, axis: _reduce.max(scores[i], axis), "peak")
    # With these two floors, a query that sees no key gets zeros.
    weights = tabulate(
        scores.shape, lambda i: exp(scores[i] - maximum(peak[i[:3]], min_value(dtype))), "weights"
    )
    total = reduce_over(scores.shape, 3, lambda i, axis: _reduce.sum(weights[i], axis), "total")

    def mix(index: Index) -> Any:
        b, i, h, f = index
        return _reduce.sum(weights[b, h, i, k] * widened(value[b, k, h // sharing, f]), k)

    mixed = tabulate((batch, queries, heads, features), mix, "mixed")
    return tabulate(
        mixed.shape,
        lambda i: cast(query.dtype, mixed[i] / maximum(total[i[0], i[2], i[1]], 1)),
        "T_attention",
    )
