"""Convolution and its transpose in one, two and three dimensions, as matrix products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith import Dim, dims_equal
from rx.core import Call, Expr, StructInfo, TensorStructInfo
from rx.ir import ArgumentError, Array, DataType, dtype_of
from rx.op._arguments import Ints, at_least, per_axis, per_side
from rx.op._definition import Trait, make_call, operator
from rx.op._rule import Context, Tensor
from rx.op.nn._spatial import (
    Slide,
    image_layout,
    infer_counts,
    interior,
    layout_of,
    padded,
    slides,
    taps,
)

__all__ = [
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
]

_MOST_COLUMN_ELEMENTS = 1 << 20  # Images are unrolled a few at a time, to bound the memory.
_CACHED_COLUMN_ELEMENTS = 1 << 17  # And so are groups, to be multiplied while still in the cache.


class _Convolution:
    """A call's attributes. The rule and the implementation both work in plain axis order."""

    def __init__(self, attrs: dict[str, Any], kernel_axes: str) -> None:
        rank = len(attrs["strides"])
        self.attrs = attrs
        self.groups: int = attrs["groups"]
        self.data = image_layout(attrs["data_layout"], rank)
        self.kernel = layout_of(attrs["kernel_layout"], kernel_axes, rank)
        self.out = image_layout(attrs["out_layout"], rank)

    def window(self, sizes: Sequence[Dim]) -> list[Slide]:
        return slides(sizes, self.attrs["strides"], self.attrs["dilation"], self.attrs["padding"])

    def dtype(self, ctx: Context, data: Tensor, weight: Tensor) -> str:
        return DataType(self.attrs["out_dtype"]) or ctx.same_dtype(data, weight)

    def require_whole_groups(self, ctx: Context, channels: Dim, kind: str, owner: Tensor) -> None:
        ctx.require(
            dims_equal(channels % self.groups, 0),
            lambda: (
                f"the {channels} {kind} channels of {owner} do not divide into {self.groups} groups"
            ),
        )

    def operands(self, data: Array, weight: Array, dtype: DataType) -> tuple[Any, Any]:
        """Both arrays in plain order, and in the dtype to accumulate in."""
        dtypes = [dtype_of(data), dtype_of(weight)]
        if any(each.is_float for each in (dtype, *dtypes)):
            wide = "float64" if "float64" in (dtype, *dtypes) else "float32"
        else:
            # BLAS has no integers, but float64 holds every sum of narrow products exactly.
            largest_sum = weight.size << sum(each.bits for each in dtypes)
            wide = "float64" if largest_sum < 2**53 else "int64"
        x, w = self.data.unpack(data), self.kernel.unpack(weight)
        return x.astype(wide, copy=False), w.astype(wide, copy=False)

    def output(self, array: Any, dtype: DataType) -> Any:
        """The result in its layout. Integers wrap around."""
        return self.out.pack(array if dtype.is_float else array.astype(np.int64, copy=False))

    def lower(self, definition: Callable[..., Any], data: Any, weight: Any, dtype: DataType) -> Any:
        """Apply a definition in `topi.nn`, which keeps the data's layout and knows no split one."""
        keys = "strides", "padding", "dilation", "groups", "output_padding"
        settings = [self.attrs[key] for key in keys if key in self.attrs]
        wide = dtype.working
        if self.data.name == self.out.name and not (self.data.split or self.kernel.split):
            return definition(data, weight, *settings, self.data.name, self.kernel.name, wide)
        x, w = self.data.unpack_in_loops(data), self.kernel.unpack_in_loops(weight)
        out = definition(x, w, *settings, self.data.plain, self.kernel.plain, wide)
        return self.out.pack_in_loops(out)


def _infer_conv(ctx: Context, data: Tensor, weight: Tensor, **attrs: Any) -> StructInfo:
    conv = _Convolution(attrs, "OI")
    batch, channels, *lengths = conv.data.read(ctx, data)
    outputs, inputs, *sizes = conv.kernel.read(ctx, weight)
    dtype = conv.dtype(ctx, data, weight)
    ctx.same(
        channels,
        inputs * conv.groups,
        lambda: f"the channels of {data} and the input channels of {weight} times `groups`",
    )
    conv.require_whole_groups(ctx, outputs, "output", weight)
    counts = infer_counts(ctx, data, lengths, conv.window(sizes))
    return ctx.tensor(conv.out.arrange([batch, outputs, *counts]), dtype)


