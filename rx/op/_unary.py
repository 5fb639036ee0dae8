"""Operators on one tensor, element by element."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith import Dim, dim_max
from rx.core import Call, Expr, StructInfo
from rx.ir import dtype_of
from rx.op._arguments import ScalarLike
from rx.op._binary import on_bits
from rx.op._definition import Maker, Trait, make_call, operator, vectorized
from rx.op._numeric import ufunc, widened
from rx.op._rule import Context, Scalar, Tensor

__all__ = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bitwise_not",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "erf",
    "exp",
    "floor",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "logical_not",
    "negative",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "trunc",
]


def infer_unchanged(ctx: Context, x: Tensor) -> StructInfo:
    return x.sinfo


def infer_along(ctx: Context, x: Tensor, *, axis: int, dtype: str = "") -> StructInfo:
    if x.dims is not None:
        x.axis(axis)
    return x.with_dtype(dtype or x.dtype)


def infer_float(ctx: Context, x: Tensor) -> StructInfo:
    x.expect("float")
    return x.sinfo


def _infer_test(ctx: Context, x: Tensor) -> StructInfo:
    return x.with_dtype("bool")


# An operator that only marks its tensor, and so gives that very one.
marking = partial(operator, infer=infer_unchanged, run=lambda x: x, traits=Trait.VIEW | Trait.ALIAS)


def _unary(
    name: str,
    run: Callable[[Any], Any] | None = None,
    on_dims: Callable[[Dim], Dim] | None = None,
    infer: Callable[..., StructInfo] = infer_unchanged,
    dtypes: str = "int float",
) -> Callable[[Maker], Maker]:
    """The operator that is the scalar function of its name in `topi`; `on_dims` on a dimension."""

    def scalar(x: Any) -> Any:
        return getattr(topi, name)(x)

    return operator(
        f"relax.{name}",
        infer=infer,
        scalar=scalar,
        dtypes=dtypes,
        run=run or vectorized(scalar),
        contents=on_dims and (lambda x: np.frompyfunc(on_dims, 1, 1)(x)),
    )


_of_floats = partial(_unary, infer=infer_float)
_test = partial(_unary, infer=_infer_test)


@_unary("abs", ufunc("abs"), lambda x: dim_max(x, -x))
def abs(x: Expr) -> Call:
    """The absolute value."""
    return make_call(abs, x)


@_unary("negative", ufunc("negative"), lambda x: -x)
def negative(x: Expr) -> Call:
    """`-x`."""
    return make_call(negative, x)


@_unary("sign")
def sign(x: Expr) -> Call:
    """-1, 0 or 1, or NaN for NaN."""
    return make_call(sign, x)


@_unary("square", on_dims=lambda x: x * x)
def square(x: Expr) -> Call:
    """`x * x`."""
    return make_call(square, x)


@_unary("ceil")
def ceil(x: Expr) -> Call:
    """Round up."""
    return make_call(ceil, x)


@_unary("floor")
def floor(x: Expr) -> Call:
    """Round down."""
    return make_call(floor, x)


@_unary("round")
def round(x: Expr) -> Call:
    """Round to the nearest integer, and halves to the even one."""
    return make_call(round, x)


@_unary("trunc")
def trunc(x: Expr) -> Call:
    """Round towards zero."""
    return make_call(trunc, x)


@_unary("bitwise_not", on_bits("invert"), dtypes="bool int")
def bitwise_not(x: Expr) -> Call:
    """`~x`."""
    return make_call(bitwise_not, x)


@_unary("logical_not", dtypes="bool int float")
def logical_not(x: Expr) -> Call:
    """Whether `x` is zero, in its own dtype."""
    return make_call(logical_not, x)


@_of_floats("exp")
def exp(x: Expr) -> Call:
    """The exponential."""
    return make_call(exp, x)


@_of_floats("log")
def log(x: Expr) -> Call:
    """The natural logarithm."""
    return make_call(log, x)


@_of_floats("sqrt")
def sqrt(x: Expr) -> Call:
    """The square root."""
    return make_call(sqrt, x)


@_of_floats("sin")
def sin(x: Expr) -> Call:
    """The sine."""
    return make_call(sin, x)


@_of_floats("asin")
def asin(x: Expr) -> Call:
    """The inverse sine."""
    return make_call(asin, x)


@_of_floats("sinh")
def sinh(x: Expr) -> Call:
    """The hyperbolic sine."""
    return make_call(sinh, x)


@_of_floats("asinh")
def asinh(x: Expr) -> Call:
    """The inverse hyperbolic sine."""
    return make_call(asinh, x)


@_of_floats("cos")
def cos(x: Expr) -> Call:
    """The cosine."""
    return make_call(cos, x)


@_of_floats("acos")
def acos(x: Expr) -> Call:
    """The inverse cosine."""
    return make_call(acos, x)


@_of_floats("cosh")
def cosh(x: Expr) -> Call:
    """The hyperbolic cosine."""
    return make_call(cosh, x)


@_of_floats("acosh")
def acosh(x: Expr) -> Call:
    """The inverse hyperbolic cosine."""
    return make_call(acosh, x)


@_of_floats("tan")
def tan(x: Expr) -> Call:
    """The tangent."""
    return make_call(tan, x)


@_of_floats("atan")
def atan(x: Expr) -> Call:
    """The inverse tangent."""
    return make_call(atan, x)


@_of_floats("tanh")
def tanh(x: Expr) -> Call:
    """The hyperbolic tangent."""
    return make_call(tanh, x)


@_of_floats("atanh")
def atanh(x: Expr) -> Call:
    """The inverse hyperbolic tangent."""
    return make_call(atanh, x)


@_of_floats("rsqrt")
def rsqrt(x: Expr) -> Call:
    """`1 / sqrt(x)`."""
    return make_call(rsqrt, x)


@_of_floats("sigmoid")
def sigmoid(x: Expr) -> Call:
    """`1 / (1 + exp(-x))`."""
    return make_call(sigmoid, x)


@_of_floats("erf")
def erf(x: Expr) -> Call:
    """The error function."""
    return make_call(erf, x)


@_test("isfinite")
def isfinite(x: Expr) -> Call:
    """Whether `x` is neither infinite nor NaN."""
    return make_call(isfinite, x)


@_test("isinf")
def isinf(x: Expr) -> Call:
    """Whether `x` is infinite."""
    return make_call(isinf, x)


@_test("isnan")
def isnan(x: Expr) -> Call:
    """Whether `x` is NaN."""
    return make_call(isnan, x)


def _infer_clip(ctx: Context, x: Tensor, min: Scalar, max: Scalar) -> StructInfo:
    return x.sinfo


def _clip(x: Any, low: float, high: float) -> Any:
    wide = widened(x)
    return np.clip(wide, *(wide.dtype.type(topi.saturated(b, dtype_of(x))) for b in (low, high)))


@operator(
    "relax.clip",
    infer=_infer_clip,
    run=_clip,
    scalar=lambda x, low, high: topi.clip(x, low, high),
    dtypes="int float",
)
def clip(x: Expr, min: ScalarLike, max: ScalarLike) -> Call:
    """Limit the values to a range. NaN stays."""
    return make_call(clip, x, min, max)
