"""Kernels as OpenCL and CUDA, the devices that run them, and their emulation."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.backend.gpu._devices import *

    # For rx's other packages.
    from rx.backend.gpu._devices import driver_of
else:
    __getattr__, __dir__ = facade(__name__)
