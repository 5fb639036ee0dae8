"""Scaled dot-product attention."""

from __future__ import annotations

from math import inf
from typing import Any

from rx.topi._algebra import Algebra, composite

__all__ = ["attention"]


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
    if causal_mask is not None:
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
