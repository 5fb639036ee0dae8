"""Converters for unary, binary and ternary operators, and for casts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rx import topi
from rx.export._converter import converts, widened
from rx.export._graph import Graph, Value
from rx.ir import UnsupportedError


def node_of(op_type: str) -> Callable[..., Value]:
    """The converter that passes its operands to one node."""
    return lambda g, *operands: g.op(op_type, *operands)


def _rounding(op_type: str) -> Callable[..., Value]:
    return lambda g, x: g.op(op_type, x) if x.dtype.is_float else x


def _comparison(op_type: str) -> Callable[..., Value | None]:
    return lambda g, a, b: g.op(op_type, a, b) if a.dtype == b.dtype else None


def _logical(op_type: str) -> Callable[..., Value]:
    return lambda g, *operands: g.op(op_type, *(x.cast("bool") for x in operands))


def _bitwise(op_type: str) -> Callable[..., Value]:
    def combine(g: Graph, *operands: Value) -> Value:
        is_bool = _only_whole(operands[0]).dtype.is_bool
        return g.op(op_type if is_bool else f"Bitwise{op_type}", *operands)

    return combine


_SAME_NAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp log sin sinh sqrt"
_RENAMED = {"multiply": "Mul", "maximum": "Max", "minimum": "Min", "negative": "Neg"}
_COMPARISONS = {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}

for _name in (*_SAME_NAME.split(), "tan", "tanh", *_RENAMED):
    converts(_name)(node_of(_RENAMED.get(_name, _name.title())))
for _name in ("ceil", "floor", "round"):
    converts(_name)(_rounding(_name.title()))
for _name in ("equal", "less", "greater", *_COMPARISONS):
    converts(_name)(_comparison(_COMPARISONS.get(_name, _name.title())))
for _name in ("and", "or", "xor", "not"):
    converts(f"logical_{_name}", widens=False)(_logical(_name.title()))
    converts(f"bitwise_{_name}", widens=False)(_bitwise(_name.title()))

converts("not_equal")(lambda g, a, b: ~a.equals(b) if a.dtype == b.dtype else None)
converts("sign")(lambda g, x: g.op("Sign", in_full_precision(x)))
converts("square")(lambda g, x: x * x)
converts("rsqrt")(lambda g, x: g.op("Reciprocal", g.op("Sqrt", x)))
# Unlike its definition, this takes bools too, as `rx.run` does.
converts("ewise_fma")(
    lambda g, a, b, c: in_full_precision(a) * in_full_precision(b) + in_full_precision(c)
)
converts("astype wrap_param", widens=False)(lambda g, x: x)
converts("isnan")(lambda g, x: g.op("IsNaN", as_float(x)))
converts("isinf")(lambda g, x: g.op("IsInf", as_float(x)))
converts("isfinite")(lambda g, x: g.op("Abs", as_float(x)) < math.inf)


def _is_zero(x: Value, is_negative: bool) -> bool:
    is_number = x.dtype.is_float and x.data is not None and x.dims == ()
    return is_number and x.item() == 0 and x.keeps_zeros != is_negative


# ONNX Runtime drops the addition of a zero, though that turns -0.0 into 0.0.


@converts("add")
def _add(g: Graph, a: Value, b: Value) -> Value:
    a, b = (b, a) if _is_zero(a, is_negative=False) else (a, b)
    return b - -a if _is_zero(b, is_negative=False) else a + b


@converts("subtract")
def _subtract(g: Graph, a: Value, b: Value) -> Value:
    return _add(g, a, -b) if _is_zero(b, is_negative=True) else a - b


@converts("sigmoid")
def _sigmoid(g: Graph, x: Value) -> Value:
    """ONNX Runtime's own is accurate only relative to 1, and gives 0 from -18 down."""
    return g.op("Reciprocal", 1 + g.op("Exp", -in_full_precision(x)))


@converts("item", widens=False)
def _item(g: Graph, x: Value, *, result: Any) -> Value:
    number = x.reshape([])
    if result.dtype.is_int and not x.dtype.is_bool and x.dtype != result.dtype:
        whole = _trunc(g, in_full_precision(number))
        held = whole.cast(result.dtype)
        is_kept = widened(held.cast(whole.dtype)).equals(widened(whole))
        is_kept &= (widened(held) < 0).equals(widened(whole) < 0)
        g.require(is_kept, f"R.item needs a number that {result.dtype} can hold")
    return number


def as_float(x: Value) -> Value:
    return x if x.dtype.is_float else x.cast("float32")


def only_float(x: Value) -> Value:
    if not x.dtype.is_float:
        raise UnsupportedError("ONNX has it only for floats")
    return x


def _only_whole(x: Value) -> Value:
    if x.dtype.is_float:
        raise UnsupportedError("ONNX does not have it for floats")
    return x


def in_full_precision(x: Value) -> Value:
    """A tensor in at least 32 bits, for sums that would overflow or drift in float16."""
    return x.cast(x.dtype.working)


