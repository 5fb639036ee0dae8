"""Arithmetic, comparisons and activations, with PyTorch's type promotion.

Most operators compute in the dtype of their result, which tracing has already worked out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx import op
from rx._lazy import np
from rx.core import Constant
from rx.frontend._tensors import (
    Tensor,
    below_zero,
    cast,
    dims_of,
    dtype_of,
    expm1,
    filled,
    log1p,
    with_trailing_axes,
)
from rx.frontend.torch._importer import Importer, computes
from rx.frontend.torch._registry import converts
from rx.frontend.torch._sizes import promoted
from rx.ir import DataType

Function = Callable[..., Tensor]


def _in_result_dtype(names: str, function: Function) -> None:
    converts(names)(lambda g, *operands: function(*(cast(x, g.dtype) for x in operands)))


def _comparison(name: str, function: Function) -> None:
    @converts(f"{name}.Tensor {name}.Scalar")
    def convert(g: Importer, a: Any, b: Any) -> Tensor:
        dtype = promoted(g.traced_argument(0), g.traced_argument(1))
        return function(cast(a, dtype), cast(b, dtype))


def _rounding(name: str) -> None:
    converts(name)(lambda g, x: getattr(op, name)(x) if g.dtype.is_float else x)


def _test(name: str) -> None:
    @converts(name)
    def convert(g: Importer, x: Tensor) -> Tensor:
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
_in_result_dtype("reciprocal", lambda x: 1 / x)
_in_result_dtype("exp2", lambda x: op.power(2, x))

_comparison("eq", op.equal)
_comparison("ne", op.not_equal)
_comparison("lt", op.less)
_comparison("le", op.less_equal)
_comparison("gt", op.greater)
_comparison("ge", op.greater_equal)


def _is_number(value: Any, number: float) -> bool:
    return isinstance(value, (int, float)) and value == number


def scaled(x: Any, factor: Any, dtype: DataType) -> Tensor:
    """`x * factor` in a dtype."""
    if _is_number(factor, 1):
        return cast(x, dtype)
    multiply = op.logical_and if dtype.is_bool else op.multiply
    return multiply(cast(x, dtype), cast(factor, dtype))


@converts("sign")
def _sign(g: Importer, x: Tensor) -> Tensor:
    if g.dtype.is_float:
        return op.where(op.isnan(x), 0, op.sign(x))
    return x if g.dtype.is_bool else op.sign(x)


@computes("mul.Tensor mul.Scalar")
def _multiply(g: Importer, a: Any, b: Any) -> Tensor:
    return scaled(a, b, g.working)


@computes("add.Tensor add.Scalar")
def _add(g: Importer, a: Any, b: Any, alpha: Any) -> Tensor:
    if _is_number(b, 0) and not g.dtype.is_float:  # It would turn -0.0 into 0.0.
        return cast(a, g.dtype)
    add = op.logical_or if g.dtype.is_bool else op.add
    return add(cast(a, g.working), scaled(b, alpha, g.working))


@computes("sub.Tensor sub.Scalar")
def _subtract(g: Importer, a: Any, b: Any, alpha: Any) -> Tensor:
    return cast(a, g.working) - scaled(b, alpha, g.working)


@computes("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(g: Importer, a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    divide = op.floor_divide if rounding_mode == "floor" else op.divide
    quotient = divide(cast(a, g.working), cast(b, g.working))
    return op.trunc(quotient) if rounding_mode == "trunc" and g.dtype.is_float else quotient


@computes("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(g: Importer, base: Any, exponent: Any) -> Tensor:
    x = cast(base, g.working)
    if _is_number(exponent, 2):
        return op.square(x)
    if _is_number(exponent, 3):  # GELU's approximations cube, and a general power is slow.
        return op.square(x) * x
    if _is_number(exponent, 0.5) or _is_number(exponent, -0.5):  # As PyTorch does, also at -inf.
        return op.sqrt(x) if exponent > 0 else op.rsqrt(x)
    return op.power(x, cast(exponent, g.working))


@computes("round.decimals")
def _round(g: Importer, x: Tensor, decimals: int) -> Tensor:
    there, back = (op.multiply, op.divide) if decimals >= 0 else (op.divide, op.multiply)
    factor = cast(10.0 ** abs(decimals), g.working)
    return back(op.round(there(x, factor)), factor)


@converts("where.self")
def _where(g: Importer, condition: Tensor, a: Any, b: Any) -> Tensor:
    return op.where(cast(condition, "bool"), cast(a, g.dtype), cast(b, g.dtype))


@converts("clamp clamp.Tensor hardtanh")
def _clamp(g: Importer, x: Tensor, low: Any, high: Any) -> Tensor:
    x = cast(x, g.dtype)
    if g.dtype.is_float and isinstance(low, (int, float)) and isinstance(high, (int, float)):
        return op.clip(x, float(min(low, high)), float(high))
    x = x if low is None else op.maximum(x, cast(low, g.dtype))
    return x if high is None else op.minimum(x, cast(high, g.dtype))


@converts("gelu")
def _gelu(g: Importer, x: Tensor, approximate: str) -> Tensor:
    return op.nn.gelu_tanh(x) if approximate == "tanh" else op.nn.gelu(x)


@converts("leaky_relu")
def _leaky_relu(g: Importer, x: Tensor, slope: float) -> Tensor:
    return op.nn.leakyrelu(x, slope)


@converts("softplus")
def _softplus(g: Importer, x: Tensor, beta: float, threshold: float) -> Tensor:
    return op.nn.softplus(x, beta, threshold)


@computes("elu")
def _elu(g: Importer, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    negative = scaled(expm1(scaled(below_zero(x), input_scale, g.working)), alpha, g.working)
    return scaled(op.where(x > 0, x, negative), scale, g.working)


# Functions for which rx has no operator, by formulas that keep their digits and their range


computes("expm1")(lambda g, x: expm1(cast(x, g.working)))
computes("log1p")(lambda g, x: log1p(cast(x, g.working)))


@computes("log_sigmoid")
def _log_sigmoid(g: Importer, x: Tensor) -> Tensor:
    """PyTorch's decomposition has two kinks at 0, which cancel only with its own slopes."""
    return -op.nn.softplus(-x, threshold=40.0)


