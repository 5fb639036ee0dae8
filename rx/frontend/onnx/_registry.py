"""The converter of each operator, by its name with any domain but ONNX's own before it.

A converter takes the `Emitter`, the node's inputs by position and its attributes by keyword, and
returns a value or a tuple of them. So an attribute that a later opset made an input is one
parameter, and an attribute that the converter does not name is refused rather than ignored.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

# A tensor expression, a list of them for a sequence, or None for what is optional and absent.
Value: TypeAlias = Any
Converter: TypeAlias = Callable[..., Value]
Subgraph: TypeAlias = Callable[..., tuple[Value, ...]]  # From its inputs to its outputs.

_Function = TypeVar("_Function", bound=Converter)

CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[_Function], _Function]:
    def register(converter: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register
