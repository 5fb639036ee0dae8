"""Tensor expressions: arrays defined by a formula for each element."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.arith._build import *
    from rx.te._kernel import *
    from rx.te._operation import *
    from rx.te._tensor import *
    from rx.tir._intrinsics import *
    from rx.tir._reduce import comm_reducer as comm_reducer
    from rx.tir._reduce import max as max
    from rx.tir._reduce import min as min
    from rx.tir._reduce import sum as sum

__getattr__, __dir__ = facade(
    __name__,
    *"._operation ._tensor ._kernel rx.tir._intrinsics rx.arith._build".split(),
    "rx.tir._reduce: comm_reducer max min sum",
)
