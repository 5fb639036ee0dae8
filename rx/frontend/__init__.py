"""Importers of other frameworks' models."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend import onnx as onnx
    from rx.frontend import torch as torch
    from rx.frontend._params import *
else:
    __getattr__, __dir__ = facade(__name__)
