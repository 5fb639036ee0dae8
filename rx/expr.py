"""Graph-level expressions, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.core import *
    from rx.op._emit_te import te_tensor as te_tensor

__getattr__, __dir__ = facade(__name__, "rx.core", "rx.ir: GlobalVar", "rx.op._emit_te: te_tensor")
