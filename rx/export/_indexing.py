"""Converters for the operators that gather and scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import add

from rx import topi
from rx.export._converter import converts, widened
from rx.export._creation import filled
from rx.export._elementwise import in_full_precision
from rx.export._graph import Graph, Value
from rx.ir import UnsupportedError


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
