"""Attention, kept whole where rx's operator covers it.

Its definition in older releases of ONNX has faults, so none of it is left to that.
"""

from __future__ import annotations

from functools import reduce
from math import inf
from typing import Literal

from rx import op
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._proto import dtype_from
from rx.frontend.onnx._registry import Value, converts
from rx.frontend.onnx._shapes import pad

_SWAPPED = [0, 2, 1, 3]  # Heads and positions.


@converts("Attention")
def attention(
    g: Emitter,
    query: Value,
    key: Value,
    value: Value,
    mask: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    key_counts: Value = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> Value:
    """It computes in float32 at least, whatever `softmax_precision` says."""
    q = _by_head(g, query, q_num_heads)
    new = _by_head(g, key, kv_num_heads), _by_head(g, value, kv_num_heads)
    k, v = map(_after, (past_key, past_value), new)
    queries, keys = g.dims(q)[1], g.dims(k)[1]
    is_double = "float64" in (g.dtype(q), g.dtype(v), dtype_from(softmax_precision))
    is_plain = g.dtype(q) == g.dtype(v) and is_double == (g.dtype(q) == "float64")
    is_whole = is_plain and not softcap and g.node.output_count < 4
    right, corner = 0 if is_causal else right_window_size, None
    is_aligned = past_key is None or g.dims(new[0])[1] == queries
    if is_whole and right == 0 and key_counts is None and is_aligned:
        right, corner = -1, "TopLeft" if past_key is None else "BottomRight"

    places = op.arange(keys)
    if key_counts is None:
        first, rules = g.tensor(0 if past_key is None else g.dims(past_key)[2]), []
    else:
        counts = g.along(key_counts, 0, 4)
        first, rules = counts - g.tensor(queries), [places < counts]
    ahead = places - (g.along(op.arange(queries), 0, 2) + first)
    if right >= 0:
        rules.append(ahead <= right)
    if left_window_size >= 0:
        rules.append(ahead >= -left_window_size)
    bias = _bias(g, mask, rules, k)

    if is_whole:
        result, scores = op.nn.attention(q, k, v, bias, scale, corner), None
    else:
        wide = (g.cast(x, "float64" if is_double else "float32") for x in (q, k, v))
        result, stages = _in_steps(g, *wide, bias=bias, scale=scale, softcap=softcap)
        scores = g.like(stages[qk_matmul_output_mode], q)
    batch, _, heads, features = g.dims(result := g.like(result, q))
    if g.rank(query) == 4:
        result = op.permute_dims(result, _SWAPPED)
    else:
        result = g.reshape(result, [batch, queries, heads * features])
    return result, op.permute_dims(k, _SWAPPED), op.permute_dims(v, _SWAPPED), scores


def _by_head(g: Emitter, x: Value, heads: int) -> Value:
    """With the axes that rx's operator takes: batch, position, head, feature."""
    dims = g.dims(x)
    if len(dims) == 4:
        return op.permute_dims(x, _SWAPPED)
    return g.reshape(x, [*dims[:2], heads, dims[2] // heads])


def _after(past: Value, x: Value) -> Value:
    return x if past is None else op.concat([op.permute_dims(past, _SWAPPED), x], 1)


def _bias(g: Emitter, mask: Value, rules: list[Value], k: Value) -> Value:
    """What is added to the scores, from a mask and from flags that say which keys are seen."""
    hidden, bias = g.like(-inf, k), None
    if mask is not None:
        is_flags = g.dtype(mask).is_bool
        mask = mask if is_flags else g.like(mask, k)
        missing = g.dims(k)[1] - g.dims(mask)[-1]
        if missing != 0 and g.node.opset < 24:
            mask = op.broadcast_to(mask, [*g.dims(mask)[:-1], g.dims(k)[1]])
        elif missing != 0:
            fill = g.tensor(False, "bool") if is_flags else hidden
            mask = pad(g, mask, g.tensor([0] * (2 * g.rank(mask) - 1) + [missing]), fill)
        rules, bias = ([*rules, mask], None) if is_flags else (rules, mask)
    if rules:
        seen = g.like(0, k) if bias is None else bias
        bias = op.where(reduce(op.logical_and, rules), seen, hidden)
    return bias if bias is None else g.reshape(bias, [1] * (4 - g.rank(bias)) + g.dims(bias))


def _in_steps(
    g: Emitter, q: Value, k: Value, v: Value, *, bias: Value, scale: float | None, softcap: float
) -> tuple[Value, list[Value]]:
    """The result, and the scores at each stage."""
    _, _, heads, features = g.dims(q)
    if heads != g.dims(k)[2]:
        shared = op.arange(heads) // g.tensor(heads // g.dims(k)[2])
        k, v = op.take(k, shared, 2), op.take(v, shared, 2)
    factor = op.rsqrt(g.like(g.tensor(features), q)) if scale is None else scale
    raw = op.matmul(op.permute_dims(q, _SWAPPED), op.permute_dims(k, [0, 2, 3, 1])) * factor
    capped = op.tanh(raw / softcap) * softcap if softcap else raw
    biased = capped if bias is None else capped + g.like(bias, capped)
    sees_none = op.equal(op.max(biased, -1, True), g.like(-inf, q))
    shares = op.where(sees_none, g.like(0, q), op.nn.softmax(biased))
    result = op.permute_dims(op.matmul(shares, op.permute_dims(v, _SWAPPED)), _SWAPPED)
    return result, [raw, capped, biased, shares]
