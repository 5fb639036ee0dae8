"""Modules to other formats."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.export._onnx import *

    # For rx's other packages.
    from rx.export._tvm._program import lower_for_tvm
else:
    __getattr__, __dir__ = facade(__name__)
