"""Functions of each element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from rx.arith import builders
from rx.arith.nodes import PrimExpr, ScalarLike, Select
from rx.te import Tensor
from rx.tir import intrinsics
from rx.topi._broadcast import broadcast, truth
from rx.topi._range import saturated

__all__ = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bitwise_not",
    "cast",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "elemwise_sum",
    "erf",
    "exp",
    "floor",
    "identity",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log2",
    "log10",
    "logical_not",
    "negative",
    "reinterpret",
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


def elementwise(x: Any, function: Callable[[Any], Any]) -> Any:
    """A scalar function of each element of a tensor, or of a scalar."""
    return broadcast(function, "compute", x if isinstance(x, Tensor) else builders.convert(x))


def _unary(name: str, function: Callable[[Any], Any] | None = None) -> Callable[[Any], Any]:
    def apply(x: Tensor | ScalarLike) -> Any:
        return elementwise(x, function or getattr(intrinsics, name))

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"`{name}` of each element."
    return apply


def _sign(x: PrimExpr) -> PrimExpr:
    # Zero and NaN are their own sign.
    return Select(x > 0, 1, x if x.dtype.is_unsigned else Select(x < 0, -1, x))


abs, sign, negative = _unary("abs"), _unary("sign", _sign), _unary("negative", operator.neg)
acos, asin, atan = _unary("acos"), _unary("asin"), _unary("atan")
acosh, asinh, atanh = _unary("acosh"), _unary("asinh"), _unary("atanh")
cos, sin, tan = _unary("cos"), _unary("sin"), _unary("tan")
cosh, sinh, tanh = _unary("cosh"), _unary("sinh"), _unary("tanh")
exp, log, log2, log10 = _unary("exp"), _unary("log"), _unary("log2"), _unary("log10")
ceil, floor, round, trunc = (
    _unary("ceil"),
    _unary("floor"),
    _unary("round", intrinsics.nearbyint),
    _unary("trunc"),
)
sqrt, rsqrt, erf, sigmoid = _unary("sqrt"), _unary("rsqrt"), _unary("erf"), _unary("sigmoid")
isfinite, isinf, isnan = _unary("isfinite"), _unary("isinf"), _unary("isnan")
square = _unary("square", lambda x: x * x)
identity = _unary("identity", lambda x: x)
bitwise_not = _unary("bitwise_not", operator.invert)
logical_not = _unary("logical_not", lambda x: builders.logical_not(truth(x)))


def cast(x: Tensor | ScalarLike, dtype: str) -> Any:
    """The elements, or the scalar, converted to a dtype."""
    return broadcast(lambda value: builders.cast(dtype, value), "compute", x)


def cast_to(x: Tensor, dtype: str) -> Tensor:
    """`cast`, with no stage if it changes nothing."""
    return x if x.dtype == dtype else cast(x, dtype)


def reinterpret(x: Tensor, dtype: str) -> Any:
    """The elements' bits, read as another dtype of the same width."""
    return elementwise(x, lambda value: intrinsics.reinterpret(dtype, value))


def clip(x: Any, a_min: ScalarLike, a_max: ScalarLike) -> Any:
    """Each element, brought within the bounds. If they cross, the upper one wins, as in NumPy."""
    high = _bound(a_max, x)
    low = builders.minimum(_bound(a_min, x), high)
    return elementwise(x, lambda value: builders.maximum(builders.minimum(value, high), low))


def _bound(bound: ScalarLike, x: Tensor) -> PrimExpr:
    number = getattr(bound, "value", bound)
    if isinstance(number, (int, float)) and (x.dtype.is_int or "fn" in x.dtype):
        return builders.const(saturated(number, x.dtype), x.dtype)
    return builders.cast(x.dtype, bound)


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """The sum of several tensors."""
    return broadcast(lambda *values: reduce(operator.add, values), "T_elemwise_sum", *xs)  # type: ignore[no-any-return]
