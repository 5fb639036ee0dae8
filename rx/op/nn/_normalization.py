"""Batch, layer, group, instance and RMS normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith._condition import dims_equal
from rx.arith._poly import Dim, unknown_dim
from rx.core._expr import Call, Expr
from rx.core._struct_info import StructInfo, TupleStructInfo
from rx.ir._errors import ArgumentError, KindError
from rx.ir._tensor import Array
from rx.op._attributes import flag, integer, integers
from rx.op._define import Fusion, make_call, operator
from rx.op._numeric import widened
from rx.op._rule import Context, Tensor
from rx.op.nn._attributes import Ints, at_least, real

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


def _along(parameter: Array, axes: Sequence[int], ndim: int) -> Any:
    """A parameter that lies on `axes` of a tensor of rank `ndim`, ready to broadcast."""
    if len(axes) == 1:  # `moveaxis` takes longer than the arithmetic of a small layer.
        return widened(parameter).reshape(parameter.shape + (1,) * (~axes[0] % ndim))
    extended = widened(parameter).reshape(parameter.shape + (1,) * (ndim - len(axes)))
    return np.moveaxis(extended, range(len(axes)), axes)


def _mean(x: Any, axes: Sequence[int]) -> Any:
    return x.sum(tuple(axes), keepdims=True) / prod(x.shape[axis] for axis in axes)


def _inverse_root_mean_square(x: Any, axes: Sequence[int], epsilon: float) -> Any:
    return 1 / np.sqrt(_mean(x * x, axes) + epsilon)


def _standardized(data: Array, axes: Sequence[int], epsilon: float) -> Any:
    x = widened(data)
    centered = x - _mean(x, axes)
    centered *= _inverse_root_mean_square(centered, axes, epsilon)
    return centered


def _affine(
    x: Any, gamma: Array, beta: Array, axes: Sequence[int], center: bool, scale: bool
) -> Any:
    """Scale and shift `x` in place."""
    if scale:
        x *= _along(gamma, axes, x.ndim)
    if center:
        x += _along(beta, axes, x.ndim)
    return x


def _lower_affine(name: str, *keys: str) -> Callable[..., Any]:
    """The lowering to a definition in `topi.nn` that takes these attributes, then `epsilon`."""

    def lower(data: Any, gamma: Any, beta: Any, **attrs: Any) -> Any:
        affine = gamma if attrs["scale"] else None, beta if attrs["center"] else None
        return getattr(topi.nn, name)(data, *affine, *map(attrs.get, keys), attrs["epsilon"])

    return lower


def _affine_attrs(epsilon: float, center: bool, scale: bool) -> dict[str, Any]:
    return {
        "epsilon": real(epsilon, "epsilon"),
        "center": flag(center, "center"),
        "scale": flag(scale, "scale"),
    }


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


def _batch_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    *,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    momentum: float,
    training: bool,
) -> Any:
    x = widened(data)
    if training:
        others = [other for other in range(x.ndim) if other != axis % x.ndim]
        mean = _mean(x, others)
        centered = x - mean
        variance = _mean(centered * centered, others)
        moving_mean = (1 - momentum) * widened(moving_mean) + momentum * mean.ravel()
        moving_var = (1 - momentum) * widened(moving_var) + momentum * variance.ravel()
    else:
        centered = x - _along(moving_mean, [axis], x.ndim)
        variance = widened(moving_var)
    factor = (widened(gamma) if scale else 1) / np.sqrt(variance.ravel() + epsilon)
    return _affine(centered, factor, beta, [axis], center, True), moving_mean, moving_var


@operator(
    "relax.nn.batch_norm",
    infer=_infer_batch_norm,
    run=_batch_norm,
    lower=lambda *operands, **attrs: topi.nn.batch_norm(*operands, **attrs),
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
        axis=integer(axis, "axis"),
        **_affine_attrs(epsilon, center, scale),
        momentum=real(momentum, "momentum"),
        training=flag(training, "training"),
    )


def _infer_layer_norm(
    ctx: Context, data: Tensor, gamma: Tensor, beta: Tensor, *, axes: Sequence[int]
) -> StructInfo:
    _check_parameters(ctx, data, axes, gamma, beta)
    return data.sinfo


def _layer_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    *,
    axes: Sequence[int],
    epsilon: float,
    center: bool,
    scale: bool,
) -> Any:
    return _affine(_standardized(data, axes, epsilon), gamma, beta, axes, center, scale)


@operator(
    "relax.nn.layer_norm",
    infer=_infer_layer_norm,
    run=_layer_norm,
    lower=_lower_affine("layer_norm", "axes"),
    fusion=Fusion.TAKES_EPILOGUE,
)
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
    attrs = _affine_attrs(epsilon, center, scale)
    return make_call(layer_norm, data, gamma, beta, axes=integers(axes, "axes"), **attrs)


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


def _group_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    *,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float,
    center: bool,
    scale: bool,
) -> Any:
    channel, shape = channel_axis % data.ndim, data.shape
    groups = (num_groups, shape[channel] // num_groups)
    grouped = data.reshape(shape[:channel] + groups + shape[channel + 1 :])
    within = [axis + (axis >= channel) for axis in (a % data.ndim for a in (channel, *axes))]
    x = _standardized(grouped, within, epsilon).reshape(shape)
    return _affine(x, gamma, beta, [channel], center, scale)


@operator(
    "relax.nn.group_norm",
    infer=_infer_per_channel,
    run=_group_norm,
    lower=_lower_affine("group_norm", "num_groups", "channel_axis", "axes"),
    fusion=Fusion.TAKES_EPILOGUE,
)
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
        channel_axis=integer(channel_axis, "channel_axis"),
        axes=integers(axes, "axes"),
        **_affine_attrs(epsilon, center, scale),
    )


def _instance_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    *,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float,
    center: bool,
    scale: bool,
) -> Any:
    return _affine(_standardized(data, axes, epsilon), gamma, beta, [channel_axis], center, scale)


@operator(
    "relax.nn.instance_norm",
    infer=_infer_per_channel,
    run=_instance_norm,
    lower=_lower_affine("instance_norm", "channel_axis", "axes"),
    fusion=Fusion.TAKES_EPILOGUE,
)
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
        channel_axis=integer(channel_axis, "channel_axis"),
        axes=integers(axes, "axes"),
        **_affine_attrs(epsilon, center, scale),
    )


def _infer_rms_norm(
    ctx: Context, data: Tensor, weight: Tensor, *, axes: Sequence[int]
) -> StructInfo:
    _check_parameters(ctx, data, axes, weight)
    return data.sinfo


def _rms_norm(data: Array, weight: Array, *, axes: Sequence[int], epsilon: float) -> Any:
    x = widened(data)
    x = x * _inverse_root_mean_square(x, axes, epsilon)
    x *= _along(weight, axes, data.ndim)
    return x


@operator(
    "relax.nn.rms_norm",
    infer=_infer_rms_norm,
    run=_rms_norm,
    lower=lambda data, weight, axes, epsilon: topi.nn.rms_norm(data, weight, axes, epsilon),
    fusion=Fusion.TAKES_EPILOGUE,
)
def rms_norm(data: Expr, weight: Expr, axes: Ints = -1, epsilon: float = 1e-5) -> Call:
    """Divide `data` by its root mean square over `axes`, then scale by `weight`."""
    return make_call(
        rms_norm, data, weight, axes=integers(axes, "axes"), epsilon=real(epsilon, "epsilon")
    )
