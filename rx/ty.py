"""Static types, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.ir._type import *

__getattr__, __dir__ = facade(__name__, "rx.ir._type")
