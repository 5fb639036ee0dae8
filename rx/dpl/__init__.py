"""Patterns over expressions and graphs, and rewriting by them."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.dpl._constructors import *
    from rx.dpl._pattern import *
    from rx.dpl._context import *
    from rx.dpl._rewriter import *
else:
    __getattr__, __dir__ = facade(__name__)
