"""Activation functions. Those of one element take a scalar as well as a tensor."""

from __future__ import annotations

import math
from typing import Any

from rx.arith.builders import cast, maximum, minimum
from rx.arith.nodes import PrimExpr, Select
from rx.te import Tensor
from rx.tir.intrinsics import abs, erf, exp, log1p, sigmoid, tanh
from rx.topi._algebra import Algebra, composite
from rx.topi._broadcast import broadcast_index
from rx.topi._math import elementwise
from rx.topi._shape import Index, axis_of, tabulate

__all__ = [
    "gelu",
    "gelu_tanh",
    "leaky_relu",
    "log_softmax",
    "prelu",
    "relu",
    "selu",
    "silu",
    "softmax",
    "softplus",
]

GELU_CUBIC = 0.044715
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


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
    return elementwise(x, lambda v: 0.5 * v * (1 + tanh(slope * v * (1 + GELU_CUBIC * v * v))))


def selu(x: Any) -> Any:
    """The scaled exponential linear unit."""

    def formula(v: PrimExpr) -> PrimExpr:
        half = tanh(minimum(v, 0) * 0.5)  # `exp(v) - 1` would cancel near 0.
        return SELU_SCALE * Select(v > 0, v, 2 * SELU_ALPHA * half / (1 - half))

    return elementwise(x, formula)


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`"""
    return elementwise(x, lambda v: v * sigmoid(v))


@composite("T_softmax_maxelem T_softmax_exp T_softmax_expsum T_softmax_norm")
def softmax(ops: Algebra, x: Any, axis: int = -1) -> Any:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    axes = [axis_of(axis, x.ndim)]
    powers = ops.kept(ops.exp(x - ops.max(x, axes, True)))
    powers /= ops.sum(powers, axes, True)
    return ops.kept(powers, axis=axes[0])


@composite("T_softmax_maxelem expsum compute")
def log_softmax(ops: Algebra, x: Any, axis: int = -1) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    axes = [axis_of(axis, x.ndim)]
    shifted = x - ops.max(x, axes, True)
    return ops.kept(shifted - ops.log_of_sum(ops.exp(shifted), axes), axis=axes[0])
