"""Attention through a paged cache, as a model calls it. `PagedCache` does the work."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from rx import op as R
from rx.arith.nodes import FloatImm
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
from rx.frontend.nn._tensor import IntExpr, Object, Tensor, unwrap, wrap
from rx.frontend.nn._trace import emit
from rx.frontend.nn.llm._sequence_attention import (  # TVM's users import these from here.
    _attention_sequence_prefill as _attention_sequence_prefill,
)
from rx.frontend.nn.llm._sequence_attention import (
    _attention_sequence_prefill_with_mask as _attention_sequence_prefill_with_mask,
)
from rx.frontend.nn.llm.position_embedding import (
    llama_rope_with_position_map as llama_rope_with_position_map,
)
from rx.ir import ArgumentError, ShapeError, UnsupportedError
from rx.runtime import AttnKind, RopeMode
from rx.topi import Rope

__all__ = ["AttnKind", "FlashInferPagedKVCache", "PagedKVCache", "RopeMode", "TIRPagedKVCache"]

_PREFIX = "vm.builtin.attention_kv_cache_"


class PagedKVCache(Object):
    """The keys and values of several sequences.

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
            "FlashInfer's kernels run on CUDA, and rx runs on the CPU",
            "use `TIRPagedKVCache`, which takes the same arguments",
        )
