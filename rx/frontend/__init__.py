"""Importers of other frameworks' models."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend._params import *

__getattr__, __dir__ = facade(__name__, "._params", submodules="onnx torch")
