"""The functions that a kernel can call.

Each is an operator "tirx.NAME". Its "FCompute" gives its value on NumPy arrays, and "FPurity"
is False if it has an effect. Those without "FCompute" are left to whatever runs the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from rx._lazy import np
from rx.arith import builders
from rx.arith.builders import cast, const, convert, default_float, intrinsic, unify
from rx.arith.nodes import Call, FloatImm, IntImm, PrimExpr, ScalarLike, Select
from rx.ir import BOOL, INT32, ArgumentError, DataType, KindError, declare_op
from rx.tir import special

__all__ = [
    "abs",
    "acos",
    "acosh",
    "all",
    "any",
    "asin",
    "asinh",
    "assume",
    "atan",
    "atan2",
    "atanh",
    "break_loop",
    "call_intrin",
    "ceil",
    "checked_index",
    "clz",
    "continue_loop",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "floor",
    "fma",
    "fmod",
    "hypot",
    "infinity",
    "isfinite",
    "isinf",
    "isnan",
    "ldexp",
    "likely",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "max_value",
    "min_value",
    "nearbyint",
    "nextafter",
    "popcount",
    "pow",
    "q_multiply_shift",
    "q_multiply_shift_per_axis",
    "reinterpret",
    "ret",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
    "undef",
]

Unary = Callable[[ScalarLike], PrimExpr]


def _computes(name: str, compute: str | Callable[..., Any]) -> None:
    """Register an intrinsic's value: a function, or the name of one in NumPy."""

    def from_numpy(*arrays: Any) -> Any:
        return getattr(np, str(compute))(*arrays)

    declare_op(f"tirx.{name}").set_attr("FCompute", compute if callable(compute) else from_numpy)


def _named(function: Callable[..., PrimExpr], name: str, doc: str) -> Callable[..., PrimExpr]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _as_float(x: ScalarLike) -> PrimExpr:
    expr = convert(x)
    return expr if expr.dtype.is_float else cast(default_float().with_lanes(expr.dtype.lanes), expr)


def _unary(name: str, compute: str | Callable[[Any], Any]) -> Unary:
    def build(x: ScalarLike) -> PrimExpr:
        x = _as_float(x)
        return intrinsic(name, x.dtype, x)

    _computes(name, compute)
    return _named(build, name, f"`{name}(x)`. An integer is taken as float32.")


def _binary(name: str, compute: str | Callable[..., Any]) -> Callable[[Any, Any], PrimExpr]:
    def build(x1: ScalarLike, x2: ScalarLike) -> PrimExpr:
        x1, x2 = map(_as_float, unify(x1, x2))
        return intrinsic(name, x1.dtype, x1, x2)

    _computes(name, compute)
    return _named(build, name, f"`{name}(x1, x2)`, as in C.")


def _rounding(name: str, in_numpy: str, fold: Callable[[float], int], doc: str) -> Unary:
    def build(x: ScalarLike) -> PrimExpr:
        expr = convert(x)
        if isinstance(expr, FloatImm) and math.isfinite(expr.value):
            return FloatImm(expr.dtype, math.copysign(fold(expr.value), expr.value))
        return intrinsic(name, expr.dtype, expr) if expr.dtype.is_float else expr

    _computes(name, in_numpy)
    return _named(build, name, doc)


acos, acosh = _unary("acos", "arccos"), _unary("acosh", "arccosh")
asin, asinh = _unary("asin", "arcsin"), _unary("asinh", "arcsinh")
atan, atanh = _unary("atan", "arctan"), _unary("atanh", "arctanh")
cos, cosh = _unary("cos", "cos"), _unary("cosh", "cosh")
sin, sinh = _unary("sin", "sin"), _unary("sinh", "sinh")
tan, tanh = _unary("tan", "tan"), _unary("tanh", "tanh")
exp, exp2 = _unary("exp", "exp"), _unary("exp2", "exp2")
exp10 = _unary("exp10", lambda x: np.power(x.dtype.type(10), x))
log, log1p = _unary("log", "log"), _unary("log1p", "log1p")
log2, log10 = _unary("log2", "log2"), _unary("log10", "log10")
sqrt, rsqrt = _unary("sqrt", "sqrt"), _unary("rsqrt", lambda x: np.reciprocal(np.sqrt(x)))
erf, sigmoid = _unary("erf", special.erf), _unary("sigmoid", special.sigmoid)

atan2, copysign = _binary("atan2", "arctan2"), _binary("copysign", "copysign")
_fmod, hypot = _binary("fmod", "fmod"), _binary("hypot", "hypot")
nextafter = _binary("nextafter", "nextafter")
ldexp = _binary("ldexp", special.ldexp)


