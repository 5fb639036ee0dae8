"""Building scalar expressions: operands are brought to one dtype, and constants fold."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import copysign, isinf
from numbers import Integral, Real
from typing import Any

from rx.arith import nodes  # It imports this module while it loads, so its classes come later.
from rx.arith._poly import Poly
from rx.ir import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    ArgumentError,
    DataType,
    KindError,
    Span,
    declare_op,
    defining,
    exact_number,
)

__all__ = [
    "add",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "ceildiv",
    "const",
    "convert",
    "div",
    "floordiv",
    "floormod",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "logical_and",
    "logical_not",
    "logical_or",
    "multiply",
    "power",
    "shift_left",
    "shift_right",
    "subtract",
    "truncdiv",
    "truncmod",
]

_LARGEST_EXPONENT = 64


def is_scalar(value: object) -> bool:
    return isinstance(value, (nodes.ExprOp, int, float, Poly, Real))


def default_float() -> DataType:
    """The dtype of a float that nothing beside it decides."""
    return DataType("float64") if "float64" in (defining.get() or ()) else FLOAT32


def const(value: Any, dtype: str | None = None, span: Span | None = None) -> nodes.PrimExpr:
    """A constant. Without a dtype, a number has 32 bits, or 64 if it is too large for those."""
    if dtype is None:
        if hasattr(value, "dtype"):
            dtype = value.dtype
        elif isinstance(value, int):
            dtype = (
                BOOL if isinstance(value, bool) else INT32 if -(2**31) <= value < 2**31 else INT64
            )
        elif isinstance(value, float) and isinf(nodes.round_to(FLOAT32, value)) != isinf(value):
            dtype = "float64"
        else:
            dtype = default_float()
    dtype = DataType(dtype)
    if dtype.lanes > 1:
        return nodes.Broadcast(const(value, dtype.element), dtype.lanes, span)
    if type(value) is not int or dtype.is_float:
        value = exact_number(value, dtype, "the constant")
    if dtype.is_float:
        return nodes.FloatImm(dtype, value, span)
    return nodes.IntImm(dtype, value, span) if span else nodes.shared_int(dtype, int(value))


def fitted(dtype: str, value: Any) -> nodes.PrimExpr:
    """A value in a dtype. A number must fit, whereas an expression is cast."""
    return cast(dtype, value) if isinstance(value, (nodes.ExprOp, Poly)) else const(value, dtype)


def convert(expr: Any) -> nodes.PrimExpr:
    """The scalar expression for a number, a string, or something that stands for one."""
    if isinstance(expr, nodes.ExprOp):
        return expr.asobject()
    if isinstance(expr, str):
        return nodes.StringImm(expr)
    if isinstance(expr, Poly):
        from rx.arith._normal import to_expr  # That module builds on this one.

        return to_expr(expr)
    if isinstance(expr, Real) or type(expr).__name__ in ("bool", "bool_"):
        return const(expr)
    if hasattr(type(expr), "as_vector"):  # A slice of a buffer.
        return expr.as_vector()  # type: ignore[no-any-return]
    raise KindError(f"expected a scalar expression, got a {type(expr).__name__}")


def mask(value: Any) -> nodes.PrimExpr:
    """A condition, or a vector of them."""
    expr = convert(value)
    if not expr.dtype.is_bool:
        raise KindError(f"a condition must be bool, but `{expr}` is {expr.dtype}", "compare it")
    return expr


def condition(value: Any) -> nodes.PrimExpr:
    expr = mask(value)
    if expr.dtype.lanes > 1:
        raise KindError(
            f"`{expr}` is {expr.dtype.lanes} conditions, where one is needed",
            "work lane by lane with `T.Select`, `T.And`, `T.Or` and `T.Not`",
        )
    return expr


def cast(dtype: str, value: Any) -> nodes.PrimExpr:
    dtype = DataType(dtype)
    if type(value) in (int, float, bool):
        value = const(value, "float64" if isinstance(value, float) else None)
    expr = convert(value)
    if expr.dtype is dtype:
        return expr
    if dtype.lanes > expr.dtype.lanes == 1:
        return nodes.Broadcast(cast(dtype.element, expr), dtype.lanes)
    if isinstance(expr, nodes.IntImm):
        return _folded(dtype, expr.value)
    if isinstance(expr, nodes.FloatImm) and (dtype.is_float or abs(_value(expr)) < 2**63):
        return nodes.FloatImm(dtype, expr.value) if dtype.is_float else _folded(dtype, _value(expr))
    return nodes.Cast(dtype, expr)


def unify(a: Any, b: Any) -> tuple[nodes.PrimExpr, nodes.PrimExpr]:
    """Both operands in one dtype. In a user's operator, a number may not widen an integer."""
    if isinstance(a, nodes.PrimExpr) and isinstance(b, nodes.PrimExpr) and a.dtype is b.dtype:
        return a, b
    dtypes = defining.get() or ()
    for number, other in ((a, b), (b, a)) if dtypes else ():
        if type(number) in (int, float) and isinstance(other, nodes.ExprOp):
            dtype = convert(other).dtype
            if dtype.is_int and dtype in dtypes and _like(number, dtype).dtype != dtype:
                raise KindError(
                    f"{number} is no {dtype}, as `{other}` is", "cast the operand with `astype`"
                )
    return promoted(a, b)


