"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from rx import op
from rx.arith import Dim, ceil_div, dim_max, product
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._linear_algebra import Factor, centred_product, is_zero
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._registry import Value, converts
from rx.frontend.onnx._shapes import pad
from rx.ir import UnsupportedError

_Ints = Sequence[int]
_AutoPad = Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _spatial(g: Emitter, x: Value, pattern: str) -> Any:
    """The operator, such as "conv{}d", for as many spatial axes as `x` has."""
    rank = g.rank(x) - 2
    if rank not in (1, 2, 3):
        raise UnsupportedError(f"{rank} spatial axes")
    return getattr(op.nn, pattern.format(rank))


def _halves(totals: Sequence[Dim], auto_pad: str) -> list[Dim]:
    """Padding before each axis and then after each. An odd one goes where `auto_pad` says."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto_pad == "SAME_UPPER" else more + less


class _Window:
    """The attributes that convolution and pooling share, with their defaults filled in."""

    def __init__(
        self,
        g: Emitter,
        x: Value,
        kernel: Sequence[Dim],
        *,
        auto_pad: _AutoPad = "NOTSET",
        dilations: _Ints = (),
        pads: _Ints = (),
        strides: _Ints = (),
    ) -> None:
        rank = len(kernel)
        self.strides, self.dilations = strides or [1] * rank, dilations or [1] * rank
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        self.pads: Sequence[Dim] = pads if pads and auto_pad != "VALID" else [0] * (2 * rank)
        if auto_pad.startswith("SAME"):
            axes = zip(g.dims(x)[2:], self.strides, self.spans, strict=True)
            totals = [dim_max((ceil_div(n, s) - 1) * s + span - n, 0) for n, s, span in axes]
            self.pads = _halves(totals, auto_pad)

    @property
    def is_static(self) -> bool:
        return all(isinstance(width, int) for width in self.pads)

    def padding(self, g: Emitter, x: Value, fill: float) -> tuple[Value, Sequence[Dim]]:
        """The data and constant widths. Padding that depends on a size is applied here."""
        if self.is_static:
            return x, self.pads
        return self.padded(g, x, g.like(fill, x)), [0] * len(self.pads)

    def padded(self, g: Emitter, x: Value, fill: Value) -> Value:
        rank = len(self.spans)
        return pad(g, x, g.tensor([0, 0, *self.pads[:rank], 0, 0, *self.pads[rank:]]), fill)


def _sums_dtype(g: Emitter, x: Value, bias: Value) -> str | None:
    """The `out_dtype` of a convolution, so that it is not rounded before its bias is added."""
    dtype = g.dtype(x)
    return None if bias is None or dtype == dtype.working else dtype.working


def _biased(g: Emitter, sums: Value, bias: Value) -> Value:
    if bias is None:
        return sums
    return g.like(sums + g.along(g.like(bias, sums), 1, g.rank(sums)), bias)


@converts("Conv")
def conv(
    g: Emitter,
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    auto_pad: _AutoPad = "NOTSET",
    dilations: _Ints = (),
    group: int = 1,
    kernel_shape: _Ints = (),
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    """`kernel_shape` repeats the shape of the weight."""
    window = _Window(
        g, x, g.dims(weight)[2:], auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    x, padding = window.padding(g, x, 0)
    geometry = window.strides, padding, window.dilations, group
    result = _spatial(g, x, "conv{}d")(x, weight, *geometry, out_dtype=_sums_dtype(g, x, bias))
    return _biased(g, result, bias)


@converts("ConvInteger")
def conv_integer(
    g: Emitter,
    x: Value,
    weight: Value,
    x_zero: Value = None,
    weight_zero: Value = None,
    *,
    auto_pad: _AutoPad = "NOTSET",
    dilations: _Ints = (),
    group: int = 1,
    kernel_shape: _Ints = (),
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    """`kernel_shape` repeats the shape of the weight."""
    (channels, *taps), rank = g.dims(weight), g.rank(x)
    window = _Window(
        g, x, taps[1:], auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    if is_zero(g, x_zero):
        x, padding = window.padding(g, x, 0)
    else:
        x, padding = g.emit(window.padded(g, x, x_zero)), [0] * len(window.pads)

    def convolved(filters: Value) -> Value:
        geometry = window.strides, padding, window.dilations, group
        return _spatial(g, x, "conv{}d")(x, filters, *geometry, out_dtype="int32")

    def sums_of_x() -> Value:
        sums = convolved(op.ones([group, *taps], g.dtype(weight)))
        each = g.static(channels, "a number of channels") // group
        return sums if 1 in (group, each) else op.repeat(sums, each, 1)

    def sums_of_weight() -> Value:
        return g.along(op.sum(g.cast(weight, "int32"), list(range(1, rank))), 1, rank)

    left = Factor(x_zero if x_zero is None else g.reshape(x_zero, []), sums_of_x)
    right = Factor(
        weight_zero if weight_zero is None else g.along(op.flatten(weight_zero), 1, rank),
        sums_of_weight,
    )
    return centred_product(g, convolved(weight), left, right, product(taps))


@converts("ConvTranspose")
def conv_transpose(
    g: Emitter,
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    auto_pad: _AutoPad = "NOTSET",
    dilations: _Ints = (),
    group: int = 1,
    kernel_shape: _Ints = (),
    output_padding: _Ints = (),
    output_shape: _Ints = (),
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    """`kernel_shape` repeats the shape of the weight."""
    window = _Window(g, x, g.dims(weight)[2:], dilations=dilations, pads=pads, strides=strides)
    lengths = g.dims(x)[2:]
    rank, widths = len(lengths), window.pads
    extra = output_padding or [0] * rank
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(lengths, window.strides, window.spans, extra, strict=True))
        wanted: Sequence[Dim] = output_shape[-rank:] or [n * stride for n, stride, _, _ in axes]
        full = [(n - 1) * stride + span + more for n, stride, span, more in axes]
        totals = [have - want for have, want in zip(full, wanted, strict=True)]
        widths = _halves([dim_max(total, 0) for total in totals], auto_pad)
        widths[rank:] = [t - before for t, before in zip(totals, widths, strict=False)]
    crops = [g.static(width, "padding") for width in widths]
    after = [crop - more for crop, more in zip(crops[rank:], extra, strict=True)]
    padding = [*crops[:rank], *(max(crop, 0) for crop in after)]
    transposed = _spatial(g, x, "conv{}d_transpose")
    geometry = window.strides, padding, 0, window.dilations, group
    result = transposed(x, weight, *geometry, out_dtype=_sums_dtype(g, x, bias))
    if min(after) < 0:  # No input reaches this far.
        result = op.nn.pad(result, [0] * 4 + [w for crop in after for w in (0, max(-crop, 0))])
    return _biased(g, result, bias)


def _pooled(
    g: Emitter,
    x: Value,
    kind: str,
    kernel: _Ints,
    window: _Window,
    ceil_mode: int,
    fill: float,
    **options: bool,
) -> Value:
    x, padding = window.padding(g, x, fill)
    pool = _spatial(g, x, kind + "_pool{}d")
    return pool(x, kernel, window.strides, padding, window.dilations, bool(ceil_mode), **options)


@converts("AveragePool")
def average_pool(
    g: Emitter,
    x: Value,
    *,
    kernel_shape: _Ints,
    auto_pad: _AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: _Ints = (),
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    window = _Window(
        g, x, kernel_shape, auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        # ONNX's reference counts the taps past the padding, and ONNX Runtime does not.
        raise UnsupportedError("`ceil_mode`, `count_include_pad` and dilations together")

    def means(x: Value, counts_padding: bool = True) -> Value:
        options = {"count_include_pad": counts_padding}
        return _pooled(g, x, "avg", kernel_shape, window, ceil_mode, 0, **options)

    if count_include_pad or window.is_static:
        return means(x, bool(count_include_pad))
    wide = g.widened(x)
    return g.like(means(wide) / means(op.ones([1, 1, *g.dims(x)[2:]], g.dtype(wide))), x)


@converts("LpPool")
@in_working
def lp_pool(
    g: Emitter,
    x: Value,
    *,
    kernel_shape: _Ints,
    auto_pad: _AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Ints = (),
    p: int = 2,
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    window = _Window(
        g, x, kernel_shape, auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    if ceil_mode:
        raise UnsupportedError("`ceil_mode`")
    means = _pooled(g, op.abs(x) ** p, "avg", kernel_shape, window, 0, 0, count_include_pad=True)
    return (means * prod(kernel_shape)) ** (1 / p)


@converts("MaxPool")
def max_pool(
    g: Emitter,
    x: Value,
    *,
    kernel_shape: _Ints,
    auto_pad: _AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Ints = (),
    pads: _Ints = (),
    storage_order: int = 0,
    strides: _Ints = (),
) -> Value:
    window = _Window(
        g, x, kernel_shape, auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    lowest = float("-inf") if g.dtype(x).is_float else g.dtype(x)._integer_range[0]
    peaks = _pooled(g, x, "max", kernel_shape, window, ceil_mode, lowest)
    if g.node.output_count == 1:
        return peaks
    return peaks, _places_of(g, peaks, x, kernel_shape, window, bool(storage_order))


def _places_of(
    g: Emitter, peaks: Value, x: Value, kernel: _Ints, window: _Window, column_major: bool
) -> Value:
    """The flat index in `x` of the first element of each window that equals its peak."""
    dims, counts = g.dims(x), g.dims(peaks)
    order = [0, 1, *range(len(dims) - 1, 1, -1)] if column_major else range(len(dims))
    places: Value = op.reshape(op.arange(product(dims)), [dims[axis] for axis in order])
    places = op.permute_dims(places, order)
    # An element of the padding is read from the nearest edge, and its place is then marked as none.
    nowhere = g.tensor(product(dims))
    for i in reversed(range(len(kernel))):
        starts = op.arange(counts[i + 2]) * window.strides[i] - g.tensor(window.pads[i])
        taps = g.along(starts, 0, 2) + op.arange(kernel[i]) * window.dilations[i]
        x, places = (op.take(tensor, taps, i + 2, "clip") for tensor in (x, places))
        is_inside = op.logical_and(taps >= 0, taps < g.tensor(dims[i + 2]))
        places = op.where(g.along(is_inside, i + 3, g.rank(x)), places, nowhere)
    tap_axes = list(range(3, g.rank(x), 2))
    is_peak = op.equal(x, op.expand_dims(peaks, tap_axes))
    is_peak = op.logical_or(is_peak, op.isnan(x)) if g.dtype(x).is_float else is_peak
    return op.min(op.where(is_peak, places, nowhere), tap_axes)


@converts("MaxUnpool")
def max_unpool(
    g: Emitter,
    x: Value,
    indices: Value,
    output_shape: Value = None,
    *,
    kernel_shape: _Ints,
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    window, dims = _Window(g, x, kernel_shape, pads=pads, strides=strides), g.dims(x)
    for i, (stride, span) in enumerate(zip(window.strides, window.spans, strict=True)):
        dims[i + 2] = (dims[i + 2] - 1) * stride + span - sum(window.pads[i :: len(kernel_shape)])
    dims = dims if output_shape is None else g.sizes(output_shape)
    blank = op.zeros([product(dims)], g.dtype(x))
    return g.reshape(op.scatter_elements(blank, op.flatten(indices), op.flatten(x)), dims)


@converts("Col2Im")
def columns_to_image(
    g: Emitter,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: _Ints = (),
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    lengths, block = g.sizes(image_shape), g.sizes(block_shape)
    window = _Window(g, x, block, dilations=dilations, pads=pads, strides=strides)
    rank, (batch, rows, _) = len(block), g.dims(x)
    padded = [length + sum(window.pads[i::rank]) for i, length in enumerate(lengths)]
    places = g.tensor(0)  # In the flat padded image, by place in the block and then by block.
    for i, (length, stride) in enumerate(zip(padded, window.strides, strict=True)):
        taps = g.along(op.arange(block[i]) * window.dilations[i], i, 2 * rank)
        starts = op.arange((length - window.spans[i]) // stride + 1) * stride
        places = places * g.tensor(length) + taps + g.along(starts, rank + i, 2 * rank)
    planes = [batch, rows // product(block)]
    updates = op.reshape(x, [*planes, product(g.dims(places))])
    indices = op.broadcast_to(op.flatten(places), g.dims(updates))
    blank = op.zeros([*planes, product(padded)], g.dtype(x))
    image = op.reshape(op.scatter_elements(blank, indices, updates, 2, "add"), planes + padded)
    ends = [before + length for before, length in zip(window.pads, lengths, strict=False)]
    return op.strided_slice(image, list(range(2, 2 + rank)), window.pads[:rank], ends, None, True)


@converts("GlobalAveragePool")
def global_average_pool(g: Emitter, x: Value) -> Value:
    return op.mean(x, list(range(2, g.rank(x))), True)


@converts("GlobalMaxPool")
def global_max_pool(g: Emitter, x: Value) -> Value:
    return op.max(x, list(range(2, g.rank(x))), True)


@converts("GlobalLpPool")
@in_working
def global_lp_pool(g: Emitter, x: Value, *, p: int = 2) -> Value:
    return op.sum(op.abs(x) ** p, list(range(2, g.rank(x))), True) ** (1 / p)
