"""Patterns, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.dpl._constructors import *
    from rx.dpl._context import *
    from rx.dpl._pattern import *

__getattr__, __dir__ = facade(__name__, "._constructors", "._pattern", "._context")
