"""Running IR on NumPy."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.ir._device import Device as Device
    from rx.ir._device import cpu as cpu
    from rx.ir._device import device as device
    from rx.ir._dtype import *
    from rx.ir._tensor import *
    from rx.runtime._interpreter import *
    from rx.runtime._trace import *
    from rx.runtime._values import *

__getattr__, __dir__ = facade(
    __name__,
    "._interpreter",
    "._values",
    "._trace",
    "rx.ir._device: Device cpu device",
    "rx.ir._dtype: DataType",
    "rx.ir._tensor: Tensor",
    "rx._late: load_module",
)