def promoted(a: Any, b: Any) -> tuple[nodes.PrimExpr, nodes.PrimExpr]:
    """Both operands in one dtype. A Python number takes the other's where it fits.

    A scalar beside a vector stands for itself in every lane.
    """
    if type(a) in (int, float) and type(b) not in (int, float):
        b = convert(b)
        a = _like(a, b.dtype)
    else:
        a = convert(a)
        b = _like(b, a.dtype) if type(b) in (int, float) else convert(b)
    if a.dtype is b.dtype:
        return a, b
    fewer, lanes = sorted((a.dtype.lanes, b.dtype.lanes))
    if fewer not in (1, lanes) or a.dtype in ("", "handle") or b.dtype in ("", "handle"):
        raise KindError(f"cannot combine `{a}` ({a.dtype}) with `{b}` ({b.dtype})")
    dtype = max(a.dtype, b.dtype, key=lambda d: (d.is_float, d.is_int, d.bits, d.is_unsigned))
    dtype = dtype.with_lanes(lanes)
    return cast(dtype, a), cast(dtype, b)


def _like(number: float, dtype: DataType) -> nodes.PrimExpr:
    dtype = dtype.element
    if dtype.is_float:
        return nodes.FloatImm(dtype, number)
    fits = dtype.is_int and isinstance(number, int) and number in dtype._integer_range
    return nodes.shared_int(dtype, number) if fits else const(number)


def _folded(dtype: DataType, value: Any) -> nodes.PrimExpr:
    if dtype.is_float:
        return nodes.FloatImm(dtype, nodes.round_to(dtype, value))
    if dtype.is_int:  # Wrap around, as the machine would.
        values = dtype._integer_range
        value = (int(value) - values.start) % (values.stop - values.start) + values.start
    return nodes.shared_int(dtype, int(bool(value) if dtype.is_bool else value))


def _value(expr: nodes.PrimExpr) -> Any:
    """A constant as the machine has it. A float's node keeps more digits than that."""
    if isinstance(expr, nodes.FloatImm):
        return nodes.round_to(expr.dtype, expr.value)
    return expr.value if isinstance(expr, nodes.IntImm) else None


def _binary(
    kind: type[nodes.BinaryOpExpr],
    compute: Callable[[Any, Any], Any],
    a: Any,
    b: Any,
    left_unit: int | None = None,
    right_unit: int | None = None,
) -> nodes.PrimExpr:
    a, b = promoted(a, b) if kind._result else unify(a, b)  # A comparison takes any number.
    left, right = _value(a), _value(b)
    if left is not None and right is not None:
        return _folded(kind._result or a.dtype, compute(left, right))
    if right is not None and b.value == right_unit:
        return a  # type: ignore[no-any-return]
    if left is not None and a.value == left_unit:
        return b  # type: ignore[no-any-return]
    return kind(a, b)


