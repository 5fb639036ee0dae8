"""A node computes narrow floats in `DataType.working` and rounds once, as rx's operators do."""

from __future__ import annotations

from functools import wraps
from typing import Any

from rx.core import Expr
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Converter, Value


def in_working(converter: Converter) -> Converter:
    """For a converter of several steps, any of which could overflow or round in 16 bits."""

    @wraps(converter)
    def convert(g: Emitter, *inputs: Value, **attributes: Any) -> Value:
        wide = [g.emit(g.widened(x)) if _is_half(g, x) else x for x in inputs]
        result = converter(g, *wide, **attributes)
        if result is NotImplemented or not any(_is_half(g, x) for x in inputs):
            return result
        results = result if isinstance(result, tuple) else (result,)
        return tuple(_narrowed(g, y, _model(g, i, inputs)) for i, y in enumerate(results))

    return convert


def _is_half(g: Emitter, x: Value) -> bool:
    """Narrower floats are only stored, and a node that takes them converts them itself."""
    return isinstance(x, Expr) and g.dtype(x) in ("float16", "bfloat16")


def _narrowed(g: Emitter, result: Value, model: Value) -> Value:
    is_due = _is_half(g, model) and isinstance(result, Expr) and g.dtype(result).is_float
    return g.like(result, model) if is_due else result


def _model(g: Emitter, output: int, inputs: tuple[Value, ...]) -> Value:
    """The input whose type an output has: by the schema, or else the first of floats."""
    tensors = [x for x in inputs if isinstance(x, Expr) and g.dtype(x).is_float]
    if schema := g.node.schema:
        wanted = schema.outputs[min(output, len(schema.outputs) - 1)].type_str
        pairs = zip(schema.inputs, inputs, strict=False)
        tensors[:0] = (x for formal, x in pairs if formal.type_str == wanted and x is not None)
    return tensors[0]
