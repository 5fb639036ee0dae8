"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Literal

import numpy as np

from rx import op, topi
from rx.frontend._tensors import below_zero, expm1, log1p
from rx.frontend.onnx._emitter import (
    Converter,
    Emitter,
    Flag,
    Value,
    converter_of,
    converts,
    in_working,
)
from rx.frontend.onnx._proto import dtype_from, onnx
from rx.ir import DataType, UnsupportedError

_UNARY = {
    "Abs": op.abs,
    "Acos": op.acos,
    "Acosh": op.acosh,
    "Asin": op.asin,
    "Asinh": op.asinh,
    "Atan": op.atan,
    "Atanh": op.atanh,
    "BitwiseNot": op.bitwise_not,
    "Ceil": op.ceil,
    "Cos": op.cos,
    "Cosh": op.cosh,
    "Erf": op.erf,
    "Exp": op.exp,
    "Floor": op.floor,
    "IsNaN": op.isnan,
    "Log": op.log,
    "Neg": op.negative,
    "Not": op.logical_not,
    "Relu": op.nn.relu,
    "Round": op.round,
    "Sigmoid": op.sigmoid,
    "Sign": op.sign,
    "Sin": op.sin,
    "Sinh": op.sinh,
    "Sqrt": op.sqrt,
    "Tan": op.tan,
    "Tanh": op.tanh,
}
_BINARY = {
    "Add": op.add,
    "And": op.logical_and,
    "BitwiseAnd": op.bitwise_and,
    "BitwiseOr": op.bitwise_or,
    "BitwiseXor": op.bitwise_xor,
    "Div": op.divide,
    "Equal": op.equal,
    "Greater": op.greater,
    "GreaterOrEqual": op.greater_equal,
    "Less": op.less,
    "LessOrEqual": op.less_equal,
    "Mul": op.multiply,
    "Or": op.logical_or,
    "Sub": op.subtract,
    "Xor": op.logical_xor,
}


_LARGEST_FLOAT = float(np.finfo("float32").max)


def _unary(function: Callable[[Value], Value]) -> Callable[..., Value]:
    return lambda g, x: function(x)


