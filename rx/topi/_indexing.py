"""Reading and writing selected elements. A negative index counts from the end."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from rx.arith.builders import cast, convert, if_then_else, maximum, minimum
from rx.arith.nodes import IntImm, PrimExpr, ScalarLike, Select
from rx.ir import INT64, choice
from rx.te import Tensor, extern
from rx.tir import Buffer, BufferStore, Stmt, over_shape, stmt_seq
from rx.tir.intrinsics import all as all_of
from rx.topi._elementwise import broadcast_index, broadcast_shape, cast_to
from rx.topi._shape import (
    Index,
    axes_of,
    axis_of,
    dim_of,
    for_sizes,
    replaced,
    shortened,
    slice_length,
    spliced,
    tabulate,
)
from rx.topi._transform import flattened

__all__ = [
    "adv_index",
    "gather",
    "gather_nd",
    "index_put",
    "scatter_elements",
    "scatter_nd",
    "strided_slice",
    "take",
]

_BEYOND_ANY_SIZE = 2**62


def _as_index(index: ScalarLike) -> PrimExpr:
    """An int64. A uint64 that is too large for one must not turn negative."""
    is_wide = isinstance(index, PrimExpr) and index.dtype == "uint64"
    return cast(INT64, minimum(index, _BEYOND_ANY_SIZE) if is_wide else index)


def _from_either_end(index: ScalarLike, size: PrimExpr) -> PrimExpr:
    """An index counted from 0. One that is out of range stays so, for the executor to report."""
    index = _as_index(index)
    if isinstance(index, IntImm):
        return index + size if index.value < 0 else index
    return Select(index < 0, index + size, index)


def take(
    a: Tensor,
    indices: Tensor | ScalarLike,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "fast",
) -> Tensor:
    """The slices at `indices` along an axis, or the elements of the flattened tensor.

    An index out of range is an error ("fast"), or gives NaN ("nan"), or is brought into range
    ("wrap", "clip"). For "nan", as in TVM, a negative index is out of range.
    """
    choice(mode, "mode", ("fast", "nan", "wrap", "clip"))
    if axis is None:
        a, axis = a if a.ndim == 1 else flattened(a), 0
    start = axis_of(axis, a.ndim)
    size = a.shape[start]
    selection = indices.shape[batch_dims:] if isinstance(indices, Tensor) else ()
    stop = start + len(selection)

    def element(index: Index) -> Any:
        own = (*index[:batch_dims], *index[start:stop])
        given = indices[own] if isinstance(indices, Tensor) else convert(indices)
        i = _as_index(given)
        if mode == "clip":
            i = minimum(maximum(i, 0), size - 1)
        elif mode == "wrap" and dim_of(size) != 0:
            i = cast(INT64, given % cast("uint64", size)) if given.dtype == "uint64" else i % size
        elif mode != "nan":
            i = _from_either_end(i, size)
        value = a[(*index[:start], i, *index[stop:])]
        if mode == "nan":
            return if_then_else(all_of(i >= 0, i < size), value, cast(a.dtype, math.nan))
        return value

    return tabulate(spliced(a.shape, start, *selection), element, "T_take")


def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    """For each index, the element at its own place, except along `axis`."""
    axis = axis_of(axis, data.ndim)

    def element(index: Index) -> Any:
        return data[spliced(index, axis, _from_either_end(indices[index], data.shape[axis]))]

    return tabulate(indices.shape, element, "T_gather")


def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The slices whose coordinates lie along the first axis of `indices`."""
    depth, rank = int(indices.shape[0]), indices.ndim - 1  # type: ignore[call-overload]

    def element(index: Index) -> Any:
        sizes = enumerate(a.shape[batch_dims:][:depth])
        chosen = (_from_either_end(indices[(n, *index[:rank])], size) for n, size in sizes)
        return a[(*index[:batch_dims], *chosen, *index[rank:])]

    return tabulate([*indices.shape[1:], *a.shape[batch_dims + depth :]], element, "T_gather_nd")


def _coordinates(
    data: Tensor, indices: Sequence[Tensor], shape: Sequence[PrimExpr], index: Index
) -> Index:
    """The leading indices of `data` that index tensors, broadcast to `shape`, hold at `index`."""
    held = (tensor[broadcast_index(tensor.shape, shape, index)] for tensor in indices)
    return tuple(map(_from_either_end, held, data.shape))


