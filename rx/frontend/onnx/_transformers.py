"""The fused operators of transformers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import inf
from typing import Literal

from rx import op
from rx.arith import Dim
from rx.frontend.onnx._emitter import Emitter, Flag, Value, converts, in_working
from rx.frontend.onnx._movement import pad, pieces
from rx.frontend.onnx._proto import dtype_from
from rx.frontend.onnx._reduction import layer_norm, rms_norm
from rx.ir import UnsupportedError

_SWAPPED = [0, 2, 1, 3]  # Heads and positions.


# Attention. Its definition in older releases of ONNX has faults, so none of it is left to that.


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
    is_causal: Flag = 0,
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
    if softcap < 0:  # The specification applies it, and ONNX Runtime does not.
        raise UnsupportedError("a negative `softcap`")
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


# What ONNX Runtime's optimiser leaves in a model


converts("SimplifiedLayerNormalization")(rms_norm)


def _total(g: Emitter, x: Value, *terms: Value) -> Value:
    for term in terms:
        x = x if term is None else g.emit(x + term)
    return x


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
@in_working
def gelu(g: Emitter, x: Value, bias: Value = None) -> Value:
    return op.nn.gelu(_total(g, x, bias))


@converts("com.microsoft.FastGelu")
@in_working
def fast_gelu(g: Emitter, x: Value, bias: Value = None) -> Value:
    return op.nn.gelu_tanh(_total(g, x, bias))


@converts("com.microsoft.QuickGelu")
@in_working
def quick_gelu(g: Emitter, x: Value, *, alpha: float = 1.702) -> Value:
    return x * op.sigmoid(x * alpha)


def _normalized(g: Emitter, x: Value, gamma: Value, beta: Value, epsilon: float) -> Value:
    beta = op.zeros_like(gamma) if beta is None else beta
    return op.nn.layer_norm(x, g.like(gamma, x), g.like(beta, x), [-1], epsilon)


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    g: Emitter,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value = None,
    bias: Value = None,
    *,
    epsilon: float = 1e-12,
) -> Value:
    total = _total(g, g.widened(x), *(t if t is None else g.widened(t) for t in (skip, bias)))
    if g.node.output_count == 1:
        return g.like(_normalized(g, total, gamma, beta, epsilon), x)
    result, *statistics = layer_norm(g, total, gamma, beta, epsilon=epsilon)
    return g.like(result, x), *statistics, g.like(total, x)


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    g: Emitter,
    tokens: Value,
    segments: Value,
    token_table: Value,
    position_table: Value,
    segment_table: Value,
    gamma: Value,
    beta: Value,
    mask: Value = None,
    positions: Value = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Value:
    """`mask_index_type` only says whether the second output is wanted."""

    def rows(table: Value, indices: Value) -> Value:
        return g.widened(op.take(table, indices, 0))

    batch, length = g.dims(tokens)
    total = _total(
        g,
        rows(token_table, tokens),
        rows(position_table, op.arange(length) if positions is None else positions),
        None if segments is None else rows(segment_table, segments),
    )
    lengths = op.zeros([batch], "int32") if mask is None else op.sum(mask, 1)
    result = _normalized(g, total, gamma, beta, epsilon)
    return g.like(result, token_table), lengths, g.like(total, token_table)


@converts("com.microsoft.Attention")
@in_working
def projected_attention(
    g: Emitter,
    x: Value,
    weight: Value,
    bias: Value = None,
    mask: Value = None,
    past: Value = None,
    score_bias: Value = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> Value:
    if past is not None:
        raise UnsupportedError("a cache")
    batch, length, _ = g.dims(x)
    widths: Sequence[Dim] = qkv_hidden_sizes or [g.dims(weight)[1] // 3] * 3
    parts = pieces(g, _total(g, op.matmul(x, weight), bias), widths, 2)
    query, key, value = (
        op.reshape(part, [batch, length, num_heads, width // num_heads])
        for part, width in zip(parts, widths, strict=True)
    )
    if mask is not None:
        penalty = op.where(_visible(g, mask, x), g.like(0, x), g.like(mask_filter_value, x))
        score_bias = _total(g, penalty, score_bias)
    causal_mask = "TopLeft" if unidirectional else None
    result = op.nn.attention(query, key, value, score_bias, scale or None, causal_mask)
    return op.reshape(result, [batch, length, widths[2]])


def _visible(g: Emitter, mask: Value, x: Value) -> Value:
    """Which keys each query sees, from the length of each row, or from a flag for each key."""
    (batch, length, _), dims = g.dims(x), g.dims(mask)
    if len(dims) == 1 and dims != [2 * batch]:
        return op.arange(length, dtype=g.dtype(mask)) < g.reshape(mask, [batch, 1, 1, 1])
    if len(dims) not in (2, 3):
        raise UnsupportedError(f"a mask of the shape {dims}")
    return op.expand_dims(mask > 0, [1, 2] if len(dims) == 2 else [1])
