"""Changes to one function that patterns, passes and importers share."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.rewrite._block_rewrite import *
    from rx.rewrite._unused import remove_all_unused as remove_all_unused

    # For rx's other packages.
    from rx.rewrite._canonicalize import canonicalize
    from rx.rewrite._common_subexpr import ValueKeys, eliminate_common_subexpr
    from rx.rewrite._redirector import Redirector
    from rx.rewrite._structure import map_blocks, with_bindings, with_blocks, with_parts
    from rx.rewrite._structure import with_sequences
    from rx.rewrite._unused import mere_checks, without_unused
else:
    __getattr__, __dir__ = facade(__name__)
