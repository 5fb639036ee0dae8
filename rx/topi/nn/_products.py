"""Layers that sum products with weights: dense ones, convolutions and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx import tir
from rx.arith import Analyzer
from rx.arith.builders import cast
from rx.arith.nodes import ScalarLike
from rx.ir import ShapeError, UnsupportedError
from rx.te import Tensor, reduce_axis
from rx.topi import _linear
from rx.topi._shape import (
    Index,
    dim_of,
    named,
    per_axis,
    replaced,
    require_same,
    shortened,
    spatial_axes,
    spliced,
    tabulate,
)
from rx.topi.nn._rearrange import dilate
from rx.topi.nn._window import Window

__all__ = [
    "batch_matmul",
    "conv",
    "conv1d",
    "conv1d_ncw",
    "conv1d_transpose_ncw",
    "conv2d",
    "conv2d_nchw",
    "conv2d_nhwc",
    "conv2d_transpose_nchw",
    "conv3d_ncdhw",
    "conv3d_ndhwc",
    "conv3d_transpose_ncdhw",
    "conv_transpose",
    "dense",
    "group_conv2d_nchw",
    "group_conv2d_transpose_nchw",
    "matmul",
]


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`tensor_a @ tensor_b + bias`, with either operand transposed first if asked."""
    dtype = out_dtype or tensor_a.dtype
    product = _linear.matmul(tensor_a, tensor_b, transpose_a, transpose_b, dtype)
    if bias is None:
        return product
    return tabulate(product.shape, lambda i: product[i] + cast(dtype, bias[i[-1]]), "compute")


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None
) -> Tensor:
    """`data @ weight.T + bias`"""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Sequence[ScalarLike] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """`matmul` for each index along the first axis. `oshape` must be the result's shape."""
    result = matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
    if oshape is not None and not (
        len(oshape) == result.ndim and all(map(Analyzer().can_prove_equal, oshape, result.shape))
    ):
        raise ShapeError(f"`oshape` is {list(oshape)}, but the product is {list(result.shape)}")
    return result


def _check_plain(*layouts: str) -> None:
    for layout in layouts:
        if not (layout.isalpha() and layout.isupper()):
            raise UnsupportedError(f"a convolution cannot have the split layout {layout!r}")


def _group(channel: Any, channels: Any, groups: int) -> Any:
    """The group that a channel belongs to."""
    return 0 if groups == 1 or dim_of(channels) == 0 else channel // shortened(channels // groups)


