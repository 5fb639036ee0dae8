"""TVM's makers of kernels for trees of tokens. rx's cache attends to trees without any."""

from __future__ import annotations

from typing import Any, NoReturn

from rx.ir import UnsupportedError

__all__ = [
    "tree_attn",
    "tree_attn_cpu",
    "tree_attn_with_paged_kv_cache",
    "tree_attn_with_paged_kv_cache_cpu",
]


def tree_attn(*args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError(
        "rx makes no kernels for the layout of TVM's cache",
        "give the parent of each token to `begin_forward`, and attend through the cache",
    )


tree_attn_cpu = tree_attn_with_paged_kv_cache = tree_attn_with_paged_kv_cache_cpu = tree_attn