@computes("xlogy.Tensor")
def _xlogy(g: Importer, x: Tensor, y: Tensor) -> Tensor:
    """It is 0 where `x` is. Choosing that 0 wherever it could would take away the slope."""
    x, y = (cast(each, g.working) for each in (x, y))
    is_wild = op.logical_or(y <= 0, op.isinf(y))
    tame = op.where(op.logical_and(op.equal(x, 0), is_wild), cast(1, g.working), y)
    return x * op.log(tame)


def _register_logarithm(base: int) -> None:
    @computes(f"log{base}")
    def convert(g: Importer, x: Tensor) -> Tensor:
        """The nearest power is divided out first, so that a power's logarithm is exact."""
        x, most = cast(x, g.working), int(math.log(np.finfo(g.working).max, base)) - 1

        def estimate(value: Tensor) -> Tensor:
            return op.log(value) / math.log(base)

        whole = op.clip(op.round(estimate(x)), float(-most), float(most))
        return whole + estimate(x / op.power(base, whole))


_register_logarithm(2)
_register_logarithm(10)


def rescaling(g: Importer, a: Tensor, b: Tensor) -> Tensor:
    """A power of two that brings the larger of two values to where it can be squared."""
    largest, top = op.maximum(op.abs(a), op.abs(b)), np.finfo(g.working).maxexp
    limit, factor = 2.0 ** int(0.4 * top), 2.0 ** int(0.7 * top)
    raised = op.where(largest < 1 / limit, cast(factor, g.working), 1)
    return op.where(largest > limit, 1 / factor, raised)


@computes("hypot")
def hypot(g: Importer, a: Tensor, b: Tensor) -> Tensor:
    a, b = (cast(x, g.working) for x in (a, b))
    scale = rescaling(g, a, b)
    length = op.sqrt(op.add(*(op.square(x * scale) for x in (a, b))))
    # An infinite side decides, even if the other is NaN.
    return op.where(op.logical_or(op.isinf(a), op.isinf(b)), math.inf, length / scale)


@computes("erfc")
def _erfc(g: Importer, x: Tensor) -> Tensor:
    """`1 - erf(x)` cancels from 1 on.

    There it is `exp(-x * x) * 2 * x / pi` times the integral of `exp(-t * t) / (x * x + t * t)`
    over positive `t`, for which the midpoint rule errs by about `exp(-2 * pi * x / step)`.
    """
    x = cast(x, g.working)
    digits = -math.log(np.finfo(g.working).eps)
    step = 2 * math.pi / (digits + 4)
    squares = np.arange(step / 2, math.sqrt(digits) + step, step) ** 2
    nodes, weights = (
        Constant(values.astype(g.working))
        for values in (squares, np.exp(-squares) * 2 * step / math.pi)
    )
    far = op.clip(x, 1.0, 30.0)
    integral = op.sum(weights / (with_trailing_axes(op.square(far), 1) + nodes), [-1])
    # The exponential would magnify the rounding of `x * x`, but a short number's square is exact.
    short = op.round(far * 16) / 16
    tail = far * integral * op.exp((short - far) * (short + far)) * op.exp(-short * short)
    return op.where(x > 1, tail, 1 - op.erf(x))