def _binary(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda g, x, y: function(x, y)


def _variadic(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda g, x, *others: reduce(lambda a, b: function(g.emit(a), b), others, x)


def _aligned_at_axis(name: str) -> Converter:
    def convert(
        g: Emitter, x: Value, y: Value, *, axis: int | None = None, broadcast: int = 0
    ) -> Value:
        if broadcast and axis is not None:
            y = g.reshape(y, g.dims(y) + [1] * (g.rank(x) - g.axis(x, axis) - g.rank(y)))
        return converter_of(name, 7)(g, x, y)  # type: ignore[misc]

    return convert


for _name, _function in _UNARY.items():
    converts(_name)(_unary(_function))
for _name, _combine in _BINARY.items():
    converts(_name)(_binary(_combine))
for _name in "Add And Div Equal Greater Less Mul Or Pow Sub Xor".split():
    converts(_name, before=7)(_aligned_at_axis(_name))
converts("Max")(_variadic(op.maximum))
converts("Min")(_variadic(op.minimum))


@converts("Sum")
def sum_(g: Emitter, *operands: Value) -> Value:
    total = _variadic(op.add)
    return (in_working(total) if len(operands) > 2 else total)(g, *operands)


@converts("Mean")
@in_working
def mean(g: Emitter, *operands: Value) -> Value:
    return sum_(g, *operands) / len(operands)


@converts("Reciprocal")
def reciprocal(g: Emitter, x: Value) -> Value:
    return 1 / x


converts("Log1p")(in_working(_unary(log1p)))
converts("Expm1")(in_working(_unary(expm1)))


@converts("Pow")
def power(g: Emitter, x: Value, y: Value) -> Value:
    dtype = g.dtype(x)
    if dtype.is_int and not (g.dtype(y).is_int or _holds(dtype, g.constants(y))):
        return g.like(op.power(g.cast(x, "float64"), g.cast(y, "float64")), x)
    if dtype == g.dtype(y) or _holds(dtype, g.constants(y)):
        return op.power(x, g.like(y, x))
    is_short = all(d.working == "float32" or d.bits <= 16 for d in (dtype, g.dtype(y)))
    wide = "int64" if dtype.is_int else "float32" if is_short else "float64"
    return g.like(op.power(g.cast(x, wide), g.cast(y, wide)), x)


def _holds(dtype: DataType, numbers: list[float] | None) -> bool:
    with np.errstate(all="ignore"):
        return numbers is not None and np.array(numbers).astype(dtype.numpy).tolist() == numbers


@converts("Mod")
def mod(g: Emitter, x: Value, y: Value, *, fmod: Flag = 0) -> Value:
    return op.mod(x, y) if fmod else op.floor_mod(x, y)


@converts("BitShift")
def bit_shift(g: Emitter, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return op.left_shift(x, y) if direction == "LEFT" else op.right_shift(x, y)


@converts("IsInf")
def is_inf(g: Emitter, x: Value, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Value:
    if detect_negative and detect_positive:
        return op.isinf(x)
    if detect_negative or detect_positive:
        return op.logical_and(op.isinf(x), x < 0 if detect_negative else x > 0)
    return op.zeros_like(x, "bool")


@converts("Where")
def where(g: Emitter, condition: Value, x: Value, y: Value) -> Value:
    return op.where(condition, x, y)


@converts("Clip")
def clip(g: Emitter, x: Value, min: Value = None, max: Value = None) -> Value:
    x = x if min is None else op.maximum(x, g.like(min, x))
    return x if max is None else op.minimum(x, g.like(max, x))


@converts("Clip", before=11)
def clip_6(
    g: Emitter, x: Value, *, min: float = -_LARGEST_FLOAT, max: float = _LARGEST_FLOAT
) -> Value:
    return clip(g, x, min, max)


def saturated(g: Emitter, x: Value, dtype: DataType) -> Value:
    """`x` in a narrow dtype, whose largest value stands for all that are larger."""
    low, high = topi.extremes(dtype) if dtype.is_int else (dtype.finfo.min, dtype.finfo.max)
    wide = x if g.dtype(x) == "float64" else g.cast(x, "float32")
    return g.cast(op.clip(wide, float(low), float(high)), dtype)


def _cast(g: Emitter, x: Value, dtype: DataType, saturate: int) -> Value:
    if dtype == g.dtype(x):
        return x
    if dtype == "float8_e8m0fnu":
        raise UnsupportedError("the element type FLOAT8E8M0")
    if dtype.is_float and (dtype.bits < 8 or (dtype.bits == 8 and saturate)):
        return saturated(g, x, dtype)
    return op.astype(x, dtype)


@converts("Cast")
def cast(g: Emitter, x: Value, *, to: int, saturate: Flag = 1, round_mode: str = "up") -> Value:
    """`round_mode` is only for FLOAT8E8M0, which is refused."""
    return _cast(g, x, dtype_from(to), saturate)


@converts("Cast", before=6)
def cast_1(g: Emitter, x: Value, *, to: str | int) -> Value:
    return cast(g, x, to=onnx.TensorProto.DataType.Value(to) if isinstance(to, str) else to)


@converts("CastLike")
def cast_like(
    g: Emitter, x: Value, other: Value, *, saturate: Flag = 1, round_mode: str = "up"
) -> Value:
    """`round_mode` is only for FLOAT8E8M0, which is refused."""
    return _cast(g, x, g.dtype(other), saturate)


@converts("BitCast")
def bit_cast(g: Emitter, x: Value, *, to: int) -> Value:
    dtype = dtype_from(to)
    if dtype.bits < 8 and not dtype.is_bool:
        raise UnsupportedError("elements narrower than a byte")
    return op.memory.view(x, dtype=dtype)


# Activations with parameters. ONNX's definitions of some lose digits, or cast the parameters.


@converts("LeakyRelu")
def leaky_relu(g: Emitter, x: Value, *, alpha: float = 0.01) -> Value:
    return op.nn.leakyrelu(x, alpha)


@converts("PRelu")
def prelu(g: Emitter, x: Value, slope: Value) -> Value:
    return op.where(x < 0, x * slope, x)


@converts("PRelu", before=7)
def prelu_6(g: Emitter, x: Value, slope: Value) -> Value:
    is_by_channel = g.rank(slope) == 1 and g.rank(x) > 1
    return prelu(g, x, g.along(slope, 1, g.rank(x)) if is_by_channel else slope)


@converts("ThresholdedRelu")
@in_working
def thresholded_relu(g: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x > alpha, x, g.like(0, x))


@converts("Shrink")
@in_working
def shrink(g: Emitter, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    wide = x if g.dtype(x).is_float or bias == 0 else g.cast(x, "float64" if bias % 1 else "int64")
    limit, shift = g.tensor(lambd, "float32"), g.like(bias, wide)
    above = op.where(op.greater(x, limit), wide - shift, g.like(0, wide))
    return g.like(op.where(op.less(x, -limit), wide + shift, above), x)


@converts("Elu")
@in_working
def elu(g: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x < 0, expm1(below_zero(x)) * alpha, x)


@converts("Celu")
@in_working
def celu(g: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 0:
        raise UnsupportedError("an `alpha` of 0, by which it divides")
    return op.where(x < 0, expm1(below_zero(x) / alpha) * alpha, x)


@converts("Selu")
@in_working
def selu(
    g: Emitter, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return elu(g, x, alpha=alpha) * gamma


@converts("Selu", before=6)
def selu_1(g: Emitter, x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return selu(g, x, alpha=alpha, gamma=gamma)


@converts("Gelu")
def gelu(g: Emitter, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return op.nn.gelu_tanh(x) if approximate == "tanh" else op.nn.gelu(x)


@converts("HardSigmoid")
@in_working
def hard_sigmoid(g: Emitter, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return op.clip(x * alpha + beta, 0, 1)


@converts("Softplus")
def softplus(g: Emitter, x: Value) -> Value:
    # Past the threshold, the result must round to `x`.
    return op.nn.softplus(x, threshold=40.0 if g.dtype(x) == "float64" else 20.0)


@converts("Softsign")
@in_working
def softsign(g: Emitter, x: Value) -> Value:
    return x / (1 + op.abs(x))
