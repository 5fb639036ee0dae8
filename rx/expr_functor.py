"""Visitors and mutators, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.core._mutator import *
    from rx.core._visitor import *

__getattr__, __dir__ = facade(__name__, "rx.core._visitor", "rx.core._mutator")
