"""Kernels for attention without a cache. They give the output, and the `lse` of `PagedKVCache`."""

from __future__ import annotations

from collections.abc import Callable
from math import log
from typing import Any

from rx import te
from rx.arith.nodes import Var
from rx.ir import ArgumentError, DataType, ShapeError
from rx.tir import PrimFunc


def _attention_sequence_prefill(
    h_kv: int, h_q: int, d: int, dtype: str, target: Any, causal: int = 0, sm_scale: float = 1.0
) -> PrimFunc:
    """A kernel of `q, k, v, output, lse`, which is the same for each `target`."""
    batch, queries, keys = _sizes()

    def sees(_: Any, row: Any, column: Any) -> Any:
        return column <= row + keys - queries if causal else True

    return _kernel((batch, queries, h_q, d), (batch, keys, h_kv, d), dtype, sm_scale, sees, [])


def _attention_sequence_prefill_with_mask(
    h_kv: int,
    h_q: int,
    d: int,
    dtype: str,
    target: Any,
    sm_scale: float = 1.0,
    *,
    mask_mode: str = "padded",
) -> PrimFunc:
    """With `valid_lens` after `v`. Padding follows the tokens, or causal ones follow it."""
    if mask_mode not in ("padded", "causal_padded_left"):
        raise ArgumentError(f'`mask_mode` is "padded" or "causal_padded_left", not {mask_mode!r}')
    batch, queries, keys = _sizes()
    lengths = te.placeholder((batch,), "int32", "valid_lens")

    def sees(b: Any, row: Any, column: Any) -> Any:
        if mask_mode == "padded":
            return te.all(row < lengths[b], column < lengths[b])
        return te.all(column >= keys - lengths[b], column <= row + keys - queries)

    shapes = (batch, queries, h_q, d), (batch, keys, h_kv, d)
    return _kernel(*shapes, dtype, sm_scale, sees, [lengths])


def _sizes() -> list[Var]:
    return [Var(name, "int64") for name in ("batch_size", "qo_len", "kv_len")]


def _kernel(
    q_shape: tuple[Any, ...],
    kv_shape: tuple[Any, ...],
    dtype: str,
    scale: float,
    sees: Callable[[Any, Any, Any], Any],
    masks: list[te.Tensor],
) -> PrimFunc:
    group, uneven = divmod(q_shape[2], kv_shape[2])
    if uneven:
        raise ShapeError(f"{q_shape[2]} heads of queries cannot share {kv_shape[2]} of keys")
    q = te.placeholder(q_shape, dtype, "q")
    k, v = (te.placeholder(kv_shape, dtype, name) for name in "kv")
    rows, keys, wide = q_shape[:3], kv_shape[1], DataType(dtype).working

    def reduced(name: str, shape: Any, reducer: Any, extent: Any, term: Any) -> Any:
        axis = te.reduce_axis((0, extent), "r")
        return te.compute(shape, lambda *index: reducer(term(*index, axis), axis), name)

    def product(b: Any, i: Any, h: Any, j: Any, d: Any) -> Any:
        return q[b, i, h, d].astype(wide) * k[b, j, h // group, d].astype(wide) * scale

    def visible(b: Any, i: Any, h: Any, j: Any) -> Any:
        return te.if_then_else(sees(b, i, j), scores[b, i, h, j], te.min_value(wide))

    def weight(b: Any, i: Any, h: Any, j: Any) -> Any:
        return te.if_then_else(sees(b, i, j), te.exp(scores[b, i, h, j] - peak[b, i, h]), 0)

    def share(b: Any, i: Any, h: Any, d: Any, j: Any) -> Any:
        value = te.if_then_else(sees(b, i, j), v[b, j, h // group, d].astype(wide), 0)
        return weights[b, i, h, j] * value

    scores = reduced("scores", (*rows, keys), te.sum, q_shape[3], product)
    peak = reduced("peak", rows, te.max, keys, visible)
    weights = te.compute((*rows, keys), weight, "weights")
    total = reduced("total", rows, te.sum, keys, weights)
    mixed = reduced("mixed", q_shape, te.sum, keys, share)
    # The peak alone adds 1 to the total, so only a row that sees nothing has less.
    out = te.compute(q_shape, lambda *i: (mixed[i] / te.max(total[i[:3]], 1)).astype(dtype), "out")
    lse = te.compute(rows, lambda *i: ((te.log(total[i]) + peak[i]) / log(2)).astype(dtype), "lse")
    return te.create_prim_func([q, k, v, *masks, out, lse]).without_attr("global_symbol")