def conv(
    inp: Tensor,
    filt: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """A convolution over any number of spatial axes. The output has the data's layout."""
    if not kernel_layout:
        spatial = data_layout.replace("N", "").replace("C", "")
        kernel_layout = f"OI{spatial}" if data_layout.startswith("NC") else f"{spatial}IO"
    _check_plain(data_layout, kernel_layout)
    dtype = out_dtype or inp.dtype
    extents = dict(zip(kernel_layout, filt.shape, strict=True))
    letters = [data_layout[axis] for axis in spatial_axes(data_layout)]
    window = Window(data_layout, [extents[c] for c in letters], stride, dilation, padding)
    padded = window.padded(inp, window.before, window.after, 0)
    inner = {
        letter: reduce_axis((0, extents[letter]), f"r{letter.lower()}")
        for letter in data_layout.replace("N", "").replace("C", "I")
    }
    channel_axis = data_layout.index("C")
    require_same([inp.shape[channel_axis]], [extents["I"] * groups], "the input channels")

    def element(index: Index) -> Any:
        at = {**inner, "O": index[channel_axis]}
        channel = _group(at["O"], extents["O"], groups) * extents["I"] + inner["I"]
        source = spliced(window.source(index, [inner[c] for c in letters]), channel_axis, channel)
        product = cast(dtype, padded[source]) * cast(dtype, filt[[at[c] for c in kernel_layout]])
        return tir.sum(product, list(inner.values()))

    changed = [channel_axis, *window.axes], [extents["O"], *window.positions(padded)]
    name = f"{'group_' * (groups > 1)}conv{len(letters)}d_{data_layout.lower()}"
    return tabulate(replaced(inp.shape, *changed), element, name)


def conv_transpose(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    output_padding: Any,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """The gradient of `conv` with respect to its data. The kernel's layout defaults to "IO...".

    It is a convolution of the data, spread out by the stride, with the mirrored kernel.
    """
    axes = spatial_axes(data_layout)
    letters = [data_layout[axis] for axis in axes]
    kernel_layout = kernel_layout or "IO" + "".join(letters)
    _check_plain(data_layout, kernel_layout)
    dtype = out_dtype or data.dtype
    extents = dict(zip(kernel_layout, kernel.shape, strict=True))
    window = Window(data_layout, [extents[c] for c in letters], 1, dilation, padding)
    strides = replaced([1] * data.ndim, axes, per_axis(stride, len(axes)))
    ends = zip(window.span, window.after, per_axis(output_padding, len(axes)), strict=True)
    spread = dilate(data, strides, name="data_dilate")
    before = tuple(span - 1 - cut for span, cut in zip(window.span, window.before, strict=True))
    after = tuple(span - 1 - cut + extra for span, cut, extra in ends)
    padded = window.padded(spread, before, after, 0)

    def is_data(source: Index) -> Any:
        places = {a: source[a] - added for a, added in zip(axes, before, strict=True)}
        inside = (tir.all(at >= 0, at < spread.shape[a]) for a, at in places.items())
        return tir.all(*inside, *(tir.EQ(at % strides[a], 0) for a, at in places.items()))

    def mirror(index: Index) -> Any:
        at = dict(zip(["O", "I", *letters], index, strict=True))
        at |= {c: shortened(extents[c] - 1 - at[c]) for c in letters}
        return kernel[[at[c] for c in kernel_layout]]

    mirrored = tabulate([extents[c] for c in ("O", "I", *letters)], mirror, "kernel_transform")
    channel_axis, inputs = data_layout.index("C"), shortened(extents["I"] // groups)
    require_same([data.shape[channel_axis]], [extents["I"]], "the input channels")
    inner = reduce_axis((0, inputs), "dc")
    offsets = [reduce_axis((0, extents[c]), f"d{c.lower()}") for c in letters]

    def element(index: Index) -> Any:
        output = index[channel_axis]
        group = _group(output, extents["O"] * groups, groups)
        channel = group * inputs + inner
        source = spliced(window.source(index, offsets), channel_axis, channel)
        own = output if isinstance(group, int) else output % extents["O"]
        weight = cast(dtype, mirrored[(own, channel, *offsets)])
        if kernel.dtype.is_float:  # The 0 of a gap times an infinite weight would be NaN.
            weight = tir.if_then_else(is_data(source), weight, cast(dtype, 0))
        return tir.sum(cast(dtype, padded[source]) * weight, [inner, *offsets])

    changed = [channel_axis, *axes], [extents["O"] * groups, *window.positions(padded)]
    return tabulate(replaced(data.shape, *changed), element, "compute")


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """`conv` over one axis."""
    return conv(
        data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype
    )


def conv1d_ncw(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    out_dtype: str | None = None,
) -> Tensor:
    """`conv` in the layout "NCW"."""
    return conv(data, kernel, strides, padding, dilation, 1, "NCW", "", out_dtype)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """`conv` over two axes, in one group."""
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def _in_layout(name: str, layout: str, is_grouped: bool) -> Any:
    def grouped(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        out_dtype: str | None = None,
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    def plain(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        out_dtype: str | None = None,
    ) -> Tensor:
        return grouped(Input, Filter, stride, padding, dilation, 1, out_dtype)

    return named(grouped if is_grouped else plain, name, f'`conv` in the layout "{layout}".')


def _transposed_in_layout(name: str, layout: str) -> Any:
    def transposed(
        data: Tensor,
        kernel: Tensor,
        stride: Any,
        padding: Any,
        out_dtype: str | None,
        output_padding: Any,
        groups: int = 1,
    ) -> Tensor:
        return conv_transpose(
            data, kernel, stride, padding, 1, groups, output_padding, layout, "", out_dtype
        )

    return named(transposed, name, f'`conv_transpose` in the layout "{layout}".')


conv2d_nchw = _in_layout("conv2d_nchw", "NCHW", is_grouped=False)
conv2d_nhwc = _in_layout("conv2d_nhwc", "NHWC", is_grouped=False)
group_conv2d_nchw = _in_layout("group_conv2d_nchw", "NCHW", is_grouped=True)
conv3d_ncdhw = _in_layout("conv3d_ncdhw", "NCDHW", is_grouped=True)
conv3d_ndhwc = _in_layout("conv3d_ndhwc", "NDHWC", is_grouped=True)
conv1d_transpose_ncw = _transposed_in_layout("conv1d_transpose_ncw", "NCW")
conv2d_transpose_nchw = _transposed_in_layout("conv2d_transpose_nchw", "NCHW")
group_conv2d_transpose_nchw = _transposed_in_layout("group_conv2d_transpose_nchw", "NCHW")
conv3d_transpose_ncdhw = _transposed_in_layout("conv3d_transpose_ncdhw", "NCDHW")