def add(lhs: Any, rhs: Any) -> nodes.PrimExpr:
    """`lhs + rhs`"""
    unit = None if _is_float_zero(lhs, sign=1) or _is_float_zero(rhs, sign=1) else 0
    return _binary(nodes.Add, operator.add, lhs, rhs, unit, unit)


def subtract(lhs: Any, rhs: Any) -> nodes.PrimExpr:
    """`lhs - rhs`"""
    unit = None if _is_float_zero(rhs, sign=-1) else 0
    return _binary(nodes.Sub, operator.sub, lhs, rhs, None, unit)


def _is_float_zero(value: Any, sign: int) -> bool:
    """Adding 0.0 or subtracting -0.0 is not nothing: it turns -0.0 into 0.0."""
    number = value.value if type(value) is nodes.FloatImm else value
    return isinstance(number, float) and not number and copysign(1, number) == sign


def multiply(lhs: Any, rhs: Any) -> nodes.PrimExpr:
    """`lhs * rhs`"""
    a, b = unify(lhs, rhs)
    if a.dtype.is_int and 0 in (_value(a), _value(b)):
        return const(0, a.dtype)
    return _binary(nodes.Mul, operator.mul, a, b, 1, 1)


def _division(kind: type[nodes.BinaryOpExpr], compute: Any, a: Any, b: Any) -> nodes.PrimExpr:
    a, b = unify(a, b)
    is_remainder = kind in (nodes.Mod, nodes.FloorMod)
    if not a.dtype.is_float:
        if _value(b) == 0:
            raise ArgumentError(f"`{a}` is divided by zero")
        if _value(b) == 1:
            return const(0, a.dtype) if is_remainder else a
    return kind(a, b) if _value(b) == 0 else _binary(kind, compute, a, b)


