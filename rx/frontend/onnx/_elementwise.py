"""Arithmetic, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Literal

import ml_dtypes
import numpy as np

from rx import op
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._proto import dtype_from
from rx.frontend.onnx._registry import Value, converts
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
# Those that take any number of operands fold from the left.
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
    "Max": op.maximum,
    "Min": op.minimum,
    "Mul": op.multiply,
    "Or": op.logical_or,
    "Sub": op.subtract,
    "Xor": op.logical_xor,
}


def _unary(function: Callable[[Value], Value]) -> Callable[..., Value]:
    return lambda g, x: function(x)


def _binary(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda g, x, *others: reduce(lambda a, b: function(g.emit(a), b), others, x)


for _name, _function in _UNARY.items():
    converts(_name)(_unary(_function))
for _name, _combine in _BINARY.items():
    converts(_name)(_binary(_combine))


@converts("Sum")
def sum_(g: Emitter, *operands: Value) -> Value:
    total = _binary(op.add)
    return (in_working(total) if len(operands) > 2 else total)(g, *operands)


@converts("Mean")
@in_working
def mean(g: Emitter, *operands: Value) -> Value:
    return sum_(g, *operands) / len(operands)


@converts("Reciprocal")
def reciprocal(g: Emitter, x: Value) -> Value:
    return 1 / x


@converts("Log1p")
@in_working
def log1p(g: Emitter, x: Value) -> Value:
    # Scaling by the part of `x` that survives the addition cancels the error of rounding it.
    rounded = 1 + x
    kept = rounded - 1
    corrected = op.where(op.equal(kept, x), op.log(rounded), op.log(rounded) * (x / kept))
    return op.where(op.equal(kept, g.like(0, x)), x, corrected)


@converts("Expm1")
@in_working
def expm1(g: Emitter, x: Value) -> Value:
    half = op.tanh(x / 2)
    return op.where(op.abs(x) < 1, 2 * half / (1 - half), op.exp(x) - 1)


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
def mod(g: Emitter, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return op.mod(x, y) if fmod else op.floor_mod(x, y)


@converts("BitShift")
def bit_shift(g: Emitter, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return op.left_shift(x, y) if direction == "LEFT" else op.right_shift(x, y)


@converts("IsInf")
def is_inf(g: Emitter, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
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


def saturated(g: Emitter, x: Value, dtype: DataType) -> Value:
    """`x` in a narrow dtype, whose largest value stands for all that are larger."""
    limits = (ml_dtypes.iinfo if dtype.is_int else ml_dtypes.finfo)(dtype.numpy)
    wide = x if g.dtype(x) == "float64" else g.cast(x, "float32")
    return g.cast(op.clip(wide, float(limits.min), float(limits.max)), dtype)


def _cast(g: Emitter, x: Value, dtype: DataType, saturate: int) -> Value:
    if dtype == g.dtype(x):
        return x
    if dtype == "float8_e8m0fnu":
        raise UnsupportedError("the element type FLOAT8E8M0")
    if dtype.is_float and (dtype.bits < 8 or (dtype.bits == 8 and saturate)):
        return saturated(g, x, dtype)
    return op.astype(x, dtype)


@converts("Cast")
def cast(g: Emitter, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """`round_mode` is only for FLOAT8E8M0, which is refused."""
    return _cast(g, x, dtype_from(to), saturate)


@converts("CastLike")
def cast_like(
    g: Emitter, x: Value, other: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    """`round_mode` is only for FLOAT8E8M0, which is refused."""
    return _cast(g, x, g.dtype(other), saturate)


@converts("BitCast")
def bit_cast(g: Emitter, x: Value, *, to: int) -> Value:
    dtype = dtype_from(to)
    if dtype.bits < 8 and not dtype.is_bool:
        raise UnsupportedError("elements narrower than a byte")
    return op.memory.view(x, dtype=dtype)
