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
from rx.frontend.torch._registry import converts
from rx.frontend.torch._sizes import is_symbolic
from rx.frontend.torch._tensors import broadcast, cast, dtype_from_torch, dtype_of, filled
from rx.ir import DataType, import_extra

Function = Callable[..., Expr]


def _in_result_dtype(names: str, function: Function) -> None:
    converts(names)(lambda g, *operands: function(*(cast(x, g.dtype) for x in operands)))


def _comparison(name: str, function: Function) -> None:
    @converts(f"{name}.Tensor {name}.Scalar")
    def convert(g: Importer, a: Any, b: Any) -> Expr:
        traced = map(g.traced_argument, (0, 1))
        examples = (x.node.pytype(1) if is_symbolic(x) else x for x in traced)
        dtype = dtype_from_torch(import_extra("torch", "torch").result_type(*examples))
        return function(cast(a, dtype), cast(b, dtype))


def _rounding(name: str) -> None:
    converts(name)(lambda g, x: getattr(op, name)(x) if g.dtype.is_float else x)


def _test(name: str) -> None:
    @converts(name)
    def convert(g: Importer, x: Expr) -> Expr:
        return getattr(op, name)(x) if dtype_of(x).is_float else filled(g.dims, False, "bool")


for _name in """
    abs acos acosh asin asinh atan atan2 atanh bitwise_not cos cosh erf exp log logical_and
    logical_not logical_or logical_xor maximum minimum rsqrt sigmoid sign sin sinh sqrt tan tanh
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
_in_result_dtype("hypot", lambda a, b: op.sqrt(op.add(op.square(a), op.square(b))))
_in_result_dtype("exp2", lambda x: op.power(2, x))
_in_result_dtype("log2", lambda x: op.divide(op.log(x), math.log(2)))
_in_result_dtype("log10", lambda x: op.divide(op.log(x), math.log(10)))
_in_result_dtype("erfc", lambda x: op.subtract(1, op.erf(x)))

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
    if dtype.is_float and dtype.bits < 32 and not isinstance(factor, Expr):
        # PyTorch does not round the number to a narrow float, in which it might overflow.
        return cast(op.multiply(cast(x, "float32"), cast(factor, "float32")), dtype)
    multiply = op.logical_and if dtype.is_bool else op.multiply
    return multiply(cast(x, dtype), cast(factor, dtype))


@converts("mul.Tensor mul.Scalar")
def _multiply(g: Importer, a: Any, b: Any) -> Expr:
    return scaled(a, b, g.dtype)


@converts("add.Tensor add.Scalar")
def _add(g: Importer, a: Any, b: Any, alpha: Any) -> Expr:
    if _is_number(b, 0):
        return cast(a, g.dtype)
    add = op.logical_or if g.dtype.is_bool else op.add
    return add(cast(a, g.dtype), scaled(b, alpha, g.dtype))


@converts("sub.Tensor sub.Scalar")
def _subtract(g: Importer, a: Any, b: Any, alpha: Any) -> Expr:
    return op.subtract(cast(a, g.dtype), scaled(b, alpha, g.dtype))


@converts("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(g: Importer, a: Any, b: Any, rounding_mode: str | None = None) -> Expr:
    divide = op.floor_divide if rounding_mode == "floor" else op.divide
    quotient = divide(cast(a, g.dtype), cast(b, g.dtype))
    return op.trunc(quotient) if rounding_mode == "trunc" and g.dtype.is_float else quotient


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(g: Importer, base: Any, exponent: Any) -> Expr:
    x = g.emit(cast(base, g.dtype))
    if _is_number(exponent, 2):
        return op.square(x)
    if _is_number(exponent, 3):  # GELU's approximations cube, and a general power is slow.
        return op.multiply(op.square(x), x)
    return op.power(x, cast(exponent, g.dtype))


@converts("round.decimals")
def _round(g: Importer, x: Expr, decimals: int) -> Expr:
    return op.divide(op.round(op.multiply(x, 10.0**decimals)), 10.0**decimals)


@converts("expm1")
def _expm1(g: Importer, x: Expr) -> Expr:
    """`exp(x) - 1` cancels near 0, where this equals `tanh(x / 2) * (exp(x) + 1)`."""
    x = g.emit(cast(x, g.dtype))
    return op.multiply(op.tanh(op.multiply(x, 0.5)), op.add(op.exp(x), 1))


@converts("log1p")
def _log1p(g: Importer, x: Expr) -> Expr:
    """`1 + x` rounds a small `x` away, but `2 * atanh(x / (2 + x))` does not."""
    x = g.emit(cast(x, g.dtype))
    small = op.multiply(op.atanh(op.divide(x, op.add(x, 2))), 2)
    return op.where(op.less(op.abs(x), 0.5), small, op.log(op.add(x, 1)))


@converts("where.self")
def _where(g: Importer, condition: Expr, a: Any, b: Any) -> Expr:
    return op.where(cast(condition, "bool"), cast(a, g.dtype), cast(b, g.dtype))


@converts("clamp clamp.Tensor hardtanh")
def _clamp(g: Importer, x: Expr, low: Any, high: Any) -> Expr:
    x = cast(x, g.dtype)
    if g.dtype.is_float and isinstance(low, (int, float)) and isinstance(high, (int, float)):
        return op.clip(x, float(min(low, high)), float(high))
    x = x if low is None else op.maximum(x, cast(low, g.dtype))
    return broadcast(x if high is None else op.minimum(x, cast(high, g.dtype)), g.dims)


@converts("gelu")
def _gelu(g: Importer, x: Expr, approximate: str) -> Expr:
    return op.nn.gelu_tanh(x) if approximate == "tanh" else op.nn.gelu(x)


@converts("leaky_relu")
def _leaky_relu(g: Importer, x: Expr, slope: float) -> Expr:
    return op.nn.leakyrelu(x, slope)


@converts("softplus")
def _softplus(g: Importer, x: Expr, beta: float, threshold: float) -> Expr:
    return op.nn.softplus(x, beta, threshold)


@converts("elu")
def _elu(g: Importer, x: Expr, alpha: float, scale: float, input_scale: float) -> Expr:
    negative = scaled(_expm1(g, scaled(x, input_scale, g.dtype)), alpha, g.dtype)
    return scaled(op.where(op.greater(x, 0), x, negative), scale, g.dtype)
