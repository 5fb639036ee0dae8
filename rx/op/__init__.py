"""The operators, by family, and the decorator that defines one."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.op import builtin as builtin
    from rx.op import image as image
    from rx.op import inspect as inspect
    from rx.op import memory as memory
    from rx.op import nn as nn
    from rx.op import vm as vm
    from rx.op._basics import *
    from rx.op._binary import *
    from rx.op._calls import *
    from rx.op._cast import *
    from rx.op._create import *
    from rx.op._define import *
    from rx.op._einsum import *
    from rx.op._indexing import *
    from rx.op._join import *
    from rx.op._linear_algebra import *
    from rx.op._reshape import *
    from rx.op._rule import *
    from rx.op._search import *
    from rx.op._shape_values import *
    from rx.op._slicing import *
    from rx.op._statistics import *
    from rx.op._ternary import *
    from rx.op._unary import *

__getattr__, __dir__ = facade(
    __name__,
    "._binary",
    "._unary",
    "._linear_algebra",
    "._reshape",
    "._join",
    "._slicing",
    "._indexing",
    "._calls",
    "._statistics",
    "._cast",
    "._create",
    "._ternary",
    "._basics",
    "._einsum",
    "._search",
    "._shape_values",
    "._define: Fusion Trait call_op make_call operator",
    "._rule: Context Scalar Shape Tensor",
    submodules="builtin image inspect memory nn vm",
)
