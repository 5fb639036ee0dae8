"""Operators on two tensors, element by element, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith import Dim, dim_max, dim_min, to_expr
from rx.core import Call, Expr, PrimStructInfo, StructInfo
from rx.ir import KindError, RunError
from rx.op._arguments import beside, counted, like_tensor
from rx.op._definition import Maker, Trait, make_call, operator
from rx.op._numeric import is_float, truncated_divide, ufunc, widened
from rx.op._rule import Context, Scalar, Tensor

__all__ = [
    "add",
    "atan2",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "divide",
    "equal",
    "floor_divide",
    "floor_mod",
    "greater",
    "greater_equal",
    "left_shift",
    "less",
    "less_equal",
    "log_add_exp",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "not_equal",
    "power",
    "right_shift",
    "subtract",
]


def _infer_arithmetic(ctx: Context, x1: Tensor | Scalar, x2: Tensor | Scalar) -> StructInfo:
    return ctx.elementwise((x1, x2), ctx.same_dtype(x1, x2))


def _infer_comparison(ctx: Context, x1: Tensor | Scalar, x2: Tensor | Scalar) -> StructInfo:
    return ctx.elementwise((x1, x2), "bool")


def _binary(
    name: str,
    run: Callable[[Any, Any], Any],
    on_dims: Callable[[Dim, Dim], Dim] | None = None,
    infer: Callable[..., StructInfo] = _infer_arithmetic,
    dtypes: str = "int float",
) -> Callable[[Maker], Maker]:
    """`on_dims` is the operator on two dimensions of a shape."""

    def infer_with_value(ctx: Context, x1: Tensor | Scalar, x2: Tensor | Scalar) -> StructInfo:
        result = infer(ctx, x1, x2)
        # Narrower integers may wrap around, which a dimension never does.
        a, b = (x.value if isinstance(x, Scalar) and x.dtype == "int64" else None for x in (x1, x2))
        if on_dims and a is not None and b is not None:
            value = ctx.facts.simplify(on_dims(a, b))
            if not isinstance(value, int) or value in x1.dtype._integer_range:
                return PrimStructInfo(value=to_expr(value))
        return result

    return operator(
        f"relax.{name}",
        infer=infer_with_value,
        run=run,
        scalar=lambda a, b: getattr(topi, name)(a, b),
        dtypes=dtypes,
        contents=on_dims and (lambda a, b: np.frompyfunc(on_dims, 2, 1)(a, b)),
        traits=Trait.COMMUTES if name in ("add", "multiply") else Trait.NONE,
    )


_logical = partial(_binary, dtypes="bool int float")
_comparison = partial(_logical, infer=_infer_comparison)
_bitwise = partial(_binary, dtypes="bool int")


def _call(function: Callable[..., Call], x1: Expr | float, x2: Expr | float) -> Call:
    """A call of arithmetic, which needs both operands in one dtype."""
    if _may_be_scalar(x1) or _may_be_scalar(x2):
        x1, x2 = counted(x1, x2), counted(x2, x1)
        x1, x2 = beside(x1, x2), beside(x2, x1)
    return make_call(function, x1, x2)


def _may_be_scalar(operand: object) -> bool:
    return not isinstance(operand, Expr) or type(operand.struct_info_) is PrimStructInfo


def _test(function: Callable[..., Call], x1: Expr | float, x2: Expr | float) -> Call:
    return make_call(function, like_tensor(x1, x2), like_tensor(x2, x1))


def on_bits(name: str) -> Callable[..., Any]:
    """The bitwise NumPy function of this name. A float stands for its bit pattern."""

    def run(*operands: Any) -> Any:
        first = np.asarray(min(operands, key=lambda operand: not isinstance(operand, np.ndarray)))
        bits = f"u{first.itemsize}" if is_float(first) else first.dtype
        arrays = (np.asarray(operand, first.dtype).view(bits) for operand in operands)
        result = getattr(np, name)(*arrays)
        return np.asarray(result, bits).view(first.dtype)

    return run


def _power(base: Any, exponent: Any) -> Any:
    base, exponent = widened(base), widened(exponent)
    if exponent.shape == () and exponent in (2, 3):  # Many times faster than `pow`.
        return base * base if exponent == 2 else base * base * base
    from rx.tir import special

    return special.power(base, exponent)


def _dividing(run: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(a: Any, b: Any) -> Any:
        if not is_float(widened(b)) and not np.broadcast_arrays(a, b)[1].all():
            raise RunError("an integer is divided by zero")
        return run(a, b)

    return checked


def _only(kind: str, run: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A call in another dtype can be written, as in TVM, but has no value."""

    def checked(a: Any, b: Any) -> Any:
        if is_float(np.asarray(a)) != (kind == "floats"):
            problem = f"the operands must be {kind}, not {np.asarray(a).dtype}"
            raise KindError(problem, "convert them with `R.astype`")
        return run(a, b)

    return checked


