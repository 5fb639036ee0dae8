"""The operators, by family, and the decorator that defines one."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.op._calls import *
    from rx.op._define import *
    from rx.op._elementwise import *
    from rx.op._indexing import *
    from rx.op._join import *
    from rx.op._reshape import *
    from rx.op._rule import *
    from rx.op._search import *
    from rx.op._slicing import *

__getattr__, __dir__ = facade(
    __name__,
    "._elementwise",
    "._reshape",
    "._join",
    "._slicing",
    "._indexing",
    "._calls",
    "._search",
    "._define: Fusion call_op make_call operator",
    "._rule: Context Scalar Shape Tensor",
    submodules="image nn",
)
