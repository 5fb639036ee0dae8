"""Tensor expressions: arrays defined by a formula for each element."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.te._operation import *
    from rx.te._kernel import *
    from rx.te._scan import *
    from rx.tir.intrinsics import *
    from rx.arith.builders import *
    from rx.tir import comm_reducer as comm_reducer
    from rx.tir import max as max
    from rx.tir import min as min
    from rx.tir import sum as sum

    # For rx's other packages.
    from rx.te._kernel import KernelWriter
    from rx.te._operation import operations_behind
else:
    __getattr__, __dir__ = facade(__name__)
