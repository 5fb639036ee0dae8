"""What layers compute: convolutions, norms, attention, resizing and embeddings of time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from rx import op as R
from rx._lazy import np
from rx.core import Expr, const
from rx.frontend.nn._tensor import Tensor, get_default_dtype, unwrap, wrap
from rx.frontend.nn.op._plain import Axes, arange, concat, exp, pad, unsqueeze, where
from rx.ir import ArgumentError, ShapeError, UnsupportedError

__all__ = [
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv3d",
    "get_timestep_embedding",
    "group_norm",
    "interpolate",
    "layer_norm",
    "rms_norm",
    "scaled_dot_product_attention",
]

_RESIZE_METHODS = {
    "nearest": "nearest_neighbor",
    **dict.fromkeys(("linear", "bilinear"), "linear"),
    **dict.fromkeys(("cubic", "bicubic"), "cubic"),
}


def _each(value: Any, count: int) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value] * count


def _convolved(
    make: Callable[..., Expr],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    name: str,
    **attrs: Any,
) -> Tensor:
    if isinstance(mode := attrs["padding"], str):
        dilations = _each(attrs["dilation"], weight.ndim - 2)
        reach = [step * (size - 1) for step, size in zip(dilations, weight.shape[2:], strict=False)]
        if mode != "valid" and (mode != "same" or set(_each(attrs["strides"], 1)) != {1}):
            raise ArgumentError(f'`padding` may be "valid", or "same" at stride 1, but is {mode!r}')
        same = [*(total // 2 for total in reach), *(total - total // 2 for total in reach)]
        attrs["padding"] = same if mode == "same" else 0
    result = wrap(make(unwrap(x), unwrap(weight), **attrs), name)
    if bias is None:
        return result
    return result + bias.reshape([-1 if axis == "C" else 1 for axis in attrs["data_layout"]])


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    name: str = "conv1d",
) -> Tensor:
    attrs = {"strides": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolved(R.nn.conv1d, x, weight, bias, name, data_layout="NCW", **attrs)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    name: str = "conv2d",
) -> Tensor:
    attrs = {"strides": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolved(R.nn.conv2d, x, weight, bias, name, data_layout=data_layout, **attrs)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    data_layout: str = "NCDHW",
    name: str = "conv3d",
) -> Tensor:
    attrs = {"strides": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolved(R.nn.conv3d, x, weight, bias, name, data_layout=data_layout, **attrs)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    dilation: Axes = 1,
    groups: int = 1,
    name: str = "conv1d_transpose",
) -> Tensor:
    if isinstance(padding, str):
        raise ArgumentError(f"`padding` must be a number here, not {padding!r}")
    attrs = {"strides": stride, "padding": padding, "dilation": dilation, "groups": groups}
    attrs |= {"output_padding": output_padding}
    return _convolved(R.nn.conv1d_transpose, x, weight, bias, name, data_layout="NCW", **attrs)


def _affine(x: Tensor, shape: list[Any], weight: Tensor | None, bias: Tensor | None) -> list[Any]:
    """A norm's scale and shift, with ones and zeros for those that are left out."""

    def filled(value: int) -> Expr:
        if all(isinstance(size, int) for size in shape):
            return const(np.full(shape, value), x.dtype)
        return R.full(shape, const(value, x.dtype))

    pairs = (weight, 1), (bias, 0)
    return [filled(value) if given is None else unwrap(given) for given, value in pairs]


