"""Old forms of operators, in terms of the converters of today's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rx import op
from rx.arith import product
from rx.frontend.onnx._activation import prelu, selu
from rx.frontend.onnx._elementwise import cast, clip
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._linear_algebra import gemm
from rx.frontend.onnx._normalization import batch_norm
from rx.frontend.onnx._proto import onnx
from rx.frontend.onnx._random import dropout
from rx.frontend.onnx._registry import Converter, Value, converter_of, converts
from rx.frontend.onnx._resize import upsample
from rx.frontend.onnx._shapes import concat, pad

_LARGEST_FLOAT = float(np.finfo("float32").max)


def _aligned_at_axis(name: str) -> Converter:
    def convert(
        g: Emitter, x: Value, y: Value, *, axis: int | None = None, broadcast: int = 0
    ) -> Value:
        if broadcast and axis is not None:
            y = g.reshape(y, g.dims(y) + [1] * (g.rank(x) - g.axis(x, axis) - g.rank(y)))
        return converter_of(name, 7)(g, x, y)  # type: ignore[misc]

    return convert


for _name in "Add And Div Equal Greater Less Mul Or Pow Sub Xor".split():
    converts(_name, before=7)(_aligned_at_axis(_name))


@converts("Gemm", before=7)
def gemm_6(g: Emitter, *operands: Value, broadcast: int = 0, **options: Any) -> Value:
    """Without `broadcast`, the shapes are equal, and so broadcasting changes nothing."""
    return gemm(g, *operands, **options)


@converts("PRelu", before=7)
def prelu_6(g: Emitter, x: Value, slope: Value) -> Value:
    is_by_channel = g.rank(slope) == 1 and g.rank(x) > 1
    return prelu(g, x, g.along(slope, 1, g.rank(x)) if is_by_channel else slope)


@converts("Selu", before=6)
def selu_1(g: Emitter, x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return selu(g, x, alpha=alpha, gamma=gamma)


@converts("Clip", before=11)
def clip_6(
    g: Emitter, x: Value, *, min: float = -_LARGEST_FLOAT, max: float = _LARGEST_FLOAT
) -> Value:
    return clip(g, x, min, max)


@converts("Cast", before=6)
def cast_1(g: Emitter, x: Value, *, to: str | int) -> Value:
    return cast(g, x, to=onnx.TensorProto.DataType.Value(to) if isinstance(to, str) else to)


@converts("Concat", before=4)
def concat_1(g: Emitter, *parts: Value, axis: int = 1) -> Value:
    return concat(g, *parts, axis=axis)


@converts("Pad", before=2)
def pad_1(g: Emitter, x: Value, *, paddings: Sequence[int], **options: Any) -> Value:
    return pad(g, x, paddings, **options)


@converts("Tile", before=6)
def tile_1(g: Emitter, x: Value, tiles: Value, axis: Value) -> Value:
    repeats = [1] * g.rank(x)
    repeats[int(g.required(axis, "an axis")[0])] = int(g.required(tiles, "a count")[0])
    return op.tile(x, repeats)


@converts("Upsample", before=7)
def upsample_1(
    g: Emitter, x: Value, *, height_scale: float, width_scale: float, **options: Any
) -> Value:
    return upsample(g, x, [1, 1, height_scale, width_scale], **options)


converts("Resize", before=11)(upsample)


@converts("Dropout", before=7)
def dropout_6(g: Emitter, x: Value, *, is_test: int = 0, ratio: float = 0.5) -> Value:
    result, mask = dropout(g, x, ratio, g.tensor(not is_test, "bool"))
    return result, g.like(mask, x)


@converts("Dropout", before=10)
def dropout_7(g: Emitter, x: Value, *, ratio: float = 0.5) -> Value:
    return dropout_6(g, x, is_test=1, ratio=ratio)


@converts("BatchNormalization", before=7)
def batch_norm_6(g: Emitter, *inputs: Value, is_test: int = 0, **options: Any) -> Value:
    return _batch_norm(g, *inputs, training_mode=not is_test, **options)


@converts("BatchNormalization", before=14)
def batch_norm_7(g: Emitter, *inputs: Value, **options: Any) -> Value:
    return _batch_norm(g, *inputs, training_mode=g.node.output_count > 1, **options)


def _batch_norm(
    g: Emitter, x: Value, *parameters: Value, spatial: int = 1, **options: Any
) -> Value:
    if spatial or g.rank(parameters[0]) == 1:
        return batch_norm(g, x, *parameters, **options)
    batch, *features = g.dims(x)  # Each has statistics of its own.
    rows = g.reshape(x, [batch, product(features)])
    result, *moving = batch_norm(g, rows, *map(op.flatten, parameters), **options)
    return g.reshape(result, g.dims(x)), *(g.reshape(each, features) for each in moving)
