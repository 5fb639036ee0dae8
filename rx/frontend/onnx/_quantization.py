"""Quantised tensors, and the products of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from typing_extensions import Unpack

from rx import op
from rx.arith import Dim, ceil_div, product
from rx.frontend.onnx._convolution import Ints, Sliding, Window, kernel_of, spatial
from rx.frontend.onnx._elementwise import saturated
from rx.frontend.onnx._emitter import Emitter, Flag, Value, converts
from rx.frontend.onnx._proto import dtype_from
from rx.ir import DataType, UnsupportedError


def _spread(g: Emitter, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A parameter for the whole tensor, an axis or each block, made to broadcast against `x`."""
    if g.dims(parameter) in ([], [1]):
        return g.reshape(parameter, [])
    axis = g.axis(x, axis)
    if block_size:
        blocks = g.dims(x)
        blocks[axis] = ceil_div(blocks[axis], block_size)
        g.require_equal(g.dims(parameter), blocks, "the shape of a scale or zero point by blocks")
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
    saturate: Flag = 1,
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


class _Factor(NamedTuple):
    """One side of a sum of quantised products. Both fields broadcast against the result."""

    zero: Value
    sums: Callable[[], Value]  # Of its elements in each of the sums of products.


def _is_zero(g: Emitter, zero_point: Value) -> bool:
    return zero_point is None or not any(g.constants(zero_point) or [True])


def _centred_product(g: Emitter, total: Value, a: _Factor, b: _Factor, count: Dim) -> Value:
    """`sum((a - a.zero) * (b - b.zero))` from `total = sum(a * b)`, whose factors stay narrow.

    It is exact even where a term wraps around in int32.
    """
    if not _is_zero(g, a.zero):
        total = total - g.cast(a.zero, "int32") * b.sums()
    if _is_zero(g, b.zero):
        return total
    sums = a.sums()
    if not _is_zero(g, a.zero):
        sums = sums - g.cast(a.zero, "int32") * g.tensor(count, "int32")
    return total - g.cast(b.zero, "int32") * sums


@converts("MatMulInteger", "com.microsoft.MatMulInteger16")
def matmul_integer(
    g: Emitter, a: Value, b: Value, a_zero: Value = None, b_zero: Value = None
) -> Value:
    are_matrices = g.rank(a) > 1 and g.rank(b) > 1

    def factor(x: Value, zero: Value, summed: int) -> _Factor:
        if zero is not None and g.dims(zero) == [1]:
            zero = g.reshape(zero, [])
        elif zero is not None and g.rank(zero) == 1 and summed == -1 and are_matrices:
            zero = op.expand_dims(zero, 1)  # One for each row.
        axis = max(summed, -g.rank(x))
        return _Factor(zero, lambda: op.sum(g.cast(x, "int32"), axis, are_matrices))

    factors = factor(a, a_zero, -1), factor(b, b_zero, -2)
    return _centred_product(g, op.matmul(a, b, "int32"), *factors, g.dims(a)[-1])


@converts("ConvInteger")
def conv_integer(
    g: Emitter,
    x: Value,
    weight: Value,
    x_zero: Value = None,
    weight_zero: Value = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **sliding: Unpack[Sliding],
) -> Value:
    (channels, *taps), rank = g.dims(weight), g.rank(x)
    window = Window(g, x, kernel_of(g, weight, kernel_shape), sliding)
    if _is_zero(g, x_zero):
        x, padding = window.padding(g, x, 0)
    else:
        x, padding = g.emit(window.padded(g, x, x_zero)), [0] * len(window.pads)

    def convolved(filters: Value) -> Value:
        geometry = window.strides, padding, window.dilations, group
        return spatial(g, x, "conv{}d")(x, filters, *geometry, out_dtype="int32")

    def sums_of_x() -> Value:
        sums = convolved(op.ones([group, *taps], g.dtype(weight)))
        each = g.static(channels, "a number of channels") // group
        return sums if 1 in (group, each) else op.repeat(sums, each, 1)

    def sums_of_weight() -> Value:
        return g.along(op.sum(g.cast(weight, "int32"), list(range(1, rank))), 1, rank)

    left = _Factor(x_zero if x_zero is None else g.reshape(x_zero, []), sums_of_x)
    right = _Factor(
        weight_zero if weight_zero is None else g.along(op.flatten(weight_zero), 1, rank),
        sums_of_weight,
    )
    return _centred_product(g, convolved(weight), left, right, product(taps))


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
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **sliding: Unpack[Sliding],
) -> Value:
    total = conv_integer(g, x, w, x_zero, w_zero, group=group, kernel_shape=kernel_shape, **sliding)
    total = total if bias is None else total + g.along(bias, 1, g.rank(x))
    return _requantized(g, total, [(x_scale, 1), (w_scale, 1), (scale, 1)], zero)
