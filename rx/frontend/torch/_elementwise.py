"""Arithmetic, comparisons and activations, with PyTorch's type promotion.

Most operators compute in the dtype of their result, which tracing has already worked out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx import op
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._precision import computes
from rx.frontend.torch._registry import converts
from rx.frontend.torch._special import expm1
from rx.frontend.torch._tensors import cast, dims_of, dtype_of, filled, promoted
from rx.ir import DataType

Function = Callable[..., Expr]


def _in_result_dtype(names: str, function: Function) -> None:
    converts(names)(lambda g, *operands: function(*(cast(x, g.dtype) for x in operands)))


def _comparison(name: str, function: Function) -> None:
    @converts(f"{name}.Tensor {name}.Scalar")
    def convert(g: Importer, a: Any, b: Any) -> Expr:
        dtype = promoted(g.traced_argument(0), g.traced_argument(1))
        return function(cast(a, dtype), cast(b, dtype))


def _rounding(name: str) -> None:
    converts(name)(lambda g, x: getattr(op, name)(x) if g.dtype.is_float else x)


def _test(name: str) -> None:
    @converts(name)
    def convert(g: Importer, x: Expr) -> Expr:
        return getattr(op, name)(x) if dtype_of(x).is_float else filled(dims_of(x), False, "bool")


for _name in """
    abs acos acosh asin asinh atan atan2 atanh bitwise_not cos cosh erf exp log logical_and
    logical_not logical_or logical_xor maximum minimum rsqrt sigmoid sin sinh sqrt tan tanh
""".split():
    _in_result_dtype(_name, getattr(op, _name))
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    _in_result_dtype(f"{_name}.Tensor {_name}.Scalar {_name}.Scalar_Tensor", getattr(op, _name))
for _name in ("left", "right"):
    _in_result_dtype(
        f"bitwise_{_name}_shift.Tensor bitwise_{_name}_shift.Tensor_Scalar "
        f"__{_name[0]}shift__.Tensor __{_name[0]}shift__.Scalar",
        getattr(op, f"{_name}_shift"),
    )
for _name in ("ceil", "floor", "round", "trunc"):
    _rounding(_name)
for _name in ("isinf", "isnan"):
    _test(_name)

_in_result_dtype("__and__.Tensor", op.bitwise_and)
_in_result_dtype("__or__.Tensor", op.bitwise_or)
_in_result_dtype("neg", op.negative)
_in_result_dtype("relu", op.nn.relu)
_in_result_dtype("silu", op.nn.silu)
_in_result_dtype("fmod.Tensor fmod.Scalar", op.mod)
_in_result_dtype("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", op.floor_mod)
_in_result_dtype("reciprocal", lambda x: op.divide(1, x))
_in_result_dtype("exp2", lambda x: op.power(2, x))

_comparison("eq", op.equal)
_comparison("ne", op.not_equal)
_comparison("lt", op.less)
_comparison("le", op.less_equal)
_comparison("gt", op.greater)
_comparison("ge", op.greater_equal)


def _is_number(value: Any, number: float) -> bool:
    return isinstance(value, (int, float)) and value == number


def scaled(x: Any, factor: Any, dtype: DataType) -> Expr:
    """`x * factor` in a dtype."""
    if _is_number(factor, 1):
        return cast(x, dtype)
    multiply = op.logical_and if dtype.is_bool else op.multiply
    return multiply(cast(x, dtype), cast(factor, dtype))


@converts("sign")
def _sign(g: Importer, x: Expr) -> Expr:
    if g.dtype.is_float:
        return op.where(op.isnan(x), 0, op.sign(x))
    return x if g.dtype.is_bool else op.sign(x)


@computes("mul.Tensor mul.Scalar")
def _multiply(g: Importer, a: Any, b: Any) -> Expr:
    return scaled(a, b, g.working)


@computes("add.Tensor add.Scalar")
def _add(g: Importer, a: Any, b: Any, alpha: Any) -> Expr:
    if _is_number(b, 0) and not g.dtype.is_float:  # It would turn -0.0 into 0.0.
        return cast(a, g.dtype)
    add = op.logical_or if g.dtype.is_bool else op.add
    return add(cast(a, g.working), scaled(b, alpha, g.working))


@computes("sub.Tensor sub.Scalar")
def _subtract(g: Importer, a: Any, b: Any, alpha: Any) -> Expr:
    return op.subtract(cast(a, g.working), scaled(b, alpha, g.working))


@computes("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(g: Importer, a: Any, b: Any, rounding_mode: str | None = None) -> Expr:
    divide = op.floor_divide if rounding_mode == "floor" else op.divide
    quotient = divide(cast(a, g.working), cast(b, g.working))
    return op.trunc(quotient) if rounding_mode == "trunc" and g.dtype.is_float else quotient


@computes("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(g: Importer, base: Any, exponent: Any) -> Expr:
    x = g.emit(cast(base, g.working))
    if _is_number(exponent, 2):
        return op.square(x)
    if _is_number(exponent, 3):  # GELU's approximations cube, and a general power is slow.
        return op.multiply(op.square(x), x)
    if _is_number(exponent, 0.5) or _is_number(exponent, -0.5):  # As PyTorch does, also at -inf.
        return op.sqrt(x) if exponent > 0 else op.rsqrt(x)
    return op.power(x, cast(exponent, g.working))


@computes("round.decimals")
def _round(g: Importer, x: Expr, decimals: int) -> Expr:
    there, back = (op.multiply, op.divide) if decimals >= 0 else (op.divide, op.multiply)
    factor = cast(10.0 ** abs(decimals), g.working)
    return back(op.round(there(x, factor)), factor)


@converts("where.self")
def _where(g: Importer, condition: Expr, a: Any, b: Any) -> Expr:
    return op.where(cast(condition, "bool"), cast(a, g.dtype), cast(b, g.dtype))


@converts("clamp clamp.Tensor hardtanh")
def _clamp(g: Importer, x: Expr, low: Any, high: Any) -> Expr:
    x = cast(x, g.dtype)
    if g.dtype.is_float and isinstance(low, (int, float)) and isinstance(high, (int, float)):
        return op.clip(x, float(min(low, high)), float(high))
    x = x if low is None else op.maximum(x, cast(low, g.dtype))
    return x if high is None else op.minimum(x, cast(high, g.dtype))


@converts("gelu")
def _gelu(g: Importer, x: Expr, approximate: str) -> Expr:
    return op.nn.gelu_tanh(x) if approximate == "tanh" else op.nn.gelu(x)


@converts("leaky_relu")
def _leaky_relu(g: Importer, x: Expr, slope: float) -> Expr:
    return op.nn.leakyrelu(x, slope)


@converts("softplus")
def _softplus(g: Importer, x: Expr, beta: float, threshold: float) -> Expr:
    return op.nn.softplus(x, beta, threshold)


@computes("elu")
def _elu(g: Importer, x: Expr, alpha: float, scale: float, input_scale: float) -> Expr:
    low = op.clip(x, -math.inf, 0.0)  # An overflow in the unused arm would make the gradient NaN.
    negative = scaled(expm1(g, scaled(low, input_scale, g.working)), alpha, g.working)
    return scaled(op.where(op.greater(x, 0), x, negative), scale, g.working)
