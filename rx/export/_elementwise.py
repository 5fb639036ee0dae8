"""Converters for unary, binary and ternary operators, and for casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rx.export._converter import converts, widened
from rx.export._graph import Graph, Value
from rx.ir._errors import UnsupportedError
from rx.ir._exact import exact_array


def node_of(op_type: str) -> Callable[..., Value]:
    """The converter that passes its operands to one node."""
    return lambda g, *operands: g.op(op_type, *operands)


def _rounding(op_type: str) -> Callable[..., Value]:
    return lambda g, x: g.op(op_type, x) if x.dtype.is_float else x


def _comparison(op_type: str) -> Callable[..., Value]:
    def compare(g: Graph, a: Value, b: Value) -> Value:
        common = np.result_type(a.dtype.numpy, b.dtype.numpy).name
        return g.op(op_type, a.cast(common), b.cast(common))

    return compare


def _logical(op_type: str) -> Callable[..., Value]:
    return lambda g, *operands: g.op(op_type, *(x.cast("bool") for x in operands))


def _bitwise(op_type: str) -> Callable[..., Value]:
    def combine(g: Graph, *operands: Value) -> Value:
        if operands[0].dtype.is_float:
            raise UnsupportedError("ONNX does not have it for floats")
        return g.op(op_type if operands[0].dtype.is_bool else f"Bitwise{op_type}", *operands)

    return combine


_SAME_NAME = "abs acos acosh add asin asinh atan atanh cos cosh erf exp log sigmoid sin sinh sqrt"
_RENAMED = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"}
_RENAMED |= {"maximum": "Max", "minimum": "Min", "negative": "Neg"}
_COMPARISONS = {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}

for _name in (*_SAME_NAME.split(), "sign", "tan", "tanh", *_RENAMED):
    converts(_name)(node_of(_RENAMED.get(_name, _name.title())))
for _name in ("ceil", "floor", "round"):
    converts(_name)(_rounding(_name.title()))
for _name in ("equal", "less", "greater", *_COMPARISONS):
    converts(_name)(_comparison(_COMPARISONS.get(_name, _name.title())))
for _name in ("and", "or", "xor", "not"):
    converts(f"logical_{_name}", widens=False)(_logical(_name.title()))
    converts(f"bitwise_{_name}", widens=False)(_bitwise(_name.title()))

converts("not_equal")(lambda g, a, b: ~_comparison("Equal")(g, a, b))
converts("floor_divide")(lambda g, a, b: a // b)
converts("floor_mod")(lambda g, a, b: a % b)
converts("square")(lambda g, x: x * x)
converts("rsqrt")(lambda g, x: g.op("Reciprocal", g.op("Sqrt", x)))
converts("ewise_fma")(lambda g, a, b, c: a * b + c)
converts("astype wrap_param", widens=False)(lambda g, x: x)
converts("item", widens=False)(lambda g, x: g.op("Reshape", x, g.constant([], "int64")))
converts("isnan")(lambda g, x: g.op("IsNaN", as_float(x)))
converts("isinf")(lambda g, x: g.op("IsInf", as_float(x)))
converts("isfinite")(lambda g, x: g.op("Abs", as_float(x)) < math.inf)


def as_float(x: Value) -> Value:
    return x if x.dtype.is_float else x.cast("float32")


def in_full_precision(x: Value) -> Value:
    """A tensor in at least 32 bits, for sums that would overflow or drift in float16."""
    return x.cast("float32") if x.dtype == "float16" else x


@converts("where", widens=False)
def _where(g: Graph, condition: Value, a: Value, b: Value) -> Value:
    return g.op("Where", condition.cast("bool"), widened(a), widened(b))


@converts("trunc")
def _trunc(g: Graph, x: Value) -> Value:
    return g.op("Where", x < 0, g.op("Ceil", x), g.op("Floor", x)) if x.dtype.is_float else x


@converts("clip")
def _clip(g: Graph, x: Value, low: Value, high: Value) -> Value:
    if not x.dtype.is_float:  # A bound may be infinite, or beyond the dtype in another way.
        limits = np.iinfo(x.dtype.numpy)
        low, high = (
            bound
            if bound.data is None
            else g.constant(
                exact_array(min(max(bound.item(), limits.min), limits.max), x.dtype, "the bound")
            )
            for bound in (low, high)
        )
    return g.op("Clip", x, low.cast(x.dtype), high.cast(x.dtype))


@converts("mod")
def truncated_remainder(g: Graph, a: Value, b: Value) -> Value:
    return g.op("Mod", a, b, fmod=1) if a.dtype.is_float else a - a / b * b


def _power_of_two(g: Graph, exponent: Value) -> Value:
    """ONNX shifts only unsigned integers."""
    return g.op("BitShift", 1, exponent.cast("uint64"), direction="LEFT").cast(exponent.dtype)


converts("left_shift")(lambda g, a, b: a * _power_of_two(g, b))


@converts("right_shift")
def _right_shift(g: Graph, a: Value, b: Value) -> Value:
    # Flipping the bits of a negative number before and after fills in ones.
    flip = (0 - (a < 0).cast("int64")).cast("uint64")
    magnitude = g.op("BitwiseXor", a.cast("uint64"), flip)
    return g.op(
        "BitwiseXor", g.op("BitShift", magnitude, b.cast("uint64"), direction="RIGHT"), flip
    )


@converts("log_add_exp")
def _log_add_exp(g: Graph, a: Value, b: Value) -> Value:
    a, b = as_float(a), as_float(b)
    gap = g.op("Where", a.equals(b), 0, g.op("Abs", a - b))  # Equal infinities have no gap.
    return g.op("Max", a, b) + g.op("Log", 1 + g.op("Exp", -gap))


@converts("atan2")
def _atan2(g: Graph, y: Value, x: Value) -> Value:
    def is_negative(value: Value) -> Value:
        return (value < 0) | (1 / value < 0)  # The second holds for -0.0.

    y, x = as_float(y), as_float(x)
    height, width = g.op("Abs", y), g.op("Abs", x)
    slope = g.op("Where", height.equals(width), g.op("Sign", height), height / width)
    acute = g.op("Atan", slope)
    angle = g.op("Where", is_negative(x), math.pi - acute, acute)
    return g.op("Where", is_negative(y), -angle, angle)


def along(parameter: Value, axis: int, data: Value) -> Value:
    """A vector that runs along an axis of `data`, or one value for all, ready to broadcast."""
    trailing = ~axis % data.ndim if data.ndim else 0
    return parameter.unsqueeze(*range(1, 1 + trailing)) if parameter.ndim else parameter


@converts("quantize")
def _quantize(g: Graph, x: Value, scale: Value, zero: Value, *, axis: int, result: Any) -> Value:
    if not result.dtype.is_int:
        raise UnsupportedError(f"rounding to {result.dtype} is not exported")
    limits = np.iinfo(result.dtype.numpy)
    steps = g.op("Round", x.cast("float32") / along(scale, axis, x).cast("float32"))
    steps = steps.cast("float64" if result.dtype.bits > 16 else "")
    return g.op("Clip", steps + along(zero, axis, x).cast(steps.dtype), limits.min, limits.max)


@converts("dequantize")
def _dequantize(g: Graph, x: Value, scale: Value, zero: Value, *, axis: int) -> Value:
    exact = "float32" if x.dtype.is_float or zero.dtype.is_float else "int64"
    steps = x.cast(exact) - along(zero, axis, x).cast(exact)
    return steps.cast("float32") * along(scale, axis, x).cast("float32")