def fmod(x1: ScalarLike, x2: ScalarLike) -> PrimExpr:
    """The remainder that has the sign of `x1`, as in C. That of integers is an integer."""
    a, b = unify(x1, x2)
    return _fmod(a, b) if a.dtype.is_float else builders.truncmod(a, b)


floor = _rounding("floor", "floor", math.floor, "The nearest whole number not above `x`.")
ceil = _rounding("ceil", "ceil", math.ceil, "The nearest whole number not below `x`.")
trunc = _rounding("trunc", "trunc", math.trunc, "`x` without its fraction.")
round = _rounding("round", "rint", float.__round__, "The nearest whole number; ties go to even.")
nearbyint = _rounding("nearbyint", "rint", float.__round__, "The same as `round`.")

_OTHER_VALUES: dict[str, str | Callable[..., Any]] = {
    "bitwise_and": "bitwise_and",
    "bitwise_not": "invert",
    "bitwise_or": "bitwise_or",
    "bitwise_xor": "bitwise_xor",
    "clz": special.clz,
    "fabs": "abs",
    "fma": lambda x, y, z: x * y + z,
    "if_then_else": "where",
    "isnan": "isnan",
    "likely": lambda condition: condition,
    "popcount": special.popcount,
    "pow": special.power,
    "q_multiply_shift": special.q_multiply_shift,
    "shift_left": "left_shift",
    "shift_right": "right_shift",
}
for _name, _compute in _OTHER_VALUES.items():
    _computes(_name, _compute)
for _name in ("assume", "checked_index", "reinterpret", "ret", "undef"):
    declare_op(f"tirx.{_name}")
for _name in ("break_loop", "continue_loop"):
    declare_op(f"tirx.{_name}").set_attr("FPurity", False)


def abs(x: ScalarLike) -> PrimExpr:
    """The absolute value."""
    expr = convert(x)
    if isinstance(expr, (IntImm, FloatImm)):
        return cast(expr.dtype, expr.value.__abs__())
    if expr.dtype.is_float:
        return intrinsic("fabs", expr.dtype, expr)
    is_signed = expr.dtype.is_int and not expr.dtype.is_unsigned
    return Select(expr >= 0, expr, -expr) if is_signed else expr


def pow(x: ScalarLike, y: ScalarLike) -> PrimExpr:
    """`x` to the power `y`, for integers too."""
    x, y = unify(x, y)
    return intrinsic("pow", x.dtype, x, y)


def isnan(x: ScalarLike) -> PrimExpr:
    """Whether `x` is NaN."""
    expr = convert(x)
    if isinstance(expr, FloatImm) or not expr.dtype.is_float:
        return const(isinstance(expr, FloatImm) and math.isnan(expr.value), expr.dtype.mask)
    wide = expr.dtype.element.working.with_lanes(expr.dtype.lanes)
    return intrinsic("isnan", expr.dtype.mask, cast(wide, expr))


def isinf(x: ScalarLike) -> PrimExpr:
    """Whether `x` is infinite, of either sign."""
    expr = convert(x)
    if not expr.dtype.is_float:
        return const(False, expr.dtype.mask)
    return all(abs(expr) == infinity(expr.dtype.element), builders.logical_not(isnan(expr)))


def isfinite(x: ScalarLike) -> PrimExpr:
    """Whether `x` is neither infinite nor NaN."""
    return builders.logical_and(builders.logical_not(isinf(x)), builders.logical_not(isnan(x)))


def logaddexp(a: ScalarLike, b: ScalarLike) -> PrimExpr:
    """`log(exp(a) + exp(b))`, without overflow."""
    a, b = unify(a, b)
    gap = Select(a == b, 0, -abs(a - b))  # Equal infinities would give NaN.
    return builders.maximum(a, b) + log1p(exp(gap))


def fma(x: ScalarLike, y: ScalarLike, z: ScalarLike) -> PrimExpr:
    """`x * y + z`"""
    dtype = builders.add(builders.multiply(x, y), z).dtype
    return intrinsic("fma", dtype, *(cast(dtype, operand) for operand in (x, y, z)))


def _as_integer(name: str, x: ScalarLike) -> PrimExpr:
    expr = convert(x)
    if not expr.dtype.is_int:
        raise KindError(f"`{name}` needs an integer, but `{expr}` is {expr.dtype}")
    return expr


def popcount(x: ScalarLike) -> PrimExpr:
    """The number of bits that are set."""
    expr = _as_integer("popcount", x)
    return intrinsic("popcount", expr.dtype, expr)


def clz(x: ScalarLike) -> PrimExpr:
    """The number of leading zero bits."""
    expr = _as_integer("clz", x)
    return intrinsic("clz", INT32.with_lanes(expr.dtype.lanes), expr)


