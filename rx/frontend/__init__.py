"""Importers of other frameworks' models."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend import nn as nn
    from rx.frontend._importing import *
    from rx.frontend._compare import *

# Type checkers would read all of ONNX and PyTorch for every `import rx`.
__getattr__, __dir__ = facade(__name__, unchecked=("onnx", "torch"))
