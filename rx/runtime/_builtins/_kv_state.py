"""The paged cache under TVM's names, and with its order of arguments."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any

from rx.ir import ArgumentError, Array, UnsupportedError, dtype_of
from rx.runtime._builtins._operands import instance, method, tensor
from rx.runtime._builtins._paged_cache import PagedCache, RopeMode, merge
from rx.runtime._builtins._recurrent_state import RecurrentState
from rx.topi import Rope, rope_kind

_LAYER_WINDOW = 1024  # TVM has no argument for it.


class AttnKind(IntEnum):
    """Heads with keys and values, latent attention, or heads that see the last 1024 tokens."""

    MHA = 0
    MLA = 1
    MHA_SLIDING = 3


def _create(
    limits: Sequence[int],
    layer_partition: Sequence[int],
    _: int,  # The heads of queries, which each call brings.
    kv_heads: int,
    qk_dim: int,
    v_dim: int,
    kinds: Sequence[int],
    is_disaggregated: int,
    rope_mode: int,
    rope_scale: float,
    rope_theta: float,
    ext_factors: Any,
    example: Array,
    *rope_settings: Any,
) -> PagedCache:
    """Where TVM takes kernels, rx takes how many features RoPE turns, and its scaling as JSON."""
    if len(rope_settings) != 2:
        remedy = "export the model with rx, or pass it an `rx.nn.llm.PagedCache`"
        raise UnsupportedError("this cache's RoPE is hidden in kernels for TVM's run time", remedy)
    if is_disaggregated:
        raise UnsupportedError("rx runs on one worker, so it cannot disaggregate a cache")
    if (layer_partition[0], layer_partition[-1]) != (0, len(kinds)):
        raise ArgumentError(f"the layers {tuple(layer_partition)} must go from 0 to {len(kinds)}")
    is_latent = AttnKind.MLA in kinds
    if len(set(kinds)) > 1 if is_latent else qk_dim != v_dim:
        raise UnsupportedError("keys and values differ in size only if all layers are latent")
    sequences, tokens, chunk, page_size, slides = limits
    rope = None
    if rope_mode:
        dims, scaling = rope_settings[0], json.loads(rope_settings[1])
        if rope_kind(scaling) == "longrope" and not isinstance(ext_factors, (int, type(None))):
            long, short = tensor(ext_factors, "`rope_ext_factors`", (dims,)).reshape(2, -1)
            scaling |= {"long_factor": long, "short_factor": short}
        rope = Rope(dims, rope_theta, scaling, rope_scale)
    spare_pages = 1 + 2 * sequences * bool(slides)  # A window starts and ends inside pages.
    return PagedCache(
        len(kinds),
        1 if is_latent else kv_heads,
        qk_dim,
        tokens + spare_pages * page_size,
        dtype_of(example),
        rope,
        rope_mode=RopeMode.INLINE if slides else rope_mode,
        page_size=page_size,
        windows=[_LAYER_WINDOW if kind == AttnKind.MHA_SLIDING else None for kind in kinds],
        latent_dim=v_dim if is_latent else None,
        max_batch_size=sequences,
        prefill_chunk_size=chunk,
    )


def _get_kv(cache: PagedCache, seq_id: int, start: int, stop: int, k: Array, v: Array) -> None:
    keys, values = instance(cache, PagedCache).get_kv(seq_id, start, stop)
    tensor(k, "the keys", keys.shape, keys.dtype)
    tensor(v, "the values", values.shape, values.dtype)
    k[...], v[...] = keys, values


def _get_latent(cache: PagedCache, seq_id: int, start: int, stop: int, kv: Array) -> None:
    keys, _ = instance(cache, PagedCache).get_kv(seq_id, start, stop)
    keys = keys.reshape(*keys.shape[:2], keys.shape[2] * keys.shape[3])
    tensor(kv, "`kv`", keys.shape, keys.dtype)[...] = keys


def _merge(_: PagedCache, out: Array, lse: Array, other: Array, other_lse: Array) -> Any:
    tensor(other, "the second output", tensor(out, "the output", [None] * 3).shape, out.dtype)
    merge(out, tensor(lse, "`lse`", out.shape[:2]), other, tensor(other_lse, "`lse`", lse.shape))
    return out, lse


def _of_cache(read: Callable[[PagedCache], Any]) -> Callable[[Any], Any]:
    return lambda cache: read(instance(cache, PagedCache))


def _of_either(name: str, state: Any, *args: Any) -> None:
    own = state if isinstance(state, RecurrentState) else instance(state, PagedCache)
    getattr(own, name)(*args)


_OF_SEQUENCES = "add_sequence remove_sequence fork_sequence popn clear begin_forward end_forward"
_OF_ATTENTION: dict[str, Callable[..., Any]] = {
    "append_mla_kv": method(PagedCache, "append_mla_kv"),
    "attention_with_fused_qkv": method(PagedCache, "attention_with_fused_qkv"),
    "commit_accepted_token_tree_nodes": method(PagedCache, "commit_accepted_token_tree_nodes"),
    "cross_attention": method(PagedCache, "cross_attention"),
    "debug_get_kv": _get_kv,
    "debug_get_kv_mla": _get_latent,
    "empty": _of_cache(lambda cache: not cache.lengths),
    "enable_sliding_window_for_seq": method(PagedCache, "enable_sliding_window"),
    "get_num_available_pages": _of_cache(lambda cache: cache.available_pages),
    "get_query_positions": method(PagedCache, "query_positions"),
    "get_total_sequence_length": _of_cache(lambda cache: sum(cache.lengths.values())),
    "merge_attn_output_inplace": _merge,
    "self_attention": method(PagedCache, "self_attention"),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "paged_attention_kv_cache_create": _create,
    **{f"kv_state_{name}": partial(_of_either, name) for name in _OF_SEQUENCES.split()},
    **{f"attention_kv_cache_{name}": function for name, function in _OF_ATTENTION.items()},
}