def _unrolled(x: Any, window: Sequence[Slide], counts: Sequence[int]) -> Any:
    """A view of a padded array with the axes: channel, place in the window, batch, window."""
    steps = list(zip(window, x.strides[2:], strict=True))
    within, between = [s.dilation * n for s, n in steps], [s.stride * n for s, n in steps]
    return np.lib.stride_tricks.as_strided(
        x,
        (x.shape[1], *(slide.size for slide in window), len(x), *counts),
        (x.strides[1], *within, x.strides[0], *between),
        writeable=False,
    )


def _pieces(count: int, size: int, most: int) -> list[slice]:
    """Runs of `count` items of one size, each with at most `most` elements or with one item."""
    step = max(1, most // max(1, size))
    return [slice(start, start + step) for start in range(0, count, step)]


def _conv(data: Array, weight: Array, *, result: TensorStructInfo, **attrs: Any) -> Any:
    conv = _Convolution(attrs, "OI")
    x, w = conv.operands(data, weight, result.dtype)
    window = conv.window(w.shape[2:])
    counts = list(map(Slide.count, window, x.shape[2:]))
    batch, groups, depth, places = len(x), conv.groups, prod(w.shape[1:]), prod(counts)
    filters = w.reshape(groups, len(w) // groups, depth)
    out = np.empty((*filters.shape[:2], batch * places), x.dtype)
    for images in _pieces(batch, groups * depth * places, _MOST_COLUMN_ELEMENTS):
        unrolled = _unrolled(padded(x[images], window, counts, 0), window, counts)
        part = out[..., images.start * places : images.stop * places]
        for some in _pieces(groups, depth * part.shape[2], _CACHED_COLUMN_ELEMENTS):
            channels = unrolled[some.start * w.shape[1] : some.stop * w.shape[1]]
            shape = len(filters[some]), depth, part.shape[2]
            np.matmul(filters[some], np.ascontiguousarray(channels).reshape(shape), out=part[some])
    return conv.output(out.reshape(len(w), batch, *counts).swapaxes(0, 1), result.dtype)


def _lower_conv(data: Any, weight: Any, *, result: TensorStructInfo, **attrs: Any) -> Any:
    return _Convolution(attrs, "OI").lower(topi.nn.conv, data, weight, result.dtype)


def _spread_length(length: Dim, slide: Slide, extra: int) -> Any:
    """The length that a convolution would take down to `length`."""
    return (length - 1) * slide.stride + slide.span - slide.before - slide.after + extra


def _infer_conv_transpose(ctx: Context, data: Tensor, weight: Tensor, **attrs: Any) -> StructInfo:
    conv = _Convolution(attrs, "IO")
    batch, channels, *lengths = conv.data.read(ctx, data)
    inputs, outputs, *sizes = conv.kernel.read(ctx, weight)
    dtype = conv.dtype(ctx, data, weight)
    channels = ctx.same(
        channels, inputs, lambda: f"the channels of {data} and the input channels of {weight}"
    )
    conv.require_whole_groups(ctx, channels, "input", weight)
    window, extras = conv.window(sizes), attrs["output_padding"]
    if any(n >= max(s.stride, s.dilation) for s, n in zip(window, extras, strict=True)):
        raise ArgumentError(
            f"`output_padding` {extras} must be less than the strides {attrs['strides']} "
            f"or the dilation {attrs['dilation']}"
        )
    spread = map(_spread_length, lengths, window, extras)
    dims = conv.out.arrange([batch, outputs * conv.groups, *spread])
    for dim in dims:
        ctx.require(dim >= 0, f"`padding` {attrs['padding']} crops more than there is")
    return ctx.tensor(dims, dtype)


def _conv_transpose(data: Array, weight: Array, *, result: TensorStructInfo, **attrs: Any) -> Any:
    conv = _Convolution(attrs, "IO")
    x, w = conv.operands(data, weight, result.dtype)
    batch, channels, *counts = x.shape
    window, groups, outputs = conv.window(w.shape[2:]), conv.groups, w.shape[1] * conv.groups
    filters = w.reshape(groups, channels // groups, prod(w.shape[1:])).swapaxes(1, 2)
    columns = filters @ x.reshape(batch, groups, channels // groups, prod(counts))
    columns = columns.reshape(batch, outputs, prod(w.shape[2:]), *counts)
    lengths = list(map(_spread_length, counts, window, attrs["output_padding"]))
    uncropped = (s.before + n + s.after for s, n in zip(window, lengths, strict=True))
    out = np.zeros((batch, outputs, *uncropped), x.dtype)
    for position, tap in enumerate(taps(window, counts)):
        out[tap] += columns[:, :, position]
    return conv.output(out[interior(window, lengths)], result.dtype)


def _lower_conv_transpose(data: Any, weight: Any, *, result: TensorStructInfo, **attrs: Any) -> Any:
    return _Convolution(attrs, "IO").lower(topi.nn.conv_transpose, data, weight, result.dtype)


def _make(
    function: Callable[..., Call],
    rank: int,
    operands: tuple[Expr, Expr],
    window: tuple[Ints, ...],
    groups: int,
    layouts: tuple[str, str, str | None],
    out_dtype: str | None,
) -> Call:
    strides, padding, *extras, dilation = window  # Only a transpose has an `output_padding`.
    data_layout, kernel_layout, out_layout = layouts
    attrs = {"strides": per_axis(strides, "strides", rank), "padding": per_side(padding, rank)}
    for output_padding in extras:
        attrs["output_padding"] = per_axis(output_padding, "output_padding", rank, least=0)
    return make_call(
        function,
        *operands,
        **attrs,
        dilation=per_axis(dilation, "dilation", rank),
        groups=at_least(1, groups, "groups"),
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        out_layout=out_layout or data_layout,
        out_dtype=DataType(out_dtype),
    )


_convolution = partial(
    operator,
    infer=_infer_conv,
    run=_conv,
    lower=_lower_conv,
    traits=Trait.ACCUMULATES | Trait.PRODUCT | Trait.NAMES_AXES,
)
_transposed = partial(
    _convolution,
    infer=_infer_conv_transpose,
    run=_conv_transpose,
    lower=_lower_conv_transpose,
    traits=Trait.ACCUMULATES | Trait.ON_BLAS | Trait.NAMES_AXES,
)


@_convolution("relax.nn.conv1d")
def conv1d(
    data: Expr,
    weight: Expr,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "OIW",
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Call:
    """Slide each filter in `weight` over `data` in one dimension, summing the products."""
    window = strides, padding, dilation
    layouts = data_layout, kernel_layout, out_layout
    return _make(conv1d, 1, (data, weight), window, groups, layouts, out_dtype)


@_convolution("relax.nn.conv2d")
def conv2d(
    data: Expr,
    weight: Expr,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Call:
    """Slide each filter in `weight` over `data` in two dimensions, summing the products."""
    window = strides, padding, dilation
    layouts = data_layout, kernel_layout, out_layout
    return _make(conv2d, 2, (data, weight), window, groups, layouts, out_dtype)


@_convolution("relax.nn.conv3d")
def conv3d(
    data: Expr,
    weight: Expr,
    strides: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    groups: int = 1,
    data_layout: str = "NCDHW",
    kernel_layout: str = "OIDHW",
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Call:
    """Slide each filter in `weight` over `data` in three dimensions, summing the products."""
    window = strides, padding, dilation
    layouts = data_layout, kernel_layout, out_layout
    return _make(conv3d, 3, (data, weight), window, groups, layouts, out_dtype)


@_transposed("relax.nn.conv1d_transpose")
def conv1d_transpose(
    data: Expr,
    weight: Expr,
    strides: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "IOW",
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Call:
    """The gradient of `conv1d` with respect to its data, which spreads the data out."""
    window = strides, padding, output_padding, dilation
    layouts = data_layout, kernel_layout, out_layout
    return _make(conv1d_transpose, 1, (data, weight), window, groups, layouts, out_dtype)


@_transposed("relax.nn.conv2d_transpose")
def conv2d_transpose(
    data: Expr,
    weight: Expr,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    output_padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Call:
    """The gradient of `conv2d` with respect to its data, which spreads the data out."""
    window = strides, padding, output_padding, dilation
    layouts = data_layout, kernel_layout, out_layout
    return _make(conv2d_transpose, 2, (data, weight), window, groups, layouts, out_dtype)


@_transposed("relax.nn.conv3d_transpose")
def conv3d_transpose(
    data: Expr,
    weight: Expr,
    strides: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0),
    output_padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    groups: int = 1,
    data_layout: str = "NCDHW",
    kernel_layout: str = "IODHW",
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Call:
    """The gradient of `conv3d` with respect to its data, which spreads the data out."""
    window = strides, padding, output_padding, dilation
    layouts = data_layout, kernel_layout, out_layout
    return _make(conv3d_transpose, 3, (data, weight), window, groups, layouts, out_dtype)