@converts("where", widens=False)
def _where(g: Graph, condition: Value, a: Value, b: Value) -> Value:
    return g.op("Where", condition.cast("bool"), widened(a), widened(b))


@converts("trunc")
def _trunc(g: Graph, x: Value) -> Value:
    return g.op("Where", x < 0, g.op("Ceil", x), g.op("Floor", x)) if x.dtype.is_float else x


@converts("clip")
def _clip(g: Graph, x: Value, *bounds: Value, result: Any) -> Value | None:
    """The node passes over a bound that is NaN, and cannot take one beyond the dtype."""
    for bound in bounds:
        if bound.data is None and bound.dtype.is_float and result.dtype.is_int:
            g.require(g.op("Floor", bound).equals(bound), "R.clip of integers needs whole bounds")
    if any(bound.data is None or math.isnan(bound.item()) for bound in bounds):
        return None
    return g.op("Clip", x, *(topi.saturated(bound.item(), result.dtype) for bound in bounds))


def _truncated_remainder(a: Value, b: Value) -> Value:
    return a.graph.op("Mod", a, b, fmod=1) if a.dtype.is_float else a - a / b * b


def _division(divide: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def safely(g: Graph, a: Value, b: Value) -> Value:
        if b.dtype.is_float or b.dtype.is_unsigned or (b.data is not None and -1 not in b.data):
            return divide(a, b)
        # The lowest integer over -1 would end the runtime's process, so both signs change.
        sign = g.op("Where", b.equals(-1), g.constant(-1, b.dtype), 1)
        return divide(a * sign, b * sign)

    return safely


converts("divide")(_division(operator.truediv))
converts("mod")(_division(_truncated_remainder))
converts("floor_divide")(_division(lambda a, b: in_full_precision(a) // in_full_precision(b)))
converts("floor_mod")(_division(operator.mod))


@converts("power")
def _power(g: Graph, base: Value, exponent: Value) -> Value:
    if base.dtype.is_float:
        return g.op("Pow", base, exponent)
    # ONNX Runtime's goes through float64, so this squares and multiplies.
    is_natural = exponent.data is not None and exponent.data.min(initial=0) >= 0
    bits = int(exponent.data.max(initial=1)).bit_length() if is_natural else base.dtype.bits
    result, square = g.constant(1, base.dtype), base
    for mask in np.ones(bits, base.dtype.numpy) << np.arange(bits, dtype=base.dtype.numpy):
        result *= g.op("Where", g.op("BitwiseAnd", exponent, mask).equals(0), 1, square)
        square *= square
    if is_natural or base.dtype.is_unsigned:
        return result
    return g.op("Where", (exponent < 0) & ~g.op("Abs", base).equals(1), 0, result)


def _power_of_two(g: Graph, exponent: Value) -> Value:
    """ONNX shifts only unsigned integers."""
    return g.op("BitShift", 1, exponent.cast("uint64"), direction="LEFT").cast(exponent.dtype)


converts("left_shift")(lambda g, a, b: _only_whole(a) * _power_of_two(g, b))


@converts("right_shift")
def _right_shift(g: Graph, a: Value, b: Value) -> Value:
    # Flipping the bits of a negative number before and after fills in ones.
    flip = (0 - (_only_whole(a) < 0).cast("int64")).cast("uint64")
    magnitude = g.op("BitwiseXor", a.cast("uint64"), flip)
    return g.op(
        "BitwiseXor", g.op("BitShift", magnitude, b.cast("uint64"), direction="RIGHT"), flip
    )


@converts("log1p")
def _log1p(g: Graph, x: Value) -> Value:
    """For scalar expressions. ONNX has none, so this makes up for what the sum rounds away."""
    kept = 1 + x - 1
    rise = g.op("Log", 1 + x) * g.op("Where", kept.equals(x), 1, x / kept)
    return g.op("Where", kept.equals(0), x, rise)


def _has_sign(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)  # The second holds for -0.0.


@converts("copysign")
def _copysign(g: Graph, size: Value, sign: Value) -> Value:
    """For scalar expressions."""
    return g.op("Abs", size) * g.op("Where", _has_sign(sign), g.constant(-1, size.dtype), 1)


@converts("atan2")
def _atan2(g: Graph, y: Value, x: Value) -> Value:
    y, x = in_full_precision(only_float(y)), in_full_precision(x)
    height, width = g.op("Abs", y), g.op("Abs", x)
    slope = g.op("Where", height.equals(width), g.op("Sign", height), height / width)
    acute = g.op("Atan", slope)
    angle = g.op("Where", _has_sign(x), math.pi - acute, acute)
    return g.op("Where", _has_sign(y), -angle, angle)


def along(parameter: Value, axis: int, data: Value) -> Value:
    """A vector that runs along an axis of `data`, or one value for all, ready to broadcast."""
    trailing = ~axis % data.ndim if data.ndim else 0
    return parameter.unsqueeze(*range(1, 1 + trailing)) if parameter.ndim else parameter
