"""Operators that make tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from rx import op
from rx.core import Constant, const
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._proto import dtype_from
from rx.frontend.onnx._registry import Value, converts
from rx.ir import UnsupportedError


@converts("Constant")
def constant(g: Emitter, **attributes: Any) -> Value:
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            return Constant(value)
        if name.startswith(("value_float", "value_int")):
            return const(value, "float32" if "float" in name else "int64")
    raise UnsupportedError("no numeric value")


@converts("ConstantOfShape")
def constant_of_shape(g: Emitter, shape: Value, *, value: Value = None) -> Value:
    fill = const(0, "float32") if value is None else Constant(value.reshape(()))
    return op.full(g.sizes(shape), fill)


@converts("EyeLike")
def eye_like(g: Emitter, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    return op.eye_like(x, k, dtype_from(dtype) if dtype else None)


@converts("Range")
def range_(g: Emitter, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """Narrow floats compute in float32, whatever `stash_type` says."""
    dtype = g.dtype(start)
    bounds = [g.known(bound) for bound in (start, limit, delta)]
    if dtype.is_int and None not in bounds:
        return op.arange(*(bound[0] for bound in bounds if bound), dtype=dtype)  # type: ignore[misc]
    exact = "int64" if dtype.is_int else "float64" if dtype.bits == 64 else "float32"
    start, limit, delta = (g.reshape(g.cast(bound, exact), []) for bound in (start, limit, delta))
    if dtype.is_int:
        steps = -((start - limit) // delta)
    else:  # In float32, the quotient could round down to a whole number.
        first, last, step = (g.cast(bound, "float64") for bound in (start, limit, delta))
        steps = op.ceil((last - first) / step)
    (count,) = g.sizes(g.cast(op.maximum(steps, g.like(0, steps)), "int64"))
    return g.cast(op.arange(count, dtype=exact) * delta + start, dtype)


@converts("OneHot")
def one_hot(g: Emitter, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, (classes,) = g.axis(indices, axis, added=1), g.sizes(g.cast(depth, "int64"))
    chosen = op.expand_dims(g.cast(indices, "int64"), axis)
    chosen = op.where(chosen < 0, chosen + g.tensor(classes), chosen)
    is_on = op.equal(chosen, g.along(op.arange(classes), axis, g.rank(chosen)))
    return op.where(is_on, op.take(values, g.tensor(1), 0), op.take(values, g.tensor(0), 0))
