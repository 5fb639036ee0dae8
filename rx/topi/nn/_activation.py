"""Activation functions. Those of one element take a scalar as well as a tensor."""

from __future__ import annotations

import math
from typing import Any

from rx.arith.builders import cast, maximum, minimum
from rx.arith.nodes import PrimExpr, Select
from rx.te import Tensor
from rx.tir.intrinsics import abs, erf, exp, log1p, sigmoid, tanh
from rx.topi._elementwise import broadcast_index, elementwise
from rx.topi._shape import Index, axis_of, tabulate

__all__ = [
    "gelu",
    "gelu_tanh",
    "leaky_relu",
    "prelu",
    "relu",
    "selu",
    "silu",
    "softplus",
]

_GELU_CUBIC = 0.044715
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def relu(x: Any) -> Any:
    """`max(x, 0)`"""
    return elementwise(x, lambda v: maximum(v, cast(v.dtype, 0)))


def leaky_relu(x: Any, alpha: float | PrimExpr) -> Any:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return elementwise(x, lambda v: Select(v > 0, v, v * cast(v.dtype, alpha)))


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    """`leaky_relu` with a slope for each index along an axis, or with one for all."""
    axis = axis_of(axis, x.ndim)

    def element(index: Index) -> Any:
        return leaky_relu(
            x[index], slope[broadcast_index(slope.shape, [x.shape[axis]], (index[axis],))]
        )

    return tabulate(x.shape, element, "compute")


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above the threshold."""

    def formula(v: PrimExpr) -> PrimExpr:
        scaled = v * beta
        if threshold < 80:  # Then `exp` cannot overflow, and this is TVM's kernel.
            return Select(scaled > threshold, v, log1p(exp(scaled)) / beta)
        return Select(scaled > threshold, v, (maximum(scaled, 0) + log1p(exp(-abs(scaled)))) / beta)

    return elementwise(x, formula)


def gelu(x: Any) -> Any:
    """`x` times the standard normal distribution function of `x`."""
    return elementwise(x, lambda v: v * (0.5 + erf(v * math.sqrt(0.5)) * 0.5))


def gelu_tanh(x: Any) -> Any:
    """The approximation of `gelu` that uses `tanh`."""
    slope = math.sqrt(2 / math.pi)
    return elementwise(x, lambda v: 0.5 * v * (1 + tanh(slope * v * (1 + _GELU_CUBIC * v * v))))


def selu(x: Any) -> Any:
    """The scaled exponential linear unit."""

    def formula(v: PrimExpr) -> PrimExpr:
        half = tanh(minimum(v, 0) * 0.5)  # `exp(v) - 1` would cancel near 0.
        return _SELU_SCALE * Select(v > 0, v, 2 * _SELU_ALPHA * half / (1 - half))

    return elementwise(x, formula)


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`"""
    return elementwise(x, lambda v: v * sigmoid(v))