def adv_index(data: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """NumPy's `data[indices]`, for integer tensors that index the leading axes."""
    shape = broadcast_shape(*(tensor.shape for tensor in indices))
    rank = len(shape)
    return tabulate(
        [*shape, *data.shape[len(indices) :]],
        lambda i: data[(*_coordinates(data, indices, shape, i[:rank]), *i[rank:])],
        "advanced_index",
    )


def slice_bounds(
    size: PrimExpr, begin: ScalarLike, end: ScalarLike, stride: ScalarLike
) -> tuple[PrimExpr, PrimExpr]:
    """The first index and the length of Python's slice `begin:end:stride` of `size` elements."""
    step = cast(INT64, stride)
    lowest = maximum(minimum(step, 0), -1)  # A backward slice may stop at -1.

    def clamped(bound: ScalarLike) -> PrimExpr:
        i = cast(INT64, bound)
        if isinstance(i, IntImm) and abs(i.value) >= _BEYOND_ANY_SIZE:
            return size + lowest if i.value > 0 else lowest
        is_negative = -maximum(minimum(i, 0), -1)
        return minimum(maximum(i + is_negative * size, lowest), size + lowest)

    start, stop = (for_sizes(clamped(bound), [size]) for bound in (begin, end))
    return start, for_sizes(slice_length(start, stop, step), [size])


def strided_slice(
    a: Tensor,
    begin: Sequence[ScalarLike],
    end: Sequence[ScalarLike],
    strides: Sequence[ScalarLike] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = False,
) -> Tensor:
    """Python's `begin:end:stride` along each of `axes`, which default to the leading ones.

    With `slice_mode="size"`, `end` gives lengths. `assume_inbound` leaves symbolic bounds as
    they are.
    """
    choice(slice_mode, "slice_mode", ("end", "size"))
    sliced = axes_of(list(range(len(begin))) if axes is None else axes, a.ndim)
    steps = [1] * len(sliced) if strides is None or slice_mode == "size" else strides
    starts, lengths = [], []
    for axis, first, last, step in zip(sliced, begin, end, steps, strict=True):
        size, first, last = a.shape[axis], convert(first), convert(last)
        if slice_mode == "size":
            last = if_then_else(last < 0, size, _from_either_end(first, size) + last)
        if assume_inbound and not all(isinstance(e, IntImm) for e in (size, first, last)):
            first, last = (
                _from_either_end(e, size) if isinstance(e, IntImm) else e for e in (first, last)
            )
            bounds = first, shortened(-((first - last) // step))
        else:
            bounds = slice_bounds(size, first, last, step)
        starts.append(bounds[0])
        lengths.append(bounds[1])

    def element(index: Index) -> Any:
        moved = zip(sliced, starts, steps, strict=True)
        return a[replaced(index, sliced, (shortened(index[n] * k + at) for n, at, k in moved))]

    return tabulate(replaced(a.shape, sliced, lengths), element, "T_strided_slice")


_UPDATES: dict[str, Callable[[Any, Any], PrimExpr]] = {
    "update": lambda old, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "min": minimum,
    "max": maximum,
}


def _scatter(
    data: Tensor,
    indices: Sequence[Tensor],
    updates: Tensor,
    shape: Sequence[PrimExpr],
    move: Callable[[Index], tuple[Index, Index]],
    mode: str,
) -> Tensor:
    """A copy of `data`, updated for each index of `shape`. `move` gives the target and source."""
    combine = _UPDATES[choice(mode, "reduction", _UPDATES)]
    dtype = data.dtype.working if mode in ("add", "mul") else data.dtype

    def update(out: Buffer, index: Index) -> Stmt:
        target, source = move(index)
        return BufferStore(out, combine(out[target], updates[source].astype(dtype)), target)

    def body(_: object, outs: list[Buffer]) -> Stmt:
        copy = over_shape(data.shape, lambda i: BufferStore(outs[0], data[i].astype(dtype), i))
        return stmt_seq(copy, over_shape(shape, lambda index: update(outs[0], index)))

    output = extern([data.shape], [data, *indices, updates], body, "scatter", dtype)
    return cast_to(output, data.dtype)


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update"
) -> Tensor:
    """The data with `updates` written, or combined, where `gather` would read."""
    axis = axis_of(axis, data.ndim)

    def move(index: Index) -> tuple[Index, Index]:
        return spliced(index, axis, _from_either_end(indices[index], data.shape[axis])), index

    return _scatter(data, [indices], updates, indices.shape, move, reduction)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str) -> Tensor:
    """The data with `updates` written, or combined, where `gather_nd` would read."""
    depth, rank = int(indices.shape[0]), indices.ndim - 1  # type: ignore[call-overload]

    def move(index: Index) -> tuple[Index, Index]:
        held = (indices[(n, *index[:rank])] for n in range(depth))
        return (*map(_from_either_end, held, data.shape), *index[rank:]), index

    return _scatter(data, [indices], updates, updates.shape, move, mode)


def index_put(
    data: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """The data after NumPy's `data[indices] = values`, or with the values added."""
    selection = broadcast_shape(*(tensor.shape for tensor in indices))
    shape, rank = [*selection, *data.shape[len(indices) :]], len(selection)

    def move(index: Index) -> tuple[Index, Index]:
        target = (*_coordinates(data, indices, selection, index[:rank]), *index[rank:])
        return target, broadcast_index(values.shape, shape, index)

    return _scatter(data, indices, values, shape, move, "add" if accumulate else "update")
