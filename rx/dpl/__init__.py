"""Patterns over expressions and graphs, and rewriting by them."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.dpl._constructors import *
    from rx.dpl._pattern import *
    from rx.dpl._context import *
    from rx.dpl._rewriter import *

    # For rx's other packages.
    from rx.dpl._apply import rewrite_until_settled
    from rx.dpl._matcher import Match, Matcher, same_dims, same_scalar
    from rx.dpl._pattern import as_pattern
else:
    __getattr__, __dir__ = facade(__name__)
