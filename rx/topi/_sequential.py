"""Operators whose steps depend on earlier ones, which are written as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.arith import builders
from rx.arith.nodes import PrimExpr
from rx.ir import ArgumentError
from rx.te import Tensor, extern
from rx.tir import Buffer, BufferStore, Stmt, over_shape, stmt_seq
from rx.topi._broadcast import broadcast_index, broadcast_shape
from rx.topi._indexing import coordinates, from_either_end
from rx.topi._math import cast_to
from rx.topi._shape import Index, axis_of, element_count, spliced
from rx.topi._transform import reshape

__all__ = ["cumprod", "cumsum", "index_put", "scatter_elements", "scatter_nd"]

Combine = Callable[[Any, Any], PrimExpr]
_UPDATES: dict[str, Combine] = {
    "update": lambda old, new: new,
    "add": builders.add,
    "mul": builders.multiply,
    "min": builders.minimum,
    "max": builders.maximum,
}


def _scan(
    data: Tensor, axis: int | None, dtype: str, exclusive: bool, combine: Combine, identity: int
) -> Tensor:
    if axis is None:
        data, axis = reshape(data, [element_count(data.shape)]), 0
    along = axis_of(axis, data.ndim)

    def step(out: Buffer, index: Index) -> Stmt:
        previous, is_later = spliced(index, along, index[along] - 1), index[along] > 0
        value = builders.cast(dtype, data[previous if exclusive else index])
        first = builders.cast(dtype, identity) if exclusive else value
        total = builders.if_then_else(is_later, combine(out[previous], value), first)
        return BufferStore(out, total, index)

    def body(_: object, outs: list[Buffer]) -> Stmt:
        return over_shape(data.shape, lambda index: step(outs[0], index))

    return extern([data.shape], [data], body, "scan", dtype)  # type: ignore[no-any-return]


def cumsum(
    data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
) -> Tensor:
    """The running sum along an axis, or over the flattened tensor."""
    return _scan(data, axis, dtype or data.dtype, bool(exclusive), builders.add, 0)


def cumprod(
    data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
) -> Tensor:
    """The running product along an axis, or over the flattened tensor."""
    return _scan(data, axis, dtype or data.dtype, bool(exclusive), builders.multiply, 1)


def _scatter(
    data: Tensor,
    indices: Sequence[Tensor],
    updates: Tensor,
    shape: Sequence[PrimExpr],
    move: Callable[[Index], tuple[Index, Index]],
    mode: str,
) -> Tensor:
    """A copy of `data`, updated for each index of `shape`. `move` gives the target and source."""
    if mode not in _UPDATES:
        raise ArgumentError(f"unknown reduction {mode!r}", f"use one of {', '.join(_UPDATES)}")
    dtype = data.dtype.working if mode in ("add", "mul") else data.dtype

    def update(out: Buffer, index: Index) -> Stmt:
        target, source = move(index)
        return BufferStore(out, _UPDATES[mode](out[target], updates[source].astype(dtype)), target)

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
        return spliced(index, axis, from_either_end(indices[index], data.shape[axis])), index

    return _scatter(data, [indices], updates, indices.shape, move, reduction)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str) -> Tensor:
    """The data with `updates` written, or combined, where `gather_nd` would read."""
    depth, rank = int(indices.shape[0]), indices.ndim - 1  # type: ignore[call-overload]

    def move(index: Index) -> tuple[Index, Index]:
        held = (indices[(n, *index[:rank])] for n in range(depth))
        return (*map(from_either_end, held, data.shape), *index[rank:]), index

    return _scatter(data, [indices], updates, updates.shape, move, mode)


def index_put(
    data: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """The data after NumPy's `data[indices] = values`, or with the values added."""
    selection = broadcast_shape(*(tensor.shape for tensor in indices))
    shape, rank = [*selection, *data.shape[len(indices) :]], len(selection)

    def move(index: Index) -> tuple[Index, Index]:
        target = (*coordinates(data, indices, selection, index[:rank]), *index[rank:])
        return target, broadcast_index(values.shape, shape, index)

    return _scatter(data, indices, values, shape, move, "add" if accumulate else "update")
