"""Attention through a paged cache, as a model calls it, and kernels for attention without one."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from math import log
from typing import Any, NoReturn

from rx import op as R
from rx import te
from rx.arith.nodes import FloatImm, Var
from rx.core import (
    Expr,
    ObjectStructInfo,
    PrimValue,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    TupleGetItem,
    TupleStructInfo,
    convert_to_expr,
)
from rx.frontend.nn._tensor import IntExpr, Object, Tensor, emit, unwrap, wrap
from rx.frontend.nn.llm.position_embedding import (
    llama_rope_with_position_map as llama_rope_with_position_map,
)
from rx.ir import ArgumentError, DataType, ShapeError, UnsupportedError
from rx.runtime import AttnKind, RopeMode
from rx.tir import PrimFunc
from rx.topi import Rope

__all__ = ["AttnKind", "FlashInferPagedKVCache", "PagedKVCache", "RopeMode", "TIRPagedKVCache"]

_PREFIX = "vm.builtin.attention_kv_cache_"


class PagedKVCache(Object):
    """The keys and values of several sequences. `PagedCache` does the work.

    Tensors are (batch, length, heads, features). Their first two axes hold the tokens that
    `begin_forward` announced, in its order. An `lse` has no features: it is the base-2 logarithm
    of a softmax's denominator.
    """

    def attention_with_fused_qkv(
        self, layer_id: int, qkv: Tensor, num_qo_heads: int, sm_scale: float
    ) -> Tensor:
        """Apply RoPE, store the keys and values, and attend to each sequence so far.

        `qkv` has the heads of the queries, then those of the keys, then those of the values.
        """
        flat = _flat(qkv)
        out = TensorStructInfo([flat.shape[0], num_qo_heads, flat.shape[2]], qkv.dtype)
        return _like(qkv, self._attend("attention_with_fused_qkv", layer_id, sm_scale, [flat], out))

    def self_attention(
        self, layer_id: int, q: Tensor, k: Tensor, v: Tensor, sm_scale: float
    ) -> tuple[Tensor, Tensor]:
        """The output and `lse` of causal attention among the new tokens."""
        return self._with_lse("self_attention", layer_id, sm_scale, [q, k, v], v.shape[-1])

    def cross_attention(
        self, layer_id: int, q: Tensor, v_head_dim: int, sm_scale: float
    ) -> tuple[Tensor, Tensor]:
        """The same for the tokens of earlier passes, and in a decode for the stored new one."""
        return self._with_lse("cross_attention", layer_id, sm_scale, [q], v_head_dim)

    def append_mla_kv(self, layer_id: int, kv: Tensor) -> PagedKVCache:
        """Store the one head of latent attention. Go on with the cache that this returns."""
        flat = kv.reshape(_tokens(kv), kv.shape[3])
        call = self._call("append_mla_kv", ObjectStructInfo(), layer_id, flat)
        return PagedKVCache(_expr=call, _name="paged_kv_cache")

    def merge_attn_output_inplace(
        self,
        o_self_attn: Tensor,
        lse_self_attn: Tensor,
        o_cross_attn: Tensor,
        lse_cross_attn: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The output and `lse` of attention to the keys of both. It overwrites the first two."""
        parts = o_self_attn, lse_self_attn, o_cross_attn, lse_cross_attn
        flat = [x.reshape(_tokens(o_self_attn), *x.shape[2:]) for x in parts]
        results = TupleStructInfo([x._sinfo for x in flat[:2]])
        merged = emit(self._call("merge_attn_output_inplace", results, *flat), "merged")
        return _both_like(o_self_attn, merged)

    def get_query_positions(self, total_length: IntExpr) -> Tensor:
        """The position of each new token in its sequence."""
        call = self._call("get_query_positions", TensorStructInfo([total_length], "int32"))
        return wrap(call, "positions")

    def _with_lse(
        self, name: str, layer: int, scale: float, tensors: list[Tensor], features: int
    ) -> tuple[Tensor, Tensor]:
        q, flat = tensors[0], list(map(_flat, tensors))
        rows = flat[0].shape[:2]
        outs = [TensorStructInfo([*rows, features], q.dtype), TensorStructInfo(rows, "float32")]
        return _both_like(q, self._attend(name, layer, scale, flat, outs))

    def _attend(self, name: str, layer: int, scale: float, flat: list[Tensor], outs: Any) -> Expr:
        args = [self._expr, PrimValue(layer), PrimValue(FloatImm("float32", scale)), *unwrap(flat)]
        return emit(R.call_dps_packed(_PREFIX + name, args, outs), "attention")

    def _call(self, name: str, result: StructInfo, *args: Any) -> Expr:
        operands = map(convert_to_expr, unwrap([self, *args]))
        return R.call_pure_packed(_PREFIX + name, *operands, sinfo_args=result)


