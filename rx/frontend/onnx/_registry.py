"""The converter of each operator, by its name with any domain but ONNX's own before it.

A converter takes the `Emitter`, the node's inputs by position and its attributes by keyword, and
returns a value or a tuple of them. So an attribute that a later opset made an input is one
parameter, and an attribute that the converter does not name is refused rather than ignored. So
is a value outside the `Literal` that annotates one.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any, TypeAlias, TypeVar

# A tensor expression, a list of them for a sequence, or None for what is optional and absent.
Value: TypeAlias = Any
Converter: TypeAlias = Callable[..., Value]
Subgraph: TypeAlias = Callable[..., tuple[Value, ...]]  # From its inputs to its outputs.

_Function = TypeVar("_Function", bound=Converter)

_CONVERTERS: dict[str, dict[float, Converter]] = {}  # By the first opset that each is not for.


def converts(*operators: str, before: float = inf) -> Callable[[_Function], _Function]:
    def register(converter: _Function) -> _Function:
        for operator in operators:
            _CONVERTERS.setdefault(operator, {})[before] = converter
        return converter

    return register


def converter_of(operator: str, opset: int) -> Converter | None:
    forms = _CONVERTERS.get(operator, {})
    return forms.get(min((before for before in forms if opset < before), default=inf))
