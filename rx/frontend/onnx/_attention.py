"""Attention, kept whole where rx's operator covers it. ONNX's own definition does the rest."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Value, converts

_NEUTRAL = {
    "softcap": 0,
    "qk_matmul_output_mode": 0,
    "left_window_size": -1,
    "right_window_size": -1,
}


@converts("Attention")
def attention(
    g: Emitter,
    query: Value,
    key: Value,
    value: Value,
    mask: Value = None,
    *cache: Value,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    scale: float | None = None,
    **options: Any,
) -> Value:
    has_cache = g.node.output_count > 1 or any(tensor is not None for tensor in cache)
    has_options = any(setting != _NEUTRAL.get(name) for name, setting in options.items())
    if has_cache or has_options or g.dtype(query) != g.dtype(value) or g.dtype(query).bits < 32:
        return NotImplemented

    def by_head(x: Value, heads: int) -> Value:
        dims = g.dims(x)
        if len(dims) == 4:
            return op.permute_dims(x, [0, 2, 1, 3])
        return op.reshape(x, [*dims[:2], heads, dims[2] // heads])

    q, k, v = by_head(query, q_num_heads), by_head(key, kv_num_heads), by_head(value, kv_num_heads)
    if mask is not None:
        if g.dims(mask)[-1] != g.dims(k)[1]:  # A short mask is padded.
            return NotImplemented
        if g.dtype(mask).is_bool:
            mask = op.where(mask, g.like(0, q), g.like(float("-inf"), q))
        mask = g.reshape(g.like(mask, q), [1] * (4 - g.rank(mask)) + g.dims(mask))
    result = op.nn.attention(q, k, v, mask, scale, "TopLeft" if is_causal else None)
    if g.rank(query) == 4:
        return op.permute_dims(result, [0, 2, 1, 3])
    batch, length, heads, features = g.dims(result)
    return op.reshape(result, [batch, length, heads * features])
