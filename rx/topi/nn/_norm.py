"""Normalisation. A scale or shift of None is left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.tir import as_tuple
from rx.topi._algebra import Algebra, composite
from rx.topi._shape import Axes, axes_of, axis_of, dropped, spliced

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]


def _along(ops: Algebra, parameter: Any, axes: Sequence[int], ndim: int) -> Any:
    """A parameter that lies on some axes of a tensor of rank `ndim`, ready to broadcast."""
    if parameter is None or list(axes) == list(range(ndim - len(axes), ndim)):
        return parameter
    if list(axes) != sorted(axes):
        parameter = ops.permute_dims(parameter, sorted(range(len(axes)), key=axes.__getitem__))
    return ops.expand_dims(parameter, dropped(range(ndim), axes))


def _standardized(ops: Algebra, x: Any, axes: Sequence[int], epsilon: float) -> Any:
    return ops.over_root(ops.centred(x, axes), ops.variance(x, axes, True) + epsilon)


def _affine(x: Any, gamma: Any, beta: Any) -> Any:
    if gamma is not None:
        x *= gamma
    if beta is not None:
        x += beta
    return x


def _affine_along(ops: Algebra, x: Any, gamma: Any, beta: Any, axes: Sequence[int]) -> Any:
    return _affine(x, _along(ops, gamma, axes, x.ndim), _along(ops, beta, axes, x.ndim))


@composite()
def layer_norm(
    ops: Algebra, data: Any, gamma: Any, beta: Any, axis: Axes, epsilon: float = 1e-5
) -> Any:
    """The data normalised over some axes, then scaled and shifted along them."""
    x = _standardized(ops, data, range(data.ndim) if axis is None else as_tuple(axis), epsilon)
    return _affine_along(ops, x, gamma, beta, axes_of(axis, data.ndim))


@composite()
def instance_norm(
    ops: Algebra,
    data: Any,
    gamma: Any,
    beta: Any,
    channel_axis: int,
    axis: Axes,
    epsilon: float = 1e-5,
) -> Any:
    """The data normalised over some axes, then scaled and shifted for each channel."""
    x = _standardized(ops, data, axes_of(axis, data.ndim), epsilon)
    return _affine_along(ops, x, gamma, beta, [axis_of(channel_axis, data.ndim)])


@composite()
def group_norm(
    ops: Algebra,
    data: Any,
    gamma: Any,
    beta: Any,
    num_groups: int,
    channel_axis: int,
    axes: Axes,
    epsilon: float = 1e-5,
) -> Any:
    """`instance_norm` in which each group of channels is normalised together."""
    channel, shape = axis_of(channel_axis, data.ndim), tuple(data.shape)
    grouped = ops.reshape(data, spliced(shape, channel, num_groups, shape[channel] // num_groups))
    within = [axis + (axis >= channel) for axis in (channel, *axes_of(axes, data.ndim))]
    x = ops.reshape(_standardized(ops, grouped, within, epsilon), shape)
    return _affine_along(ops, x, gamma, beta, [channel])


@composite()
def rms_norm(ops: Algebra, data: Any, weight: Any, axis: Axes, epsilon: float = 1e-5) -> Any:
    """The data divided by its root mean square over some axes, then scaled along them."""
    axes = axes_of(axis, data.ndim)
    root = ops.kept(ops.sqrt(ops.mean(data * data, axes, True) + epsilon))
    return _affine_along(ops, data / root, weight, None, axes)


@composite()
def batch_norm(
    ops: Algebra,
    data: Any,
    gamma: Any,
    beta: Any,
    moving_mean: Any,
    moving_var: Any,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Any]:
    """The normalised data, and the new moving mean and variance.

    In training the data's own statistics are used, and the moving ones follow them.
    """
    others = dropped(range(data.ndim), [axis_of(axis, data.ndim)])
    statistics = moving = [moving_mean, moving_var]
    if training:
        statistics = [ops.mean(data, others), ops.kept(ops.variance(data, others))]
        moving = [
            (1 - momentum) * a + momentum * b for a, b in zip(moving, statistics, strict=True)
        ]
    mean, variance, gamma, beta = (ops.expand_dims(x, others) for x in (*statistics, gamma, beta))
    x = data - mean
    x /= ops.kept(ops.sqrt(variance + epsilon))
    return [_affine(x, gamma if scale else None, beta if center else None), *moving]
