"""`T`: scalar expressions and the loop-level language."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.script._entry import macro as macro
    from rx.script._entry import prim_func as prim_func
    from rx.script._intrinsic_api import *
    from rx.script._kernel_api import *
    from rx.script._scalars import *

__getattr__, __dir__ = facade(
    __name__,
    "._scalars",
    "._kernel_api",
    "._entry: macro prim_func",
    "._intrinsic_api",
    "rx.tir._reduce",
    "rx.arith._build",
    "rx.arith._expr",
    "rx.ir: Target",
)
