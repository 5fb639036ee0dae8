"""Helpers for building IR, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.core._convert import convert_to_expr as convert_to_expr
    from rx.core._copy import *
    from rx.op._emit_te import gen_call_tir_inputs as gen_call_tir_inputs

__getattr__, __dir__ = facade(
    __name__, "rx.core._copy", "rx.core: convert_to_expr", "rx.op._emit_te: gen_call_tir_inputs"
)