def _comparing(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def run(a: Any, b: Any) -> Any:
        if getattr(a, "dtype", None) is not getattr(b, "dtype", None):
            a, b = widened(a), widened(b)
            # NumPy would round long integers to float64. Python compares any numbers exactly.
            if any(not is_float(x) and (abs(x * 1.0) >= 2**53).any() for x in (a, b)):
                a, b = a.astype(object), b.astype(object)
        return compare(a, b)

    return run


def _floor_quotient(a: Dim, b: Dim) -> Dim:
    return 0 if b == 0 else a // b


def _truncated_quotient(a: Dim, b: Dim) -> Dim:
    magnitude = dim_max(b, -b)
    toward_zero = _floor_quotient(dim_max(a, 0), magnitude)
    toward_zero -= _floor_quotient(dim_max(-a, 0), magnitude)
    return toward_zero * _floor_quotient(b, magnitude)


@_binary("add", lambda a, b: a + b, lambda a, b: a + b)
def add(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 + x2`."""
    return _call(add, x1, x2)


@_binary("subtract", ufunc("subtract"), lambda a, b: a - b)
def subtract(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 - x2`."""
    return _call(subtract, x1, x2)


@_binary("multiply", lambda a, b: a * b, lambda a, b: a * b)
def multiply(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 * x2`."""
    return _call(multiply, x1, x2)


@_binary("divide", _dividing(truncated_divide), _truncated_quotient)
def divide(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 / x2`. Integers round towards zero."""
    return _call(divide, x1, x2)


@_binary("floor_divide", _dividing(ufunc("floor_divide")), _floor_quotient)
def floor_divide(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 / x2`, rounded down."""
    return _call(floor_divide, x1, x2)


@_binary("mod", _dividing(ufunc("fmod")), lambda a, b: b and a - b * _truncated_quotient(a, b))
def mod(x1: Expr | float, x2: Expr | float) -> Call:
    """The remainder with the sign of `x1`, as in C."""
    return _call(mod, x1, x2)


@_binary("floor_mod", _dividing(ufunc("mod")), lambda a, b: b and a % b)
def floor_mod(x1: Expr | float, x2: Expr | float) -> Call:
    """The remainder with the sign of `x2`, as in Python."""
    return _call(floor_mod, x1, x2)


@_binary("power", _power)
def power(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1` to the power `x2`."""
    return _call(power, x1, x2)


@_binary("atan2", _only("floats", ufunc("arctan2")), dtypes="float")
def atan2(x1: Expr | float, x2: Expr | float) -> Call:
    """The angle of the point with y coordinate `x1` and x coordinate `x2`."""
    return _call(atan2, x1, x2)


@_binary("log_add_exp", _only("floats", ufunc("logaddexp")), dtypes="float")
def log_add_exp(x1: Expr | float, x2: Expr | float) -> Call:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return _call(log_add_exp, x1, x2)


@_binary("maximum", ufunc("maximum"), dim_max)
def maximum(x1: Expr | float, x2: Expr | float) -> Call:
    """The larger value, or NaN if either is."""
    return _call(maximum, x1, x2)


@_binary("minimum", ufunc("minimum"), dim_min)
def minimum(x1: Expr | float, x2: Expr | float) -> Call:
    """The smaller value, or NaN if either is."""
    return _call(minimum, x1, x2)


@_logical("logical_and", lambda a, b: (a != 0) & (b != 0))
def logical_and(x1: Expr | float, x2: Expr | float) -> Call:
    """Whether both are nonzero, in the operands' dtype."""
    return _test(logical_and, x1, x2)


@_logical("logical_or", lambda a, b: (a != 0) | (b != 0))
def logical_or(x1: Expr | float, x2: Expr | float) -> Call:
    """Whether either is nonzero, in the operands' dtype."""
    return _test(logical_or, x1, x2)


@_logical("logical_xor", lambda a, b: (a != 0) ^ (b != 0))
def logical_xor(x1: Expr | float, x2: Expr | float) -> Call:
    """Whether exactly one is nonzero, in the operands' dtype."""
    return _test(logical_xor, x1, x2)


@_bitwise("bitwise_and", on_bits("bitwise_and"))
def bitwise_and(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 & x2`."""
    return _call(bitwise_and, x1, x2)


@_bitwise("bitwise_or", on_bits("bitwise_or"))
def bitwise_or(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 | x2`."""
    return _call(bitwise_or, x1, x2)


@_bitwise("bitwise_xor", on_bits("bitwise_xor"))
def bitwise_xor(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 ^ x2`."""
    return _call(bitwise_xor, x1, x2)


@_binary("left_shift", _only("integers", on_bits("left_shift")), dtypes="int")
def left_shift(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 << x2`."""
    return _call(left_shift, x1, x2)


@_binary("right_shift", _only("integers", on_bits("right_shift")), dtypes="int")
def right_shift(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 >> x2`, which keeps the sign."""
    return _call(right_shift, x1, x2)


@_comparison("equal", _comparing(lambda a, b: a == b))
def equal(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 == x2`."""
    return _test(equal, x1, x2)


@_comparison("not_equal", _comparing(lambda a, b: a != b))
def not_equal(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 != x2`."""
    return _test(not_equal, x1, x2)


@_comparison("less", _comparing(lambda a, b: a < b))
def less(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 < x2`."""
    return _test(less, x1, x2)


@_comparison("less_equal", _comparing(lambda a, b: a <= b))
def less_equal(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 <= x2`."""
    return _test(less_equal, x1, x2)


@_comparison("greater", _comparing(lambda a, b: a > b))
def greater(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 > x2`."""
    return _test(greater, x1, x2)


@_comparison("greater_equal", _comparing(lambda a, b: a >= b))
def greater_equal(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 >= x2`."""
    return _test(greater_equal, x1, x2)
