"""Operators on `nn.Tensor`. Each calls rx's own, which checks it and says what it means."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend.nn._tensor import IntExpr as IntExpr
    from rx.frontend.nn._tensor import Tensor as Tensor
    from rx.frontend.nn._tensor import get_default_dtype as get_default_dtype
    from rx.frontend.nn._tensor import wrap_nested as wrap_nested
    from rx.frontend.nn.op._plain import *
    from rx.frontend.nn.op._layers import *
    from rx.frontend.nn.op._calls import *

    # For rx's other packages.
    from rx.frontend.nn.op._layers import resized
else:
    __getattr__, __dir__ = facade(__name__)
