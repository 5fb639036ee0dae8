"""`T`: scalar expressions and the loop-level language."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.script._scalars import *
    from rx.script._kernel_api import *
    from rx.script._entry import macro as macro
    from rx.script._entry import prim_func as prim_func
    from rx.script._intrinsic_api import *
    from rx.tir import CommReducer as CommReducer
    from rx.tir import Reduce as Reduce
    from rx.script._kernel_builder import *
    from rx.tir import BufferLoad as BufferLoad
    from rx.tir import max as max
    from rx.tir import min as min
    from rx.tir import sum as sum
    from rx.arith.builders import *  # type: ignore[assignment, unused-ignore]
    from rx.arith.nodes import *  # type: ignore[assignment, unused-ignore]
    from rx.ir import Target as Target

    # For rx's other packages.
    from rx.script._kernel_draft import Draft, current_draft

# Type checkers see this too, since some of the names are computed.
__getattr__, __dir__ = facade(__name__)