def layer_norm(
    x: Tensor,
    normalized_shape: Axes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    """Normalise over the last axes, which have `normalized_shape`."""
    shape = _each(normalized_shape, 1)
    axes = list(range(-len(shape), 0))
    gamma, beta = _affine(x, shape, weight, bias)
    return wrap(R.nn.layer_norm(unwrap(x), gamma, beta, axes, eps), name)


def rms_norm(
    x: Tensor, weight: Tensor, axes: Axes, epsilon: float = 1e-5, name: str = "rms_norm"
) -> Tensor:
    return wrap(R.nn.rms_norm(unwrap(x), unwrap(weight), axes, epsilon), name)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "group_norm",
) -> Tensor:
    """Unless `axes` says otherwise, a group spans all axes but the batch."""
    if not -x.ndim <= channel_axis < x.ndim:
        raise ShapeError(f"{x} has no axis {channel_axis} for its channels")
    others = [axis for axis in range(1, x.ndim) if axis != channel_axis % x.ndim]
    gamma, beta = _affine(x, [x.shape[channel_axis]], weight, bias)
    axes = others if axes is None else axes
    return wrap(R.nn.group_norm(x._expr, gamma, beta, num_groups, channel_axis, axes, eps), name)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool | None = False,
    scale: float | None = None,
    name: str = "scaled_dot_product_attention",
) -> Tensor:
    """Operands are `(batch, sequence, heads, size)`, where PyTorch has the heads second.

    attn_mask: Where to attend, or what to add to the scores, of `(batch, heads, queries, keys)`.
    """
    if attn_mask is not None and attn_mask.dtype.is_bool:
        zero, never = (Tensor.from_scalar(bias, query.dtype) for bias in (0, -math.inf))
        attn_mask = where(attn_mask, zero, never)
    if attn_mask is not None and attn_mask.ndim < 4:
        attn_mask = attn_mask.reshape([1] * (4 - attn_mask.ndim) + attn_mask.shape)
    q, k, v, bias = unwrap([query, key, value, attn_mask])
    return wrap(R.nn.attention(q, k, v, bias, scale, "TopLeft" if is_causal else None), name)


def interpolate(
    x: Tensor,
    size: Axes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Tensor:
    """Resize an image as PyTorch does. `mode` is "nearest", "bilinear" or "bicubic"."""
    if antialias:
        raise UnsupportedError("`antialias` is not supported")
    if scale_factor is not None and not (recompute_scale_factor or align_corners):
        for factor, old in zip(_each(scale_factor, 2), _image_size(x, data_layout), strict=False):
            if (factor * old if isinstance(old, int) else factor) % 1:
                remedy = "give `size`, or `recompute_scale_factor=True`"
                raise UnsupportedError(f"{factor} times {old} may be no whole size", remedy)
    rounding = "floor" if mode == "nearest" else "round"
    return resized(x, size, scale_factor, mode, align_corners, data_layout, name, rounding)


def _image_size(x: Tensor, layout: str) -> list[Any]:
    if len(layout) != x.ndim or x.ndim != 4:
        raise ShapeError(f"only an image of rank 4 can be resized, not {x} in {layout}")
    return [size for axis, size in zip(layout, x.shape, strict=True) if axis not in "NC"]


def resized(
    x: Tensor,
    size: Axes | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    layout: str,
    name: str,
    rounding: str,
) -> Tensor:
    if (size is None) == (scale_factor is None):
        raise ArgumentError("give either `size` or `scale_factor`")
    if mode not in _RESIZE_METHODS:
        raise ArgumentError(f"`mode` must be one of {list(_RESIZE_METHODS)}, not {mode!r}")
    if align_corners and mode == "nearest":
        raise ArgumentError('`align_corners` has no meaning for "nearest"')
    if size is None:
        size = list(map(_scaled, _image_size(x, layout), _each(scale_factor, 2)))
    corners = "align_corners" if align_corners else "half_pixel"
    call = R.image.resize2d(
        x._expr,
        _each(size, 2),
        layout=layout,
        method=_RESIZE_METHODS[mode],
        coordinate_transformation_mode="asymmetric" if mode == "nearest" else corners,
        rounding_method=rounding,
    )
    return wrap(call, name)


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, int):
        return int(size * factor)
    ratio = Fraction(factor).limit_denominator()
    return size * ratio.numerator // ratio.denominator


def get_timestep_embedding(
    x: Tensor,
    embedding_dim: int,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: int = 10000,
    name: str = "get_timestep_embedding",
) -> Tensor:
    """Sines and cosines of a vector of times, at geometric frequencies, for diffusion models."""
    half = embedding_dim // 2
    times = unsqueeze(wrap(R.astype(unwrap(x), "float32"), "times"), 1)
    exponents = wrap(R.multiply(const(-math.log(max_period)), arange(half)._expr), "exponents")
    angles = times * unsqueeze(exp(exponents / (half - downscale_freq_shift)), 0)
    if scale != 1:
        angles = wrap(R.multiply(const(scale, "float32"), angles._expr), "scaled")
    waves = (R.cos, R.sin) if flip_sin_to_cos else (R.sin, R.cos)
    table = concat([wrap(wave(angles._expr), wave.__name__) for wave in waves], -1)
    table = pad(table, [0, 0, 0, 1]) if embedding_dim % 2 else table
    return wrap(R.astype(table._expr, get_default_dtype()), name)
