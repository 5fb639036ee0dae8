"""Modules to other formats."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.export._onnx import *
else:
    __getattr__, __dir__ = facade(__name__)
