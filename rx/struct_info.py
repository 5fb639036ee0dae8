"""StructInfo, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.core._struct_info import *

__getattr__, __dir__ = facade(__name__, "rx.core._struct_info")
