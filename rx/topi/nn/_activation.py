"""Activation functions."""

from __future__ import annotations

from rx.arith._build import cast, maximum
from rx.arith._expr import PrimExpr, Select
from rx.te._tensor import Tensor
from rx.tir import _reduce
from rx.tir._intrinsics import exp, log, log1p
from rx.topi._broadcast import broadcast_index
from rx.topi._math import elementwise
from rx.topi._reduction import reduce_over
from rx.topi._shape import Index, axis_of, dropped, tabulate

__all__ = ["leaky_relu", "log_softmax", "prelu", "relu", "softmax", "softplus"]


def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`"""
    return elementwise(x, lambda value: maximum(value, 0))


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return elementwise(x, lambda value: Select(value > 0, value, value * cast(x.dtype, alpha)))


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    """`leaky_relu` with a slope for each index along an axis, or with one for all."""
    axis = axis_of(axis, x.ndim)

    def element(index: Index) -> PrimExpr:
        alpha = slope[broadcast_index(slope.shape, [x.shape[axis]], (index[axis],))]
        return Select(x[index] > 0, x[index], x[index] * alpha)

    return tabulate(x.shape, element, "compute")


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above the threshold."""
    return elementwise(x, lambda v: Select(v * beta > threshold, v, log1p(exp(v * beta)) / beta))


def _largest(x: Tensor, axis: int) -> Tensor:
    return reduce_over(x.shape, axis, lambda i, k: _reduce.max(x[i], k), "T_softmax_maxelem")  # type: ignore[no-any-return]


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    axes = [axis_of(axis, x.ndim)]
    largest = _largest(x, axis)
    powers = tabulate(x.shape, lambda i: exp(x[i] - largest[dropped(i, axes)]), "T_softmax_exp")
    total = reduce_over(x.shape, axis, lambda i, k: _reduce.sum(powers[i], k), "T_softmax_expsum")
    return tabulate(
        x.shape, lambda i: powers[i] / total[dropped(i, axes)], "T_softmax_norm", {"axis": axes[0]}
    )


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    axes = [axis_of(axis, x.ndim)]
    largest = _largest(x, axis)

    def shifted(index: Index) -> PrimExpr:
        return x(*index) - largest(*dropped(index, axes))

    total = reduce_over(x.shape, axis, lambda i, k: _reduce.sum(exp(shifted(i)), k), "expsum")
    return tabulate(
        x.shape, lambda i: shifted(i) - log(total[dropped(i, axes)]), "compute", {"axis": axes[0]}
    )
