"""Random tensors, all derived from uniform and normal draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rx import op
from rx.arith import Dim
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._proto import dtype_from
from rx.frontend.onnx._registry import Converter, Value, converts
from rx.ir import DataType, UnsupportedError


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
