"""The fused operators that ONNX Runtime's optimiser leaves in transformers."""

from __future__ import annotations

from collections.abc import Sequence

from rx import op
from rx.arith import Dim
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._normalization import layer_norm, rms_norm
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._registry import Value, converts
from rx.frontend.onnx._shapes import pieces
from rx.ir import UnsupportedError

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
def attention(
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
    unidirectional: int = 0,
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
