"""Rewriting by patterns, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.dpl._rewriter import *

__getattr__, __dir__ = facade(__name__, "._rewriter")
