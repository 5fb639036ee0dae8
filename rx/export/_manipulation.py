"""Converters for the operators that reshape, join and slice."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from rx.export._converter import converts
from rx.export._graph import Graph, Value
from rx.export._reduction import combined
from rx.ir import UnsupportedError, exact_array
from rx.op import FAR_END
from rx.op.nn import NUMPY_PAD_MODES, shuffled

converts("reshape", widens=False)(lambda g, x, shape: x.reshape(shape))
converts("flatten", widens=False)(lambda g, x: x.reshape([-1]))
converts("expand_dims", widens=False)(lambda g, x, *, axis: x.unsqueeze(*axis))
converts("nn.batch_flatten", widens=False)(lambda g, x: g.op("Flatten", x, axis=1))
converts("broadcast_to")(lambda g, x, shape: x.expand(shape))
converts("concat", widens=False)(lambda g, xs, *, axis: g.op("Concat", *xs, axis=axis or 0))


@converts("permute_dims", widens=False)
def _permute_dims(g: Graph, x: Value, *, axes: Sequence[int] | None) -> Value:
    return x.transpose(range(x.ndim)[::-1] if axes is None else [a % len(axes) for a in axes])


@converts("squeeze", widens=False)
def _squeeze(g: Graph, x: Value, *, axis: Sequence[int] | None) -> Value:
    if axis is None:
        return g.op("Squeeze", x)
    axes = [a for a in axis if x.dims is None or x.dims[a] in (1, None)]
    return g.op("Squeeze", x, axes) if axes else x


@converts("flip", widens=False)
def _flip(g: Graph, x: Value, *, axis: int) -> Value:
    return g.op("Slice", x, [-1], [-FAR_END], [axis], [-1])


@converts("stack", widens=False)
def _stack(g: Graph, tensors: Sequence[Value], *, axis: int) -> Value:
    return g.op("Concat", *(x.unsqueeze(axis or 0) for x in tensors), axis=axis or 0)


@converts("split", widens=False)
def _split(g: Graph, x: Value, *, indices_or_sections: Any, axis: int) -> Any:
    if isinstance(indices_or_sections, int):
        length = (x.size(axis) + (indices_or_sections - 1)) / indices_or_sections
        cuts: list[Any] = [length * i for i in range(1, indices_or_sections)]
    else:
        cuts = [max(index, 0) for index in indices_or_sections]
    bounds = pairwise([0, *cuts, FAR_END])
    return [g.op("Slice", x, [start], [end], [axis]) for start, end in bounds] if cuts else x


@converts("repeat", widens=False)
def _repeat(g: Graph, x: Value, *, repeats: Any, axis: int | None) -> Value:
    if axis is None:
        return _repeat(g, x.reshape([-1]), repeats=repeats, axis=0)
    sources = g.arange(x.size(axis) * repeats) / g.op("Max", repeats, 1)
    return g.op("Gather", x, sources, axis=axis)


@converts("tile")
def _tile(g: Graph, x: Value, multiples: Value | None = None, *, repeats: Any = ()) -> Value:
    if multiples is not None:
        return g.op("Tile", x, multiples)
    extra = len(repeats) - x.ndim
    return g.op("Tile", x.unsqueeze(*range(extra)), [1] * -extra + list(repeats))


@converts("meshgrid")
def _meshgrid(g: Graph, vectors: Sequence[Value], *, indexing: str) -> list[Value]:
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = g.vector([vectors[axis].size(0) for axis in axes])
    return [
        vector.reshape([-1] + [1] * (len(axes) - 1 - axis)).expand(shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


@converts("strided_slice", widens=False)
def _strided_slice(g: Graph, x: Value, axes: Any, begin: Any, end: Any, steps: Any = None) -> Value:
    return _sliced(g, x, axes, begin, end, steps or [g.constant(1, "int64")] * len(axes))


@converts("dynamic_strided_slice", widens=False)
def _dynamic_strided_slice(g: Graph, x: Value, *bounds: Value) -> Value:
    axes = [g.constant(axis, "int64") for axis in range(x.ndim)]
    return _sliced(g, x, axes, *([bound.at(i) for i in range(x.ndim)] for bound in bounds))


def _sliced(g: Graph, x: Value, *columns: Sequence[Value]) -> Value:
    axes, begins, ends, steps = ([item.cast("int64") for item in column] for column in columns)
    for i, step in enumerate(steps):
        if step.data is None or step.item() < 0:
            # Going backwards from before the start gives nothing, but ONNX clamps the start.
            size = x.size(axes[i].item())
            is_empty = (step < 0) & (begins[i] < -size)
            ends[i] = g.op("Where", is_empty, 0, g.op("Min", ends[i], size))
    return g.op("Slice", x, begins, ends, axes, steps) if axes else x


@converts("slice_scatter")
def _slice_scatter(g: Graph, x: Value, src: Value, *bounds: Value, axis: int) -> Value:
    start, end, step = ([bound] for bound in bounds)
    places = g.op("Slice", g.arange(x.size(axis)), start, end, [0], step)
    indices = places.unsqueeze(*range(1, x.ndim - axis % x.ndim)).expand(src.shape)
    return g.op("ScatterElements", x, indices, src, axis=axis)


@converts("collapse_sum_to")
def _collapse_sum_to(g: Graph, x: Value, shape: Value) -> Value:
    if not x.dtype.is_float:
        return combined("add", x, shape, 0)
    leading = g.op("Expand", 1, [x.ndim - g.op("Size", shape)])
    is_summed = g.op("Concat", leading, shape, axis=0).equals(1)
    axes = g.op("NonZero", is_summed).reshape([-1])
    return g.op("ReduceSum", x, axes, noop_with_empty_axes=1).reshape(shape)


converts("collapse_sum_like")(lambda g, x, target: _collapse_sum_to(g, x, target.shape))


@converts("nn.pad")
def _pad(g: Graph, x: Value, *, pad_width: Any, pad_mode: str, pad_value: float) -> Value:
    widths = [*pad_width[::2], *pad_width[1::2]]
    mode = NUMPY_PAD_MODES[pad_mode]  # ONNX has NumPy's names.
    sides = zip(widths, [*(x.dims or ())] * 2, strict=False)
    if mode == "reflect" and any(size and width >= size for width, size in sides):
        raise UnsupportedError("ONNX Runtime reflects only by less than the size of the axis")
    filler = exact_array(pad_value if mode == "constant" else 0, x.dtype, "the padding")
    grown = g.op("Pad", x, [max(width, 0) for width in widths], g.constant(filler), mode=mode)
    crops = [min(width, 0) for width in widths]
    return g.op("Pad", grown, crops) if any(crops) else grown


@converts("nn.pixel_shuffle", widens=False)
def _pixel_shuffle(g: Graph, x: Value, *, upscale_factor: int) -> Any:
    return shuffled(x, x.sizes, upscale_factor)
