"""Running IR on NumPy."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.runtime._interpreter import *
    from rx.runtime._values import *
    from rx.runtime._trace import *
    from rx.ir import Device as Device
    from rx.ir import cpu as cpu
    from rx.ir import device as device
    from rx.ir import DataType as DataType
    from rx.ir._tensor import Tensor as Tensor
    from rx._late import load_module as load_module
else:
    __getattr__, __dir__ = facade(__name__)
