"""Functions of several operators: what layers compute, and the sampling of tokens."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from rx import op as R
from rx._lazy import np
from rx.core import Expr, const
from rx.frontend._tensors import dims_of
from rx.frontend.nn._tensor import Tensor, get_default_dtype, unwrap, wrap
from rx.frontend.nn.op._plain import (
    Axes,
    arange,
    concat,
    cumsum,
    exp,
    max,
    min,
    pad,
    sum,
    take,
    unsqueeze,
    where,
)
from rx.ir import ArgumentError, KindError, ShapeError, UnsupportedError

__all__ = [
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv3d",
    "get_timestep_embedding",
    "group_norm",
    "interpolate",
    "layer_norm",
    "multinomial_from_uniform",
    "renormalize_top_p_top_k_prob",
    "rms_norm",
    "sample_top_p_top_k_from_sorted_prob",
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
    pairs = zip(shape[::-1], dims_of(x._expr)[::-1], strict=False)
    if any(type(wanted) is type(size) is int and wanted != size for wanted, size in pairs):
        raise ShapeError(f"the last axes of {x} must have the shape {shape}")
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
    if attn_mask is not None and attn_mask.dtype.is_int:
        remedy = 'for ones where to attend, pass `mask.astype("bool")`'
        raise KindError(f"`attn_mask` must be bool or float, not {attn_mask.dtype}", remedy)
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
        if len(_each(scale_factor, 2)) != 2:
            raise ArgumentError(f"`scale_factor` must be one number or two, not {scale_factor}")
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
    if x.ndim != 1:
        raise ShapeError(f"the times must be a vector, not {x}")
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


# Choosing tokens by their probabilities. The caller supplies the random numbers.


def multinomial_from_uniform(
    prob: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
    dtype: str = "int64",
    name: str = "multinomial_from_uniform",
) -> Tensor:
    """For each sample in `(n, 1)`, a column of `prob`: from its own row, or from a named one."""
    rows = _each_row(prob) if sample_indices is None else sample_indices
    call = R.multinomial_from_uniform(unwrap(prob), unwrap(uniform_sample), unwrap(rows), dtype)
    return wrap(call, name)


def _each_row(prob: Tensor) -> Tensor:
    if isinstance(rows := prob.shape[0], int):
        return Tensor.from_const(np.arange(rows, dtype="int32")[:, None])
    return arange(rows, dtype="int32").reshape(rows, 1)


def _is_kept(sorted_prob: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """The first `top_k` of a row, up to the one that reaches `top_p`. The first always is."""
    place = arange(sorted_prob.shape[1], dtype=top_k.dtype)
    is_needed = cumsum(sorted_prob, axis=1, exclusive=True) < top_p
    return (is_needed & (place < top_k)) | (place < 1)


def sample_top_p_top_k_from_sorted_prob(
    sorted_prob: Tensor,
    sorted_index: Tensor,
    top_p: Tensor,
    top_k: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
) -> Tensor:
    """As `multinomial_from_uniform`, among the likeliest columns, and named by `sorted_index`.

    The rows of `sorted_prob` descend. `top_p` and `top_k` are `(rows, 1)`.
    """
    rows = _each_row(sorted_prob) if sample_indices is None else sample_indices
    is_kept = _is_kept(sorted_prob, top_p, top_k)
    kept = where(is_kept, sorted_prob, Tensor.from_scalar(0, sorted_prob.dtype))
    drawn = multinomial_from_uniform(kept / sum(kept, 1, True), uniform_sample, rows)
    row_of = rows.reshape(-1)
    # The kept ones may sum to just under 1, and a sample beyond that takes the last of them.
    last = take(sum(is_kept.astype("int64"), 1, True) - 1, row_of, 0)
    names = take(sorted_index, row_of, 0)
    return wrap(R.gather_elements(names._expr, drawn.minimum(last)._expr, 1), "sample")


def renormalize_top_p_top_k_prob(
    prob: Tensor, sorted_prob: Tensor, top_p: Tensor, top_k: Tensor
) -> Tensor:
    """`prob`, without the columns less likely than any kept one, and scaled to sum to 1."""
    likeliest = max(sorted_prob, 1, True)
    cutoff = min(where(_is_kept(sorted_prob, top_p, top_k), sorted_prob, likeliest), 1, True)
    kept = where(prob >= cutoff, prob, Tensor.from_scalar(0, prob.dtype))
    return kept / sum(kept, [1], True)
