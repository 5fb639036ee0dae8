"""Operators that make tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rx import op
from rx.arith import Dim
from rx.core import Constant, const
from rx.frontend.onnx._emitter import Converter, Emitter, Value, converts, in_working
from rx.frontend.onnx._proto import dtype_from
from rx.ir import DataType, UnsupportedError


@converts("Constant")
def constant(g: Emitter, **attributes: Any) -> Value:
    ((name, value),) = attributes.items()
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
    g.require_each(op.not_equal(delta, 0), f"the step of `{g.node.name}` is 0")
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
    g.require_equal(g.dims(values), [2], "the shape of the values")
    chosen = op.expand_dims(g.cast(indices, "int64"), axis)
    chosen = op.where(chosen < 0, chosen + g.tensor(classes), chosen)
    is_on = op.equal(chosen, g.along(op.arange(classes), axis, g.rank(chosen)))
    return op.where(is_on, op.take(values, g.tensor(1), 0), op.take(values, g.tensor(0), 0))


# Random tensors, all derived from uniform and normal draws


def _drawn(
    g: Emitter, draw: Callable[..., Value], dims: Sequence[Dim], dtype: str, seed: float | None
) -> Value:
    if seed is not None and g.is_in_loop:
        # ONNX's reference repeats the draws at each step, and ONNX Runtime does not.
        raise UnsupportedError("a `seed` inside a loop")
    return g.emit(draw(dims, dtype, None if seed is None else int(seed) % 2**32))


def _normal(
    g: Emitter,
    dims: Sequence[Dim],
    dtype: DataType,
    *,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    if (mean, scale) == (0, 1):
        return _drawn(g, op.random_normal, dims, dtype, seed)
    return g.cast(_drawn(g, op.random_normal, dims, dtype.working, seed) * scale + mean, dtype)


def _uniform(
    g: Emitter,
    dims: Sequence[Dim],
    dtype: DataType,
    *,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Value:
    if (low, high) == (0, 1):
        return _drawn(g, op.random_uniform, dims, dtype, seed)
    share = _drawn(g, op.random_uniform, dims, "float64", seed)  # `high - low` may not fit less.
    result = g.cast(share * (high - low) + low, dtype)
    last = np.nextafter(*np.array([high, low]).astype(dtype.numpy))  # Rounding may reach `high`.
    return (op.minimum if low <= high else op.maximum)(result, g.tensor(last, dtype))


def _of_shape(distribution: Converter) -> Converter:
    def convert(g: Emitter, *, shape: Sequence[int], dtype: int = 1, **options: Any) -> Value:
        return distribution(g, shape, dtype_from(dtype), **options)

    return convert


def _like(distribution: Converter) -> Converter:
    def convert(g: Emitter, x: Value, *, dtype: int = 0, **options: Any) -> Value:
        return distribution(g, g.dims(x), dtype_from(dtype) if dtype else g.dtype(x), **options)

    return convert


converts("RandomNormal")(_of_shape(_normal))
converts("RandomNormalLike")(_like(_normal))
converts("RandomUniform")(_of_shape(_uniform))
converts("RandomUniformLike")(_like(_uniform))


@converts("Bernoulli")
def bernoulli(g: Emitter, p: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    is_drawn = _uniform(g, g.dims(p), g.dtype(p).working, seed=seed) < g.widened(p)
    return g.cast(is_drawn, dtype_from(dtype) if dtype else g.dtype(p))


@converts("Multinomial")
def multinomial(
    g: Emitter, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    # In float32, what the running totals lose would be the chance of the last class.
    chances = op.nn.softmax(g.cast(logits, "float64"), 1)
    batch, _ = g.dims(logits)
    column = [batch * sample_size, 1]
    samples = _drawn(g, op.random_uniform, column, "float64", seed)
    rows = op.reshape(op.arange(column[0]) // sample_size, column)
    drawn = op.multinomial_from_uniform(chances, samples, rows, dtype_from(dtype))
    return g.reshape(drawn, [batch, sample_size])


@converts("Dropout")
def dropout(
    g: Emitter, x: Value, ratio: Value = None, training: Value = None, *, seed: int | None = None
) -> Value:
    def kept() -> Value:
        return x, op.ones_like(x, "bool")

    @in_working
    def dropped(g: Emitter, x: Value) -> Value:
        share = g.reshape(g.like(0.5 if ratio is None else ratio, x), [])
        mask = g.emit(_uniform(g, g.dims(x), g.dtype(x), seed=seed) >= share)
        return x * g.like(mask, x) / (1 - share), mask

    if training is None or (ratio is not None and g.constants(ratio) == [0]):
        return kept()
    return g.branch(training, lambda: dropped(g, x), kept)


@converts("Dropout", before=7)
def dropout_6(g: Emitter, x: Value, *, is_test: int = 0, ratio: float = 0.5) -> Value:
    result, mask = dropout(g, x, ratio, g.tensor(not is_test, "bool"))
    return result, g.like(mask, x)


@converts("Dropout", before=10)
def dropout_7(g: Emitter, x: Value, *, ratio: float = 0.5) -> Value:
    return dropout_6(g, x, is_test=1, ratio=ratio)
