"""Normalisation. Statistics are in float32 or wider, and a scale or shift of None is left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from rx.arith._build import cast
from rx.arith._expr import PrimExpr
from rx.ir._dtype import FLOAT32
from rx.te._tensor import Tensor
from rx.tir import _reduce
from rx.tir._intrinsics import rsqrt
from rx.topi._math import identity
from rx.topi._reduction import reduce_over
from rx.topi._shape import Axes, Index, axes_of, axis_of, dropped, spliced, tabulate
from rx.topi._transform import reshape

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]


def widened(value: PrimExpr) -> PrimExpr:
    return cast(FLOAT32, value) if value.dtype.bits < 32 else value


class _Moments:
    """The mean and variance over some axes. Two passes avoid the cancellation of one."""

    def __init__(self, data: Tensor, axes: Sequence[int]) -> None:
        self._data, self._axes = data, axes
        total = _total(data, axes, lambda index: widened(data[index]), "sum")
        self._count = _count(data, axes, total.dtype)
        self.mean = tabulate(total.shape, lambda i: total[i] / self._count, f"{data.name}_mean")
        self._squares = _total(data, axes, lambda i: self._centred(i) * self._centred(i), "var_sum")

    def _centred(self, index: Index) -> PrimExpr:
        return widened(self._data[index]) - self.mean(*dropped(index, self._axes))

    def variance(self, outer: Index) -> PrimExpr:
        return self._squares(*outer) / self._count

    def normalised(self, index: Index, epsilon: float) -> PrimExpr:
        scale = rsqrt(self.variance(dropped(index, self._axes)) + epsilon)
        return cast(self._data.dtype, self._centred(index) * scale)


def _count(data: Tensor, axes: Sequence[int], dtype: str) -> PrimExpr:
    return prod((cast(dtype, data.shape[axis]) for axis in axes), start=cast(dtype, 1))


def _total(data: Tensor, axes: Axes, term: Callable[[Index], PrimExpr], name: str) -> Tensor:
    name = f"{data.name}_{name}"
    return reduce_over(data.shape, axes, lambda i, k: _reduce.sum(term(i), k), name)  # type: ignore[no-any-return]


def _affine(value: PrimExpr, gamma: Tensor | None, beta: Tensor | None, index: Any) -> PrimExpr:
    value = value if gamma is None else value * gamma[index]
    return value if beta is None else value + beta[index]


def layer_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Axes, epsilon: float = 1e-5
) -> Tensor:
    """The data normalised over some axes, then scaled and shifted along them."""
    axes = axes_of(axis, data.ndim)
    moments = _Moments(data, axes)

    def element(index: Index) -> PrimExpr:
        return _affine(moments.normalised(index, epsilon), gamma, beta, [index[a] for a in axes])

    return tabulate(data.shape, element, "T_layer_norm")


def instance_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    channel_axis: int,
    axis: Axes,
    epsilon: float = 1e-5,
) -> Tensor:
    """The data normalised over some axes, then scaled and shifted for each channel."""
    moments = _Moments(data, axes_of(axis, data.ndim))

    def element(index: Index) -> PrimExpr:
        return _affine(moments.normalised(index, epsilon), gamma, beta, index[channel_axis])

    return tabulate(data.shape, element, "T_instance_norm")


def group_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    num_groups: int,
    channel_axis: int,
    axes: Axes,
    epsilon: float = 1e-5,
) -> Tensor:
    """`instance_norm` in which each group of channels is normalised together."""
    channel = axis_of(channel_axis, data.ndim)
    size = data.shape[channel] // num_groups
    grouped = reshape(data, spliced(data.shape, channel, num_groups, size))
    moved = [axis + (axis > channel) for axis in axes_of(axes, data.ndim)]
    moments = _Moments(grouped, [channel + 1, *moved])

    def element(index: Index) -> PrimExpr:
        own = index[channel] * size + index[channel + 1]
        return _affine(moments.normalised(index, epsilon), gamma, beta, own)

    return reshape(tabulate(grouped.shape, element, "T_group_norm"), data.shape)


def rms_norm(data: Tensor, weight: Tensor | None, axis: Axes, epsilon: float = 1e-5) -> Tensor:
    """The data divided by its root mean square over some axes, then scaled along them."""
    axes = axes_of(axis, data.ndim)
    squares = _total(data, axes, lambda i: widened(data[i]) * widened(data[i]), "square_sum")
    count = _count(data, axes, squares.dtype)
    scale = tabulate(squares.shape, lambda i: rsqrt(squares[i] / count + epsilon), "rsqrt")

    def element(index: Index) -> PrimExpr:
        value = scale[dropped(index, axes)] * widened(data[index])
        return cast(data.dtype, _affine(value, weight, None, [index[a] for a in axes]))

    return tabulate(data.shape, element, "T_rms_norm")


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Tensor]:
    """The normalised data, and the new moving mean and variance.

    In training the data's own statistics are used, and the moving ones follow them.
    """
    axis = axis_of(axis, data.ndim)
    moments = _Moments(data, dropped(range(data.ndim), [axis])) if training else None

    def element(index: Index) -> PrimExpr:
        c = index[axis]
        if moments is None:
            value = (data[index] - moving_mean[c]) * rsqrt(moving_var[c] + epsilon)
        else:
            value = moments.normalised(index, epsilon)
        return _affine(value, gamma if scale else None, beta if center else None, c)

    def followed(moving: Tensor, current: Callable[[Index], PrimExpr]) -> Tensor:
        def blend(index: Index) -> PrimExpr:
            return cast(moving.dtype, moving[index] * (1 - momentum) + current(index) * momentum)

        return tabulate(moving.shape, blend, f"new_{moving.name}")

    result = tabulate(data.shape, element, "T_batch_norm")
    if moments is None:
        return [result, identity(moving_mean), identity(moving_var)]
    mean = followed(moving_mean, moments.mean.__getitem__)
    return [result, mean, followed(moving_var, moments.variance)]
