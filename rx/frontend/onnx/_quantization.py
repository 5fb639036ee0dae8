"""Quantised tensors, and the products of them."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.frontend.onnx._convolution import conv_integer
from rx.frontend.onnx._elementwise import saturated
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._linear_algebra import matmul_integer
from rx.frontend.onnx._proto import dtype_from
from rx.frontend.onnx._registry import Value, converts
from rx.ir import DataType, UnsupportedError


def _spread(g: Emitter, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A parameter for the whole tensor, an axis or each block, made to broadcast against `x`."""
    if g.dims(parameter) in ([], [1]):
        return g.reshape(parameter, [])
    axis = g.axis(x, axis)
    if block_size:
        return op.take(parameter, op.arange(g.dims(x)[axis]) // block_size, axis)
    return g.along(parameter, axis, g.rank(x)) if g.rank(parameter) == 1 else parameter


def _has_operator(g: Emitter, dtype: DataType, scale: Value, block_size: int) -> bool:
    return dtype.is_int and dtype.bits >= 8 and g.dtype(scale) == "float32" and not block_size


@converts("QuantizeLinear")
def quantize(
    g: Emitter,
    x: Value,
    scale: Value,
    zero: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    declared = dtype_from(output_dtype) if output_dtype else DataType("uint8")
    dtype = declared if zero is None else g.dtype(zero)
    zero = op.zeros_like(scale, dtype) if zero is None else zero
    if precision:
        scale = g.cast(scale, dtype_from(precision))
    elif g.node.opset < 23:  # From then on, it divides in the type of the scale.
        scale = g.widened(scale)
    if _has_operator(g, dtype, scale, block_size):
        axis = -1 if g.dims(scale) in ([], [1]) else axis
        return op.quantize(g.like(x, scale), scale, zero, axis, dtype)
    scaled = g.cast(g.like(x, scale) / _spread(g, scale, x, axis, block_size), "float32")
    offset = _spread(g, g.cast(zero, "float32"), x, axis, block_size)
    shifted = (op.round(scaled) if dtype.is_int else scaled) + offset
    is_clipped = saturate or dtype.is_int or dtype.bits < 8
    return saturated(g, shifted, dtype) if is_clipped else g.cast(shifted, dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(g: Emitter, x: Value) -> Value:
    zero, one = g.like(0, x), g.like(1, x)
    low, high = op.minimum(op.min(x), zero), op.maximum(op.max(x), zero)
    scale = op.where(op.equal(low, high), one, (high - low) / 255)  # Older definitions give 0.
    zero_point = g.cast(op.round(op.clip(-low / scale, 0, 255)), "uint8")
    return op.quantize(x, scale, zero_point, -1, "uint8"), scale, zero_point


@converts("DequantizeLinear")
def dequantize(
    g: Emitter,
    x: Value,
    scale: Value,
    zero: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_from(output_dtype) if output_dtype else g.dtype(scale)
    if _has_operator(g, g.dtype(x), scale, block_size):
        zero = op.zeros_like(scale, g.dtype(x)) if zero is None else zero
        return op.dequantize(x, scale, zero, -1 if g.dims(scale) in ([], [1]) else axis, dtype)
    factor = _spread(g, g.cast(scale, "float32"), x, axis, block_size)
    wide = g.cast(x, "float32")
    if zero is not None:
        wide = wide - _spread(g, g.cast(zero, "float32"), x, axis, block_size)
    return g.cast(wide * factor, dtype)


def _requantized(g: Emitter, total: Value, scales: list[tuple[Value, int]], zero: Value) -> Value:
    """A sum of products in the result's type. `scales` are the operands' and the result's."""
    a, b, out = (_spread(g, g.cast(scale, "float64"), total, axis) for scale, axis in scales)
    rounded = op.round(g.cast(total, "float64") * (a * b / out))
    return saturated(
        g, rounded + _spread(g, g.cast(zero, "float64"), total, scales[2][1]), g.dtype(zero)
    )


@converts("QLinearMatMul")
def qlinear_matmul(
    g: Emitter,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    if not all(g.dtype(tensor).is_int for tensor in (a, b, zero)):
        raise UnsupportedError("8-bit floats")
    total = matmul_integer(g, a, b, a_zero, b_zero)
    return _requantized(g, total, [(a_scale, -2), (b_scale, -1), (scale, -2)], zero)


@converts("QLinearConv")
def qlinear_conv(
    g: Emitter,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value = None,
    **window: Any,
) -> Value:
    total = conv_integer(g, x, w, x_zero, w_zero, **window)
    total = total if bias is None else total + g.along(bias, 1, g.rank(x))
    return _requantized(g, total, [(x_scale, 1), (w_scale, 1), (scale, 1)], zero)
