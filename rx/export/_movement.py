"""Converters for the operators that make tensors and shapes, or move their elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

from rx import topi
from rx.core import Call
from rx.export._agreement import seeded_draws
from rx.export._converter import converts, filled, widened
from rx.export._elementwise import in_full_precision
from rx.export._graph import Graph, Value
from rx.export._reduction import combined
from rx.ir import UnsupportedError, exact_array
from rx.op import FAR_END
from rx.op.nn import NUMPY_PAD_MODES, shuffled

converts("full")(lambda g, shape, value, *, result: filled(g, shape, value, result.dtype))
converts("zeros")(lambda g, shape, *, result: filled(g, shape, 0, result.dtype))
converts("ones")(lambda g, shape, *, result: filled(g, shape, 1, result.dtype))
converts("full_like")(lambda g, x, value, *, result: filled(g, x.shape, value, result.dtype))
converts("zeros_like")(lambda g, x, *, result: filled(g, x.shape, 0, result.dtype))
converts("ones_like")(lambda g, x, *, result: filled(g, x.shape, 1, result.dtype))
converts("tril")(lambda g, x, k: g.op("Trilu", x, k.as_index(), upper=0))
converts("triu")(lambda g, x, k: g.op("Trilu", x, k.as_index(), upper=1))


@converts("eye")
def _eye(g: Graph, *scalars: Value) -> Value:
    rows, columns, k = (scalar.as_index() for scalar in scalars)
    return (g.arange(rows) + k).unsqueeze(1).equals(g.arange(columns))


converts("eye_like")(lambda g, x, k: _eye(g, x.size(0), x.size(1), k))


@converts("arange")
def _arange(g: Graph, *bounds: Value) -> Value:
    if not any(bound.dtype.is_float for bound in bounds):
        return g.op("Range", *(bound.cast("int64") for bound in bounds))
    start, end, step = (bound.cast("float64") for bound in bounds)
    g.require(~step.equals(0), "R.arange needs a step that is not 0")
    count = g.op("Ceil", (end - start) / step).cast("int64")
    return g.arange(count).cast("float64") * step + start


@converts("hamming_window")
def _hamming_window(g: Graph, size: Value, periodic: Value, alpha: Value, beta: Value) -> Value:
    size = size.cast("int64")
    period = (size - 1 + periodic.cast("bool").cast("int64")).cast("float64")
    angles = g.arange(size).cast("float64") * (2 * math.pi) / period
    wave = g.op("Sin", angles + math.pi / 2)  # ONNX Runtime 1.23 has no cosine in float64.
    return g.op("Where", size.equals(1), 1, alpha.cast("float64") - beta.cast("float64") * wave)


@converts("one_hot")
def _one_hot(g: Graph, indices: Value, on: Value, off: Value, *, depth: int, axis: int) -> Value:
    axis %= indices.ndim + 1
    classes = g.arange(depth).unsqueeze(*range(1, 1 + indices.ndim - axis))
    return g.op("Where", indices.cast("int64").unsqueeze(axis).equals(classes), on, off)


def _drawing(op_type: str) -> Callable[..., Value]:
    def draw(g: Graph, shape: Value, *, seed: int | None = None, call: Call, result: Any) -> Value:
        if seed is not None:
            return g.constant(seeded_draws(call))
        drawn = g.op(op_type, g.constant(0, result.dtype.working).expand(shape))
        if op_type == "RandomNormalLike" or drawn.dtype == result.dtype:
            return drawn
        steps = 2.0 / float(result.dtype.finfo.eps)
        return g.op("Floor", drawn * steps) / steps  # Rounding to the nearest could give 1.

    return draw


converts("random_uniform")(_drawing("RandomUniformLike"))
converts("random_normal")(_drawing("RandomNormalLike"))


# Shapes, which are int64 vectors in ONNX


_MARKS = "hint_on_device to_vdevice builtin.stop_lift_params memory.ensure_zero_offset"

converts(f"shape_to_tensor {_MARKS}", widens=False)(lambda g, x: x)
converts("tensor_to_shape")(lambda g, x: x.cast("int64"))
converts("shape_of")(lambda g, x: x[1] if isinstance(x, tuple) else x.shape)
converts("size")(lambda g, x: g.op("Size", x))
converts("dim")(lambda g, x, *, axis: g.vector([x.size(axis)]))
converts("add_shape")(lambda g, a, b: a + b)
converts("sub_shape")(lambda g, a, b: a - b)
converts("mul_shape")(lambda g, a, b: a * b)
converts("div_floor_shape")(lambda g, a, b: a / b)
converts("div_ceil_shape")(lambda g, a, b: (a + b - 1) / b)
converts("concat_shape")(lambda g, *shapes: g.op("Concat", *shapes or [[]], axis=0))
converts("get_extent")(lambda g, shape, index: g.op("Gather", shape, index.as_index()))
converts("value_of", widens=False)(lambda g, pair: pair[0])
converts("inspect.tensor_ndim")(lambda g, x: g.op("Size", x.shape))
converts("inspect.tensor_shape_i")(lambda g, x, axis: g.op("Gather", x.shape, axis.cast("int64")))


@converts("from_extents")
def _from_extents(g: Graph, *extents: Value) -> Value:
    for extent in extents:
        g.require(extent.cast("int64") >= 0, "R.from_extents needs extents that are not negative")
    return g.vector(extents)


@converts("const_shape")
def _const_shape(g: Graph, *, values: tuple[int, ...]) -> Value:
    if -1 in values:
        raise UnsupportedError("an extent is still unknown")
    return g.vector(values)


@converts("with_shape", widens=False)
def _with_shape(g: Graph, x: Any, shape: Value) -> tuple[Value, Value]:
    return x[0] if isinstance(x, tuple) else x, shape


# Reshaping, joining and slicing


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
    axes, begins, ends, steps = ([item.as_index() for item in column] for column in columns)
    for i, step in enumerate(steps):
        if step.data is None or step.item() < 0:
            # Going backwards from before the start gives nothing, but ONNX clamps the start.
            size = x.size(axes[i].item())
            is_empty = (step < 0) & (begins[i] < -size)
            ends[i] = g.op("Where", is_empty, 0, g.op("Min", ends[i], size))
    return g.op("Slice", x, begins, ends, axes, steps) if axes else x


@converts("slice_scatter")
def _slice_scatter(g: Graph, x: Value, src: Value, *bounds: Value, axis: int) -> Value:
    columns = ([bound] for bound in (g.constant(0, "int64"), *bounds))
    places = _sliced(g, g.arange(x.size(axis)), *columns)
    if bounds[2].data is None:  # Then the rule cannot tell the slice's length.
        fits = g.op("Size", places).equals(src.size(axis))
        g.require(fits, "R.slice_scatter needs a source as long as the slice")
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
def _pad(
    g: Graph, x: Value, *, pad_width: Any, pad_mode: str, pad_value: float, result: Any
) -> Value:
    widths = [*pad_width[::2], *pad_width[1::2]]
    mode = NUMPY_PAD_MODES[pad_mode]  # ONNX has NumPy's names.
    sides = zip(widths, [*(x.dims or ())] * 2, strict=False)
    if mode == "reflect" and any(size and width >= size for width, size in sides):
        raise UnsupportedError("ONNX Runtime reflects only by less than the size of the axis")
    filler = exact_array(
        pad_value if mode == "constant" else 0, result.dtype or x.dtype, "the padding"
    )
    grown = g.op(
        "Pad", x, [max(width, 0) for width in widths], g.constant(filler, x.dtype), mode=mode
    )
    crops = [min(width, 0) for width in widths]
    return g.op("Pad", grown, crops) if any(crops) else grown


@converts("nn.pixel_shuffle", widens=False)
def _pixel_shuffle(g: Graph, x: Value, *, upscale_factor: int) -> Any:
    return shuffled(x, x.sizes, upscale_factor)


# Gathering and scattering


@converts("take", widens=False)
def _take(g: Graph, x: Value, indices: Value, *, axis: int | None, mode: str) -> Value:
    axis = axis or 0
    size = x.size(axis)
    if mode == "wrap":
        wide = "uint64" if indices.dtype == "uint64" else "int64"
        indices = indices.cast(wide) % size.cast(wide)
    indices = indices.as_index()
    if mode in ("fast", "wrap"):
        return g.op("Gather", x, indices, axis=axis)
    taken = g.op("Gather", x, g.op("Clip", indices, 0, size - 1), axis=axis)
    if mode != "nan":
        return taken
    is_inside = (indices >= 0) & (indices < size)
    return g.op(
        "Where", is_inside.unsqueeze(*range(-(~axis % x.ndim), 0)), widened(taken), math.nan
    )


@converts("gather_elements", widens=False)
def _gather_elements(g: Graph, x: Value, indices: Value, *, axis: int) -> Value:
    return g.op("GatherElements", x, indices.as_index(), axis=axis)


@converts("gather_nd", widens=False)
def _gather_nd(g: Graph, x: Value, indices: Value, *, batch_dims: int) -> Value:
    if indices.dims and indices.dims[-1] == 0:
        raise UnsupportedError("ONNX needs each index to have a coordinate")
    return g.op("GatherND", x, indices.as_index(), batch_dims=batch_dims)


def _coordinates(g: Graph, indices: Sequence[Value]) -> tuple[Value, Value]:
    """Index tensors broadcast together and stacked along a last axis, and their common shape."""
    wide = [index.as_index() for index in indices]
    shape = reduce(add, wide).shape
    return g.op("Concat", *(i.expand(shape).unsqueeze(-1) for i in wide), axis=-1), shape


@converts("index_tensor", widens=False)
def _index_tensor(g: Graph, x: Value, indices: Sequence[Value]) -> Value:
    return g.op("GatherND", x, _coordinates(g, indices)[0])


@converts("index_put")
def _index_put(
    g: Graph, x: Value, indices: Sequence[Value], values: Value, *, accumulate: bool
) -> Value:
    coordinates, shape = _coordinates(g, indices)
    updates = values.expand(shape)
    return _scatter(g, "ScatterND", x, coordinates, updates, "add" if accumulate else "update")


@converts("scatter_elements")
def _scatter_elements(
    g: Graph, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value:
    return _scatter(g, "ScatterElements", x, indices, updates, reduction, axis)


@converts("scatter_nd")
def _scatter_nd(g: Graph, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    return _scatter(g, "ScatterND", x, indices, updates, reduction)


def _scatter(
    g: Graph,
    op_type: str,
    x: Value,
    indices: Value,
    updates: Value,
    reduction: str,
    axis: int | None = None,
) -> Value:
    if reduction != "update":  # ONNX Runtime cannot combine in float16.
        x, updates = in_full_precision(x), in_full_precision(updates)

    def scattered(data: Value, values: Value, how: str) -> Value:
        return g.op(op_type, data, indices.as_index(), values, axis=axis, reduction=how)

    if reduction in ("max", "min") and x.dtype.is_float:  # ONNX Runtime would drop a NaN.
        nans = scattered(
            g.op("IsNaN", x).cast("int32"), g.op("IsNaN", updates).cast("int32"), "max"
        )
        return g.op("Where", nans > 0, math.nan, scattered(x, updates, reduction))
    if reduction != "mean":
        return scattered(x, updates, "none" if reduction == "update" else reduction)
    total = partial(scattered, how="add")
    wide = x.dtype if x.dtype.is_float or x.dtype == "uint64" else "int64"
    counts = total(filled(g, x.shape, 1, wide), filled(g, updates.shape, 1, wide))
    if x.dtype.is_float:
        return total(x, updates) / counts
    mean: Value = topi.floored_mean(total, [x.cast(wide), updates.cast(wide)], counts)
    return mean.cast(x.dtype)