def q_multiply_shift(x: ScalarLike, y: ScalarLike, q: ScalarLike, s: ScalarLike) -> PrimExpr:
    """`x * y * 2**(s - q)` in int32, with halves rounded up: a product in fixed point."""
    operands = [_as_integer("q_multiply_shift", operand) for operand in (x, y, q, s)]
    return intrinsic("q_multiply_shift", INT32.with_lanes(operands[0].dtype.lanes), *operands)


def q_multiply_shift_per_axis(
    x: ScalarLike,
    y: ScalarLike,
    ls: ScalarLike,
    rs: ScalarLike,
    q: ScalarLike,
    is_lshift_required: ScalarLike,
    is_rshift_required: ScalarLike,
) -> PrimExpr:
    """`x * y * 2**(ls - rs - q)`. As in TVM, `rs` counts whatever `is_rshift_required` says."""
    left = builders.if_then_else(is_lshift_required, ls, 0)
    return q_multiply_shift(x, y, builders.add(q, rs), left)


def all(*args: ScalarLike) -> PrimExpr:
    """Whether every condition holds."""
    return reduce(builders.logical_and, map(builders.mask, args or [True]))


def any(*args: ScalarLike) -> PrimExpr:
    """Whether some condition holds."""
    return reduce(builders.logical_or, map(builders.mask, args or [False]))


_LARGEST_FLOATS = {
    "float16": 65504.0,
    "float32": 3.4028234663852886e38,
    "float64": 1.7976931348623157e308,
}


def max_value(dtype: str) -> PrimExpr:
    """The largest finite value of a dtype."""
    dtype = DataType(dtype)
    if dtype.lanes > 1:
        return cast(dtype, max_value(dtype.element))
    if dtype.is_int or dtype.is_bool:
        return IntImm(dtype, dtype._integer_range[-1])
    if dtype in _LARGEST_FLOATS or not dtype.is_float:
        return FloatImm(dtype, _LARGEST_FLOATS.get(dtype, math.nan))
    return FloatImm(dtype, float(dtype.finfo.max))


def min_value(dtype: str) -> PrimExpr:
    """The most negative finite value of a dtype."""
    dtype = DataType(dtype)
    if dtype.lanes > 1:
        return cast(dtype, min_value(dtype.element))
    return -max_value(dtype) if dtype.is_float else IntImm(dtype, dtype._integer_range[0])


def infinity(dtype: str) -> PrimExpr:
    """Positive infinity in a floating-point dtype."""
    return FloatImm(dtype, math.inf)


def reinterpret(dtype: str, value: ScalarLike) -> PrimExpr:
    """The value of `dtype` that has the same bits. The first lane has the lowest."""
    dtype, expr = DataType(dtype), convert(value)
    if dtype.bits * dtype.lanes != expr.dtype.bits * expr.dtype.lanes:
        raise ArgumentError(f"cannot reinterpret {expr.dtype} as {dtype}: their widths differ")
    return expr if expr.dtype == dtype else intrinsic("reinterpret", dtype, expr)


def _truth(cond: ScalarLike) -> PrimExpr:
    expr = convert(cond)
    return builders.condition(expr != 0 if expr.dtype.is_int else expr)


def likely(cond: ScalarLike) -> PrimExpr:
    """The condition, with a hint that it usually holds."""
    expr = _truth(cond)
    return expr if isinstance(expr, IntImm) else intrinsic("likely", BOOL, expr)


def assume(cond: ScalarLike) -> PrimExpr:
    """A promise that the condition holds."""
    return intrinsic("assume", BOOL, _truth(cond))


def checked_index(index: ScalarLike, extent: ScalarLike, action: str, axis: int) -> PrimExpr:
    """The index, or an error about the kernel's `action` if it is not from 0 to below `extent`."""
    index = _as_integer("checked_index", index)
    return intrinsic("checked_index", index.dtype, index, cast("int64", extent), action, axis)


def ret(val: ScalarLike) -> PrimExpr:
    """Return a scalar from the kernel."""
    expr = convert(val)
    return intrinsic("ret", expr.dtype, expr)


def break_loop() -> PrimExpr:
    """Leave the innermost loop, as `break` does."""
    return intrinsic("break_loop", "int32")


def continue_loop() -> PrimExpr:
    """Go on with the innermost loop's next iteration, as `continue` does."""
    return intrinsic("continue_loop", "int32")


def undef() -> PrimExpr:
    """A value that does not matter. Both executors take 0."""
    return intrinsic("undef", INT32)


def call_intrin(dtype: str, func_name: str, *args: ScalarLike) -> PrimExpr:
    """A call of the intrinsic with a name such as "tirx.exp"."""
    return Call(dtype, func_name, args)