def _tokens(x: Tensor) -> IntExpr:
    if x.ndim != 4:
        raise ShapeError(f"the cache takes (batch, length, heads, features), not {x}")
    return x.shape[0] * x.shape[1]  # type: ignore[no-any-return]


def _flat(x: Tensor) -> Tensor:
    return x.reshape(_tokens(x), *x.shape[2:])


def _like(x: Tensor, result: Expr) -> Tensor:
    flat = wrap(result, "attention")
    return flat.reshape(*x.shape[:2], *flat.shape[1:])


def _both_like(x: Tensor, pair: Expr) -> tuple[Tensor, Tensor]:
    return _like(x, TupleGetItem(pair, 0)), _like(x, TupleGetItem(pair, 1))


class TIRPagedKVCache(PagedKVCache):
    """Makes a cache when the function runs. From Python, `PagedCache` does so in fewer words."""

    def __init__(
        self,
        attn_kind: str | Sequence[str],
        max_batch_size: IntExpr,
        max_total_seq_len: IntExpr,
        prefill_chunk_size: IntExpr,
        page_size: IntExpr,
        support_sliding_window: IntExpr,
        layer_partition: ShapeExpr,
        num_hidden_layers: int,
        num_attention_heads: int,
        num_key_value_heads: int,
        qk_head_dim: int,
        v_head_dim: int,
        mla_original_qk_head_dim: int,
        mla_original_v_head_dim: int,
        rope_mode: RopeMode,
        rope_scale: float,
        rope_theta: float,
        rope_scaling: Mapping[str, Any] | None,
        rope_ext_factors: Expr | None,
        rotary_dim: int | None,
        enable_disaggregation: bool,
        dtype: str,
        target: Any,
        name: str = "paged_kv_cache",
    ) -> None:
        """`attn_kind` is "mha", "mha_sliding" or "mla", for all layers or for each.

        rx makes no kernels for a cache. So it has no use for `target`, and each call brings
        `mla_original_qk_head_dim` and `mla_original_v_head_dim`.
        """
        names = [attn_kind] * num_hidden_layers if isinstance(attn_kind, str) else list(attn_kind)
        kinds = {kind.name.lower(): kind.value for kind in AttnKind}
        if len(names) != num_hidden_layers or not kinds.keys() >= set(names):
            wanted = f"one of {list(kinds)}, or one for each of {num_hidden_layers} layers"
            raise ArgumentError(f"`attn_kind` must be {wanted}, not {attn_kind!r}")
        rotary_dim, rope_scaling = rotary_dim or qk_head_dim, dict(rope_scaling or {})
        if RopeMode(rope_mode):
            Rope(rotary_dim, rope_theta, rope_scaling).frequency(0)  # It fails now, if at all.
        limits = max_batch_size, max_total_seq_len, prefill_chunk_size, page_size
        args = (
            ShapeExpr([*limits, support_sliding_window]),
            layer_partition,
            *(num_attention_heads, num_key_value_heads, qk_head_dim, v_head_dim),
            ShapeExpr([kinds[name] for name in names]),
            int(enable_disaggregation),
            int(rope_mode),
            *(x if isinstance(x, int) else _double(x) for x in (rope_scale, rope_theta)),
            0 if rope_ext_factors is None else unwrap(rope_ext_factors),
            R.zeros((), dtype),
            rotary_dim,
            json.dumps(rope_scaling, default=lambda array: array.tolist()),
        )
        create = "vm.builtin.paged_attention_kv_cache_create"
        call = R.call_pure_packed(
            create, *map(convert_to_expr, args), sinfo_args=ObjectStructInfo()
        )
        super().__init__(_expr=call, _name=name)


def _double(number: float) -> PrimValue:
    return PrimValue(FloatImm("float64", number))


class FlashInferPagedKVCache(PagedKVCache):
    def __init__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "rx has none of FlashInfer's kernels for CUDA, and its cache runs on the CPU",
            "use `TIRPagedKVCache`, which takes the same arguments",
        )


# TVM's users import these makers of kernels. Each gives the output, and the `lse` of the cache.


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
