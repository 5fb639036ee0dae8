"""Kernels' arithmetic, spelled so that TVM computes what rx does with NaN and at the extremes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from operator import mul
from typing import Any

from rx import tir
from rx.arith import builders, nodes
from rx.arith.nodes import PrimExpr, Select
from rx.ir import UnsupportedError, post_order, rewrite
from rx.tir import PrimFunc
from rx.tir.special import truncating_dtype

_HIGHEST_POWER = 16


def with_exact_scalars(kernel: PrimFunc) -> PrimFunc:
    return rewrite(kernel, lambda _, node: _respelled(node))  # type: ignore[no-any-return]


def _respelled(node: Any) -> Any:
    match node:
        case nodes.Max() | nodes.Min() if node.dtype.is_float:
            return _extreme(node)
        case nodes.NE() if node.a.dtype.is_float:
            return (node.a < node.b) | (node.b < node.a) | _is_nan(node.a) | _is_nan(node.b)
        case nodes.Not() if any(map(_compares_floats, post_order(node))):
            return tir.bitwise_not(node.a)  # TVM would turn `not a < b` into `b <= a`.
        case nodes.Mul() | nodes.Div() if _is_zero(node.a) or _is_zero(node.b):
            return type(node)(*map(_opaque_if_zero, (node.a, node.b)))
        case nodes.FloorDiv() | nodes.FloorMod() if node.dtype.is_float:
            return _floored(node)
        case nodes.Div() | nodes.Mod() | nodes.FloorDiv() | nodes.FloorMod() if _is_data(node.b):
            return _without_overflow(node)
        case nodes.Cast() if node.dtype.is_float and node.dtype.bits < 16:
            raise narrow_rounding(node.dtype)
        case nodes.Cast() if node.value.dtype.is_float and node.dtype.is_int:
            return _truncated(node) if _loads(node) else node  # Otherwise it is a position.
        case nodes.Cast() if node.value.dtype.is_float and node.dtype.is_bool:
            return tir.bitwise_not(builders.equal(_wide(node.value), 0))
        case nodes.Call() if (
            name := node.op.name.removeprefix("tirx.")
        ) in _ON_FLOATS | _ON_INTEGERS:
            formula = (_ON_FLOATS if node.dtype.is_float else _ON_INTEGERS).get(name)
            return formula(*map(_wide, node.args)).astype(node.dtype) if formula else node
    return node


def narrow_rounding(dtype: str) -> UnsupportedError:
    problem = f"a result in {dtype}, to which TVM rounds in a way of its own"
    return UnsupportedError(problem, "compute in a wider float")


def _is_zero(x: PrimExpr) -> bool:
    return isinstance(x, nodes.FloatImm) and x.value == 0


def _opaque_if_zero(x: Any) -> Any:
    """TVM takes any float times 0 for 0, and refuses to divide by it."""
    return tir.sqrt(_wide(x)).astype(x.dtype) if _is_zero(x) else x


def _loads(x: PrimExpr) -> bool:
    return any(isinstance(part, tir.BufferLoad) for part in post_order(x))


def _is_data(x: PrimExpr) -> bool:
    """Whether an integer is an element, and may be negative."""
    is_signed = x.dtype.is_int and not x.dtype.is_unsigned
    return is_signed and _loads(x)


def _without_overflow(node: Any) -> Any:
    """The lowest integer over -1 would end the process."""
    is_quotient, by_minus_one = (
        isinstance(node, (nodes.Div, nodes.FloorDiv)),
        builders.equal(node.b, -1),
    )
    by_other = type(node)(node.a, Select(by_minus_one, builders.const(1, node.dtype), node.b))
    return Select(by_minus_one, 0 - by_other, by_other) if is_quotient else by_other


def _wide(x: PrimExpr) -> Any:
    return x.astype(x.dtype.working)


def _is_nan(x: PrimExpr) -> Any:
    return tir.isnan(_wide(x))


def _compares_floats(node: Any) -> bool:
    return isinstance(node, nodes.CmpExpr) and node.a.dtype.is_float


def _extreme(node: Any) -> PrimExpr:
    """TVM's own drop a NaN."""
    a, b = (node.b, node.a) if isinstance(node.b, nodes.FloatImm) else (node.a, node.b)
    a_wins = b < a if isinstance(node, nodes.Max) else a < b
    is_number = isinstance(a, nodes.FloatImm) and a.value == a.value
    return Select(a_wins if is_number else a_wins | _is_nan(a), a, b)


def _floored(node: Any) -> Any:
    """As in NumPy. TVM rounds the quotient first, and so gives 10 for `1 // 0.1`."""
    a, b = _wide(node.a), _wide(node.b)
    rest = nodes.Mod(a, b)
    has_wrong_sign = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    if isinstance(node, nodes.FloorMod):
        return Select(has_wrong_sign, rest + b, rest).astype(node.dtype)
    whole = tir.nearbyint((a - rest) / b) - has_wrong_sign.astype(a.dtype)
    return Select(builders.equal(b, 0), a / b, whole).astype(node.dtype)


def _truncated(node: Any) -> Any:
    """As `special.cast`. TVM leaves a float that does not fit undefined."""
    x, whole = _wide(node.value), truncating_dtype(node.dtype)
    end = builders.const(2.0 ** (whole.bits - 1), x.dtype)
    if node.dtype == "uint64":
        x = Select((x >= end) & (x < end * 2), x - end * 2, x)
    return Select(tir.abs(x) < end, x, -end).astype(whole).astype(node.dtype)


def _whole_power(base: Any, exponent: Any) -> Any:
    if not (isinstance(exponent, nodes.IntImm) and 0 <= exponent.value <= _HIGHEST_POWER):
        raise UnsupportedError(
            "a power of integers", f"cast to a float, or use an exponent from 0 to {_HIGHEST_POWER}"
        )
    return reduce(mul, [base] * exponent.value, builders.const(1, base.dtype))


def _shift(is_left: bool, x: Any, count: Any) -> Any:
    """TVM leaves a shift by the width or more undefined."""
    shifted = partial(tir.shift_left if is_left else tir.shift_right, x)
    is_beyond = isinstance(count, nodes.IntImm) and not 0 <= count.value < x.dtype.bits
    if not (is_beyond or _loads(count)):
        return shifted(count)
    is_within = (count >= 0) & (count < x.dtype.bits)
    last = builders.const(x.dtype.bits - 1, count.dtype)
    if is_left or x.dtype.is_unsigned:
        return Select(is_within, shifted(count & last), builders.const(0, x.dtype))
    return shifted(Select(is_within, count, last))


def _near_zero(function: Any, coefficients: Sequence[float], x: Any) -> Any:
    """An odd function, by its series where TVM's formula cancels."""
    square, series = x * x, coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        series = coefficient + square * series
    return Select(tir.abs(x) < (0.2 if x.dtype.bits == 32 else 0.05), x * series, function(x))


_TANH = 1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925
_ATANH = 1, 1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11
_ON_FLOATS: dict[str, Any] = {
    "atanh": partial(_near_zero, tir.atanh, _ATANH),
    "fmod": nodes.Mod,
    "tanh": partial(_near_zero, tir.tanh, _TANH),
}
_ON_INTEGERS: dict[str, Any] = {
    "pow": _whole_power,
    "shift_left": partial(_shift, True),
    "shift_right": partial(_shift, False),
}
