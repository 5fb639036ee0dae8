"""Converters for the operators that make tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx.core import Call
from rx.export._converter import converts, widened
from rx.export._draws import seeded_draws
from rx.export._graph import Graph, Value


def filled(g: Graph, shape: Value, value: Any, dtype: str) -> Value:
    element = value if isinstance(value, Value) else g.constant(value)
    return widened(element.cast(dtype)).expand(shape)


converts("full")(lambda g, shape, value, *, result: filled(g, shape, value, result.dtype))
converts("zeros")(lambda g, shape, *, result: filled(g, shape, 0, result.dtype))
converts("ones")(lambda g, shape, *, result: filled(g, shape, 1, result.dtype))
converts("full_like")(lambda g, x, value, *, result: filled(g, x.shape, value, result.dtype))
converts("zeros_like")(lambda g, x, *, result: filled(g, x.shape, 0, result.dtype))
converts("ones_like")(lambda g, x, *, result: filled(g, x.shape, 1, result.dtype))
converts("tril")(lambda g, x, k: g.op("Trilu", x, k.cast("int64"), upper=0))
converts("triu")(lambda g, x, k: g.op("Trilu", x, k.cast("int64"), upper=1))


@converts("eye")
def _eye(g: Graph, *scalars: Value) -> Value:
    rows, columns, k = (scalar.cast("int64") for scalar in scalars)
    return (g.arange(rows) + k).unsqueeze(1).equals(g.arange(columns))


converts("eye_like")(lambda g, x, k: _eye(g, x.size(0), x.size(1), k))


@converts("arange")
def _arange(g: Graph, *bounds: Value) -> Value:
    if not any(bound.dtype.is_float for bound in bounds):
        return g.op("Range", *(bound.cast("int64") for bound in bounds))
    start, end, step = (bound.cast("float64") for bound in bounds)
    count = g.op("Ceil", (end - start) / step).cast("int64")
    return g.arange(count).cast("float64") * step + start


@converts("hamming_window")
def _hamming_window(g: Graph, size: Value, periodic: Value, alpha: Value, beta: Value) -> Value:
    size = size.cast("int64")
    period = (size - 1 + periodic.cast("int64")).cast("float64")
    wave = g.op("Cos", g.arange(size).cast("float64") * (2 * math.pi) / period)
    return g.op("Where", size.equals(1), 1, alpha.cast("float64") - beta.cast("float64") * wave)


@converts("one_hot")
def _one_hot(g: Graph, indices: Value, on: Value, off: Value, *, depth: int, axis: int) -> Value:
    axis %= indices.ndim + 1
    classes = g.arange(depth).unsqueeze(*range(1, 1 + indices.ndim - axis))
    return g.op("Where", indices.cast("int64").unsqueeze(axis).equals(classes), on, off)


def _drawing(op_type: str) -> Callable[..., Value]:
    def draw(g: Graph, shape: Value, *, seed: int | None = None, call: Call, result: Any) -> Value:
        if seed is not None:
            return g.constant(seeded_draws(call))
        drawn = g.op(op_type, g.constant(0, result.dtype.working).expand(shape))
        if op_type == "RandomNormalLike" or drawn.dtype == result.dtype:
            return drawn
        steps = 2.0 / float(result.dtype.finfo.eps)
        return g.op("Floor", drawn * steps) / steps  # Rounding to the nearest could give 1.

    return draw


converts("random_uniform")(_drawing("RandomUniformLike"))
converts("random_normal")(_drawing("RandomNormalLike"))
