"""Slicing, gathering, scattering and searching."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from rx import op
from rx.arith import Dim, dim_max
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Value, converts
from rx.op import FAR_END

_CHECK = "check: "  # ONNX has no assertion, so `to_onnx` names a Gather so that goes out of range.


@converts("Slice")
def slice_(
    g: Emitter, x: Value, starts: Value, ends: Value, axes: Value = None, steps: Value = None
) -> Value:
    count = g.length(g.cast(starts, "int64"))
    axes = list(range(count)) if axes is None else axes
    steps = [1] * count if steps is None else steps
    known_axes, bounds = g.numbers(axes), [g.known(v) for v in (starts, ends, steps)]
    if known_axes is not None and None not in bounds and _is_forward(g, bounds[2]):
        return op.strided_slice(x, known_axes, *bounds)  # type: ignore[arg-type]
    dims = g.dims(x)
    if known_axes is None or None in bounds:
        wholes = (starts, 0), (ends, FAR_END), (steps, 1)
        first, last, step = (g.by_axis(v, axes, [whole] * len(dims)) for v, whole in wholes)
        if not _is_forward(g, bounds[2]):
            first = op.maximum(first, g.tensor([-dim for dim in dims]))
        sliced = op.dynamic_strided_slice(x, first, last, step)
        return sliced if known_axes is None else _with_other_axes_kept(g, sliced, x, known_axes)
    firsts, lasts, strides = (bound or [] for bound in bounds)
    rows = zip(firsts, strides, (dims[axis] for axis in known_axes), strict=True)
    return op.strided_slice(x, known_axes, [_start(g, *row) for row in rows], lasts, strides)


def _is_forward(g: Emitter, steps: list[Dim] | None) -> bool:
    return steps is not None and all(g.proves(step > 0) for step in steps)


def _start(g: Emitter, start: Dim, step: Dim, size: Dim) -> Dim:
    """Backwards from before the first element, ONNX takes that element, where Python takes none."""
    if g.proves((step > 0) | (start >= -1) | (start >= -size)):
        return start
    is_far = isinstance(start, int) and start < -FAR_END // 2
    return 0 if is_far or g.proves(start <= -size) else dim_max(start, -size)


def _with_other_axes_kept(g: Emitter, result: Value, x: Value, axes: list[int]) -> Value:
    """State that only some axes of `result` differ from those of `x`."""
    dims: list[Dim] = g.dims(x)
    for axis in axes:
        dims[axis] = g.dims(result)[axis]
    return g.reshape(result, dims)


@converts("Gather")
def gather(g: Emitter, x: Value, indices: Value, *, axis: int = 0) -> Value:
    fails = g.operand_of(indices, "relax.astype") if g.node.label.startswith(_CHECK) else None
    if fails is None or (g.dtype(fails), g.dims(fails), g.dims(x)) != ("bool", [], [1]):
        return op.take(x, indices, axis)
    holds = g.operand_of(fails, "relax.logical_not")
    reason = g.node.label.removeprefix(_CHECK)
    g.require(op.logical_not(fails) if holds is None else g.stated(holds), reason)
    return g.reshape(x, [])


@converts("GatherElements")
def gather_elements(g: Emitter, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return op.gather_elements(x, indices, axis)


@converts("GatherND")
def gather_nd(g: Emitter, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return op.gather_nd(x, indices, batch_dims)


def _scattered(
    g: Emitter, scatter: Callable[..., Value], x: Value, updates: Value, reduction: str
) -> Value:
    if reduction != "mean":
        return scatter(x, updates=updates, reduction="update" if reduction == "none" else reduction)
    exact = "int64" if g.dtype(x).is_int else "float64"
    wide, updates = g.cast(x, exact), g.cast(updates, exact)
    total = scatter(wide, updates=updates, reduction="add")
    count = scatter(op.ones_like(wide), updates=op.ones_like(updates), reduction="add")
    return g.like(total // count if exact == "int64" else total / count, x)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    g: Emitter, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scattered(
        g, partial(op.scatter_elements, indices=indices, axis=axis), x, updates, reduction
    )


@converts("ScatterND")
def scatter_nd(
    g: Emitter, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return _scattered(g, partial(op.scatter_nd, indices=indices), x, updates, reduction)


@converts("TensorScatter")
def tensor_scatter(
    g: Emitter,
    cache: Value,
    update: Value,
    starts: Value = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis, dims = g.axis(cache, axis), g.dims(update)
    places = g.along(op.arange(dims[axis]), axis, len(dims))
    places = places if starts is None else places + g.along(starts, 0, len(dims))
    places = places % g.tensor(g.dims(cache)[axis]) if mode == "circular" else places
    return op.scatter_elements(cache, op.broadcast_to(places, dims), update, axis)


@converts("Compress")
def compress(g: Emitter, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = op.flatten(op.nonzero(condition))
    return op.take(op.flatten(x), places, 0) if axis is None else op.take(x, places, axis)


@converts("NonZero")
def nonzero(g: Emitter, x: Value) -> Value:
    return op.nonzero(x)


@converts("Unique")
def unique(g: Emitter, x: Value, *, axis: int | None = None, sorted: int = 1) -> Value:
    wanted = [g.node.output_count > i for i in (1, 2, 3)]
    found = g.emit(op.unique(x, bool(sorted), *wanted, axis=axis))  # type: ignore[misc]
    if not any(wanted):
        return found
    return found[0], *(op.flatten(found[i]) for i in range(1, g.node.output_count))


@converts("TopK")
def top_k(
    g: Emitter, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Value:
    """The results are in order, which every value of `sorted` allows."""
    (count,) = g.sizes(k)
    if isinstance(count, int) and count > 0:
        found = g.emit(op.topk(x, count, axis, largest=bool(largest), dtype="int64"))
        return found[0], found[1]
    order = op.argsort(x, axis, bool(largest), "int64")
    indices = op.strided_slice(order, [axis], [0], [count], assume_inbound=True)
    return op.gather_elements(x, indices, axis), indices


@converts("Trilu")
def trilu(g: Emitter, x: Value, k: Value = None, *, upper: int = 1) -> Value:
    if (known := g.contents(0 if k is None else k)) is not None:
        return (op.triu if upper else op.tril)(x, known[0])
    rows, columns = g.dims(x)[-2:]
    diagonal = op.arange(columns) - g.along(op.arange(rows), 0, 2)
    return op.where(diagonal >= k if upper else diagonal <= k, x, g.like(0, x))


@converts("ReverseSequence")
def reverse_sequence(
    g: Emitter, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    dims = g.dims(x)
    times = g.along(op.arange(dims[time_axis]), time_axis, len(dims))
    ends = g.along(g.cast(lengths, "int64"), batch_axis, len(dims))
    sources = op.where(times < ends, ends - 1 - times, times)
    return op.gather_elements(x, op.broadcast_to(sources, dims), time_axis)
