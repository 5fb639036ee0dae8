"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal, TypedDict

from typing_extensions import Unpack

from rx import op, topi
from rx.arith import Dim, ceil_div, dim_max, product
from rx.frontend._tensors import Sweep, narrow, places_of_maxima, positions, window_places
from rx.frontend.onnx._emitter import Emitter, Flag, Value, converts, in_working
from rx.frontend.onnx._movement import pad
from rx.ir import ShapeError, UnsupportedError

Ints = Sequence[int]


class Sliding(TypedDict, total=False):
    """The attributes that convolution and pooling share."""

    auto_pad: Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
    dilations: Ints
    pads: Ints
    strides: Ints


def spatial(g: Emitter, x: Value, pattern: str) -> Any:
    """The operator, such as "conv{}d", for as many spatial axes as `x` has."""
    rank = g.rank(x) - 2
    if rank not in (1, 2, 3):
        raise UnsupportedError(f"{rank} spatial axes")
    return getattr(op.nn, pattern.format(rank))


def _halves(totals: Sequence[Dim], auto_pad: str) -> list[Dim]:
    """Padding before each axis and then after each. An odd one goes where `auto_pad` says."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto_pad == "SAME_UPPER" else more + less


class Window:
    """`Sliding`, with its defaults filled in."""

    def __init__(self, g: Emitter, x: Value, kernel: Sequence[Dim], sliding: Sliding) -> None:
        rank, auto_pad, pads = len(kernel), sliding.get("auto_pad", ""), sliding.get("pads")
        self.kernel = kernel
        self.strides = sliding.get("strides") or [1] * rank
        self.dilations = sliding.get("dilations") or [1] * rank
        if len(self.strides) != rank or any(n < 1 for n in (*self.strides, *self.dilations)):
            raise ShapeError(f"it needs {rank} positive strides and dilations")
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

    def sweeps(self, lengths: Sequence[Dim], counts: Sequence[Dim]) -> list[Sweep]:
        rest = self.kernel, self.strides, self.pads, self.dilations
        return list(map(Sweep, lengths, counts, *rest))


def kernel_of(g: Emitter, weight: Value, kernel_shape: Ints) -> list[Dim]:
    kernel = g.dims(weight)[2:]
    g.require_equal(kernel_shape or kernel, kernel, "`kernel_shape`")
    return kernel


def _sums_dtype(g: Emitter, x: Value, bias: Value) -> str | None:
    """The `out_dtype` of a convolution, so that it is not rounded before its bias is added."""
    dtype = g.dtype(x)
    return None if bias is None or dtype == dtype.working else dtype.working


def _biased(g: Emitter, sums: Value, bias: Value) -> Value:
    if bias is None:
        return sums
    g.require_equal(g.dims(bias), g.dims(sums)[1:2], "the shape of the bias")
    return g.like(sums + g.along(g.like(bias, sums), 1, g.rank(sums)), bias)


@converts("Conv")
def conv(
    g: Emitter,
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **sliding: Unpack[Sliding],
) -> Value:
    window = Window(g, x, kernel_of(g, weight, kernel_shape), sliding)
    x, padding = window.padding(g, x, 0)
    geometry = window.strides, padding, window.dilations, group
    result = spatial(g, x, "conv{}d")(x, weight, *geometry, out_dtype=_sums_dtype(g, x, bias))
    return _biased(g, result, bias)


@converts("ConvTranspose")
def conv_transpose(
    g: Emitter,
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    **sliding: Unpack[Sliding],
) -> Value:
    auto_pad = sliding.pop("auto_pad", "")  # Here it says what to crop.
    window = Window(g, x, kernel_of(g, weight, kernel_shape), sliding)
    lengths = g.dims(x)[2:]
    rank, widths = len(lengths), window.pads
    extra = output_padding or [0] * rank
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(lengths, window.strides, window.spans, extra, strict=True))
        wanted: Sequence[Dim] = output_shape[-rank:] or [n * stride for n, stride, _, _ in axes]
        full = [(n - 1) * stride + span + more for n, stride, span, more in axes]
        totals = [have - want for have, want in zip(full, wanted, strict=True)]
        if not output_shape and any(g.proves(total < 0) for total in totals):
            # The specification pads the result, and ONNX Runtime gives a smaller one.
            raise UnsupportedError(f"{auto_pad} and a kernel that is shorter than its stride")
        widths = _halves([dim_max(total, 0) for total in totals], auto_pad)
        widths[rank:] = [t - before for t, before in zip(totals, widths, strict=False)]
    crops = [g.static(width, "padding") for width in widths]
    after = [crop - more for crop, more in zip(crops[rank:], extra, strict=True)]
    padding = [*crops[:rank], *(max(crop, 0) for crop in after)]
    transposed = spatial(g, x, "conv{}d_transpose")
    geometry = window.strides, padding, 0, window.dilations, group
    result = transposed(x, weight, *geometry, out_dtype=_sums_dtype(g, x, bias))
    if min(after) < 0:  # No input reaches this far.
        result = op.nn.pad(result, [0] * 4 + [w for crop in after for w in (0, max(-crop, 0))])
    return _biased(g, result, bias)


def _pooled(
    g: Emitter, x: Value, kind: str, window: Window, ceil_mode: int, fill: float, **options: bool
) -> Value:
    if len(window.kernel) != g.rank(x) - 2:
        raise ShapeError(f"`kernel_shape` must have {g.rank(x) - 2} sizes")
    x, padding = window.padding(g, x, fill)
    geometry = window.kernel, window.strides, padding, window.dilations, bool(ceil_mode)
    return spatial(g, x, kind + "_pool{}d")(x, *geometry, **options)


@converts("AveragePool")
def average_pool(
    g: Emitter,
    x: Value,
    *,
    kernel_shape: Ints,
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    **sliding: Unpack[Sliding],
) -> Value:
    window = Window(g, x, kernel_shape, sliding)
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        # ONNX's reference counts the taps past the padding, and ONNX Runtime does not.
        raise UnsupportedError("`ceil_mode`, `count_include_pad` and dilations together")

    def means(x: Value, counts_padding: bool = True) -> Value:
        options = {"count_include_pad": counts_padding}
        return _pooled(g, x, "avg", window, ceil_mode, 0, **options)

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
    kernel_shape: Ints,
    ceil_mode: Flag = 0,
    p: int = 2,
    **sliding: Unpack[Sliding],
) -> Value:
    window = Window(g, x, kernel_shape, sliding)
    if ceil_mode:
        raise UnsupportedError("`ceil_mode`")
    means = _pooled(g, op.abs(x) ** p, "avg", window, 0, 0, count_include_pad=True)
    return (means * prod(kernel_shape)) ** (1 / p)


@converts("MaxPool")
def max_pool(
    g: Emitter,
    x: Value,
    *,
    kernel_shape: Ints,
    ceil_mode: Flag = 0,
    storage_order: Flag = 0,
    **sliding: Unpack[Sliding],
) -> Value:
    window = Window(g, x, kernel_shape, sliding)
    peaks = _pooled(g, x, "max", window, ceil_mode, topi.extremes(g.dtype(x))[0])
    if g.node.output_count == 1:
        return peaks
    batch, channels, *lengths = g.dims(x)
    places, area = places_of_maxima(x, window.sweeps(lengths, g.dims(peaks)[2:])), product(lengths)
    if storage_order:
        by_columns = op.permute_dims(op.reshape(op.arange(area), lengths[::-1]))
        places = op.take(op.flatten(by_columns), places, 0, "clip")
    planes = op.reshape(positions(batch * channels, area), [batch, channels, *[1] * len(lengths)])
    return peaks, planes + places


@converts("MaxUnpool")
def max_unpool(
    g: Emitter,
    x: Value,
    indices: Value,
    output_shape: Value = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window, dims = Window(g, x, kernel_shape, Sliding(pads=pads, strides=strides)), g.dims(x)
    for i, (stride, span) in enumerate(zip(window.strides, window.spans, strict=True)):
        dims[i + 2] = (dims[i + 2] - 1) * stride + span - sum(window.pads[i :: len(kernel_shape)])
    dims = dims if output_shape is None else g.sizes(output_shape)
    g.require_each(indices >= 0, f"`{g.node.name}` has a negative index")
    blank = op.zeros([product(dims)], g.dtype(x))
    return g.reshape(op.scatter_elements(blank, op.flatten(indices), op.flatten(x)), dims)


@converts("Col2Im")
def columns_to_image(
    g: Emitter,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    lengths, block = g.sizes(image_shape), g.sizes(block_shape)
    window = Window(g, x, block, Sliding(dilations=dilations, pads=pads, strides=strides))
    counts = [
        (length + sum(window.pads[i :: len(block)]) - window.spans[i]) // window.strides[i] + 1
        for i, length in enumerate(lengths)
    ]
    places = op.reshape(
        window_places(window.sweeps(lengths, counts)), [product(counts), product(block)]
    )
    batch, rows, _ = g.dims(x)
    planes, area = [batch, rows // product(block)], product(lengths)
    updates = op.reshape(x, [*planes, product(g.dims(places))])
    indices = op.broadcast_to(op.flatten(op.permute_dims(places)), g.dims(updates))
    blank = op.zeros([*planes, area + 1], g.dtype(x))  # The last element takes the padding.
    image = op.scatter_elements(blank, indices, updates, 2, "add")
    return op.reshape(narrow(image, 2, 0, area), planes + lengths)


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
