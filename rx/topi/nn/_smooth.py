"""Smooth activation functions, each evaluated in float32 or wider."""

from __future__ import annotations

import math
from collections.abc import Callable

from rx.arith._build import cast, minimum
from rx.arith._expr import PrimExpr, Select
from rx.te._tensor import Tensor
from rx.tir._intrinsics import erf, exp, sigmoid, tanh
from rx.tir._special import GELU_CUBIC, SELU_ALPHA, SELU_SCALE
from rx.topi._math import elementwise
from rx.topi.nn._norm import widened

__all__ = ["gelu", "gelu_tanh", "selu", "silu"]


def _apply(x: Tensor, function: Callable[[PrimExpr], PrimExpr]) -> Tensor:
    return elementwise(x, lambda value: cast(x.dtype, function(widened(value))))


def gelu(x: Tensor) -> Tensor:
    """`x` times the standard normal distribution function of `x`."""
    return _apply(x, lambda v: v * (0.5 + erf(v * math.sqrt(0.5)) * 0.5))


def gelu_tanh(x: Tensor) -> Tensor:
    """The approximation of `gelu` that uses `tanh`."""
    slope = math.sqrt(2 / math.pi)
    return _apply(x, lambda v: 0.5 * v * (1 + tanh(slope * v * (1 + GELU_CUBIC * v * v))))


def selu(x: Tensor) -> Tensor:
    """The scaled exponential linear unit."""
    return _apply(x, lambda v: SELU_SCALE * Select(v > 0, v, SELU_ALPHA * (exp(minimum(v, 0)) - 1)))


def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`"""
    return _apply(x, lambda v: v * sigmoid(v))
