"""The importer of ONNX models."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend.onnx._model import *
else:
    __getattr__, __dir__ = facade(__name__)