def truncated_quotient(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def truncated_remainder(a: Any, b: Any) -> Any:
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


def div(a: Any, b: Any) -> nodes.PrimExpr:
    """`a / b`, rounded toward zero for integers."""
    return _division(nodes.Div, truncated_quotient, a, b)


def truncmod(a: Any, b: Any) -> nodes.PrimExpr:
    """The remainder of `truncdiv`."""
    return _division(nodes.Mod, truncated_remainder, a, b)


def floordiv(a: Any, b: Any) -> nodes.PrimExpr:
    """`a // b`"""
    return _division(nodes.FloorDiv, operator.floordiv, a, b)


def floormod(a: Any, b: Any) -> nodes.PrimExpr:
    """`a % b`"""
    return _division(nodes.FloorMod, operator.mod, a, b)


truncdiv, indexdiv, indexmod = div, floordiv, floormod


def ceildiv(lhs: Any, rhs: Any) -> nodes.PrimExpr:
    """`lhs / rhs` rounded up, for a positive `rhs`."""
    return floordiv(subtract(add(lhs, rhs), 1), rhs)


def true_divide(a: Any, b: Any) -> nodes.PrimExpr:
    a, b = unify(a, b)
    if not a.dtype.is_float:
        raise KindError(f"`{a} / {b}` divides integers", "write `//`, or `T.truncdiv`")
    return div(a, b)


def power(x: Any, y: Any) -> nodes.PrimExpr:
    """`x ** y`. A small constant power of an integer is multiplied out."""
    x, y = unify(x, y)
    if x.dtype.is_float:
        return intrinsic("pow", x.dtype, x, y)
    exponent = _value(y)
    if not isinstance(exponent, Integral) or not 0 <= int(exponent) <= _LARGEST_EXPONENT:
        raise ArgumentError(
            f"an integer's exponent must be a constant from 0 to {_LARGEST_EXPONENT}, not `{y}`",
            f"write `1 << {y}`" if _value(x) == 2 else "",
        )
    result = const(1, x.dtype)
    for _ in range(exponent):
        result = multiply(result, x)
    return result


def minimum(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.Min, lambda x, y: y if y != y else min(x, y), a, b)


def maximum(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.Max, lambda x, y: y if y != y else max(x, y), a, b)


def equal(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.EQ, operator.eq, a, b)


def not_equal(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.NE, operator.ne, a, b)


def less(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.LT, operator.lt, a, b)


def less_equal(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.LE, operator.le, a, b)


def greater(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.GT, operator.gt, a, b)


def greater_equal(a: Any, b: Any) -> nodes.PrimExpr:
    return _binary(nodes.GE, operator.ge, a, b)


def logical_and(a: Any, b: Any) -> nodes.PrimExpr:
    """`a and b`"""
    a, b = promoted(mask(a), mask(b))
    if 0 in (_value(a), _value(b)):
        return const(False)
    return _binary(nodes.And, operator.and_, a, b, 1, 1)


def logical_or(a: Any, b: Any) -> nodes.PrimExpr:
    """`a or b`"""
    a, b = promoted(mask(a), mask(b))
    if 1 in (_value(a), _value(b)):
        return const(True)
    return _binary(nodes.Or, operator.or_, a, b, 0, 0)


def logical_not(a: Any) -> nodes.PrimExpr:
    """`not a`"""
    a = mask(a)
    return nodes.Not(a) if _value(a) is None else const(not _value(a))


def intrinsic(name: str, dtype: str, *args: Any) -> nodes.Call:
    return nodes.Call(dtype, declare_op(f"tirx.{name}"), args)


def _bitwise(name: str, compute: Callable[[int, int], int], a: Any, b: Any) -> nodes.PrimExpr:
    a, b = unify(a, b)
    if a.dtype.is_float:
        raise KindError(f"`{name}` needs integers, but `{a}` is {a.dtype}")
    if _value(a) is None or _value(b) is None:
        return intrinsic(name, a.dtype, a, b)
    if name.startswith("shift") and not 0 <= _value(b) < a.dtype.bits:
        raise ArgumentError(f"cannot shift {a.dtype} by {_value(b)} bits")
    return _folded(a.dtype, compute(_value(a), _value(b)))


def bitwise_and(x: Any, y: Any) -> nodes.PrimExpr:
    """`x & y`"""
    return _bitwise("bitwise_and", operator.and_, x, y)


def bitwise_or(x: Any, y: Any) -> nodes.PrimExpr:
    """`x | y`"""
    return _bitwise("bitwise_or", operator.or_, x, y)


def bitwise_xor(x: Any, y: Any) -> nodes.PrimExpr:
    """`x ^ y`"""
    return _bitwise("bitwise_xor", operator.xor, x, y)


def shift_left(x: Any, y: Any) -> nodes.PrimExpr:
    """`x << y`"""
    return _bitwise("shift_left", operator.lshift, x, y)


def shift_right(x: Any, y: Any) -> nodes.PrimExpr:
    """`x >> y`"""
    return _bitwise("shift_right", operator.rshift, x, y)


def bitwise_not(x: Any) -> nodes.PrimExpr:
    """`~x`"""
    if (x := convert(x)).dtype.is_float:
        raise KindError(f"`bitwise_not` needs an integer, but `{x}` is {x.dtype}")
    return intrinsic("bitwise_not", x.dtype, x)


def if_then_else(cond: Any, t: Any, f: Any) -> nodes.PrimExpr:
    """`t` or `f`, of which only the chosen one is evaluated."""
    cond = condition(cond)
    t, f = unify(t, f)
    if _value(cond) is not None:
        return t if _value(cond) else f  # type: ignore[no-any-return]
    return intrinsic("if_then_else", t.dtype, cond, t, f)
