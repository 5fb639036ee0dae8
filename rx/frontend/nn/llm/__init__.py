"""What language models need: a paged cache for attention, and rotary position embedding."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend.nn.llm import kv_cache as kv_cache
    from rx.frontend.nn.llm import position_embedding as position_embedding
    from rx.frontend.nn.llm import tree_attn as tree_attn
    from rx.frontend.nn.llm.kv_cache import *
    from rx.frontend.nn.llm.position_embedding import llama_rope as llama_rope
    from rx.runtime import PagedCache as PagedCache
    from rx.topi import Rope as Rope
else:
    __getattr__, __dir__ = facade(__name__)
