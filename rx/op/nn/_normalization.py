"""Batch, layer, group, instance and RMS normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx import topi
from rx.arith import Dim, dims_equal, unknown_dim
from rx.core import Call, Expr, StructInfo, TupleStructInfo
from rx.ir import ArgumentError, KindError
from rx.op._arguments import Ints, at_least, integers
from rx.op._definition import Maker, Trait, composite, make_call
from rx.op._rule import Context, Tensor

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]


def _check_parameters(
    ctx: Context, data: Tensor, axes: Sequence[int], *parameters: Tensor
) -> list[Dim]:
    """Require each parameter to have the dimensions of `data` on `axes`, and return those."""
    data.expect("float")
    if data.dims is None:
        dims = [unknown_dim() for _ in axes]
    else:
        dims = [data.dims[axis] for axis in data.axes(axes)]
    for parameter in parameters:
        if parameter.dtype != data.dtype:
            raise KindError(
                f"{data} is {data.dtype or 'of unknown dtype'}, "
                f"but {parameter} is {parameter.dtype or 'of unknown dtype'}",
                "convert one with `R.astype`",
            )
        for i, dim in enumerate(parameter.ranked(len(axes))):
            if dim != dims[i]:
                describe = f"axis {axes[i]} of {data} and axis {i} of {parameter}"
                dims[i] = ctx.same(dims[i], dim, describe)
    return dims


def _normalizing(
    name: str, infer: Callable[..., StructInfo], *keys: str
) -> Callable[[Maker], Maker]:
    """The operator of a formula in `topi.nn` that takes these attributes, then `epsilon`."""

    def formula(data: Any, gamma: Any, beta: Any, **attrs: Any) -> Any:
        affine = gamma if attrs["scale"] else None, beta if attrs["center"] else None
        return getattr(topi.nn, name)(data, *affine, *map(attrs.get, keys), attrs["epsilon"])

    return composite(f"relax.nn.{name}", infer, formula, Trait.NAMES_AXES)


def _infer_batch_norm(
    ctx: Context,
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    axis: int,
) -> StructInfo:
    _check_parameters(ctx, data, [axis], gamma, beta, moving_mean, moving_var)
    return TupleStructInfo([data.sinfo, moving_mean.sinfo, moving_var.sinfo])


@composite(
    "relax.nn.batch_norm",
    _infer_batch_norm,
    lambda *x, **attrs: topi.nn.batch_norm(*x, **attrs),
    traits=Trait.NAMES_AXES,
)
def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> Call:
    """Normalise each channel by the batch's statistics if `training`, else by the moving ones.

    The result is a tuple of the output and the new moving mean and variance.
    """
    return make_call(
        batch_norm,
        *(data, gamma, beta, moving_mean, moving_var),
        axis=axis,
        epsilon=epsilon,
        center=center,
        scale=scale,
        momentum=momentum,
        training=training,
    )


def _infer_layer_norm(
    ctx: Context, data: Tensor, gamma: Tensor, beta: Tensor, *, axes: Sequence[int]
) -> StructInfo:
    _check_parameters(ctx, data, axes, gamma, beta)
    return data.sinfo


@_normalizing("layer_norm", _infer_layer_norm, "axes")
def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Bring `data` to mean 0 and variance 1 over `axes`, then scale by `gamma` and add `beta`."""
    axes = integers(axes, "axes")
    return make_call(
        layer_norm, data, gamma, beta, axes=axes, epsilon=epsilon, center=center, scale=scale
    )


def _infer_per_channel(
    ctx: Context,
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    channel_axis: int,
    axes: Sequence[int],
    num_groups: int = 1,
) -> StructInfo:
    if data.dims is not None and data.axis(channel_axis) in data.axes(axes):
        raise ArgumentError(f"the axes {list(axes)} include the channel axis, {channel_axis}")
    (channels,) = _check_parameters(ctx, data, [channel_axis], gamma, beta)
    ctx.require(
        dims_equal(channels % num_groups, 0),
        lambda: f"the {channels} channels of {data} do not divide into {num_groups} groups",
    )
    return data.sinfo


@_normalizing("group_norm", _infer_per_channel, "num_groups", "channel_axis", "axes")
def group_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Normalise over `axes` and each group of channels, then scale and shift each channel."""
    return make_call(
        group_norm,
        *(data, gamma, beta),
        num_groups=at_least(1, num_groups, "num_groups"),
        channel_axis=channel_axis,
        axes=integers(axes, "axes"),
        epsilon=epsilon,
        center=center,
        scale=scale,
    )


@_normalizing("instance_norm", _infer_per_channel, "channel_axis", "axes")
def instance_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Normalise over `axes`, then scale and shift each channel."""
    return make_call(
        instance_norm,
        *(data, gamma, beta),
        channel_axis=channel_axis,
        axes=integers(axes, "axes"),
        epsilon=epsilon,
        center=center,
        scale=scale,
    )


def _infer_rms_norm(
    ctx: Context, data: Tensor, weight: Tensor, *, axes: Sequence[int]
) -> StructInfo:
    _check_parameters(ctx, data, axes, weight)
    return data.sinfo


@composite(
    "relax.nn.rms_norm",
    _infer_rms_norm,
    lambda x, w, axes, epsilon: topi.nn.rms_norm(x, w, axes, epsilon),
    traits=Trait.NAMES_AXES,
)
def rms_norm(data: Expr, weight: Expr, axes: Ints = -1, epsilon: float = 1e-5) -> Call:
    """Divide `data` by its root mean square over `axes`, then scale by `weight`."""
    return make_call(rms_norm, data, weight, axes=integers(axes, "axes"), epsilon=epsilon)
