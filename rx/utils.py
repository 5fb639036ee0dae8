"""Helpers for building IR, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.core._convert import convert_to_expr as convert_to_expr
    from rx.core._copy import *

__getattr__, __dir__ = facade(__name__, "rx.core._copy", "rx.core: convert_to_expr")
