"""Gathering and scattering."""

from __future__ import annotations

from typing import Any

from rx import op, tir, topi
from rx.arith import product
from rx.core import TensorStructInfo
from rx.frontend._tensors import (
    Tensor,
    axis_of,
    broadcast,
    cast,
    dims_of,
    dtype_of,
    filled,
    inverse,
    narrow,
    permute,
    positions,
    rank_of,
    reshape,
    with_trailing_axes,
)
from rx.frontend.torch._control import varies
from rx.frontend.torch._importer import Importer, computes
from rx.frontend.torch._registry import converts
from rx.frontend.torch._sizes import promoted
from rx.ir import DataType

_REDUCTIONS = {"sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
_BAG_MEAN, _BAG_MAX = 1, 2


def _with_an_axis(x: Tensor) -> Tensor:
    return reshape(x, dims_of(x) or [1])


def _from_the_front(g: Importer, index: Tensor) -> Tensor:
    """These operators refuse a negative index in PyTorch, where rx's would count from the end."""
    if index not in g.checked_indices:  # A cache writes its keys and its values at one index.
        message = f"`{g.node.name}` has a negative index"
        g.checked_indices[index] = g.unless(index, index < 0, message)
    return g.checked_indices[index]


@converts("embedding")
def _embedding(
    g: Importer, weight: Tensor, indices: Tensor, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    """The options change only the gradient, and `sparse` only how PyTorch stores that."""
    rows = op.take(weight, _from_the_front(g, indices), 0)
    if not (padding >= 0 or by_frequency) or not varies(g, weight):
        return rows
    fixed = op.grad.no_grad(rows)
    if by_frequency:
        flat, unused = op.flatten(indices), op.zeros(dims_of(weight)[:1], "int64")
        counts = op.scatter_elements(unused, flat, op.ones_like(flat, "int64"), 0, "add")
        uses = with_trailing_axes(cast(op.take(counts, indices, 0), g.working), 1)
        nothing = cast(cast(fixed - rows, g.working) / uses, g.dtype)  # But it has a slope.
        rows = op.where(op.isfinite(fixed), fixed - nothing, rows)
    if padding < 0:
        return rows
    return op.where(with_trailing_axes(op.equal(indices, padding), 1), fixed, rows)


@converts("index_select")
def _index_select(g: Importer, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return reshape(op.take(_with_an_axis(x), _from_the_front(g, index), dim), g.dims)


@converts("gather")
def _gather(g: Importer, x: Tensor, dim: int, index: Tensor) -> Tensor:
    if 0 in g.dims:  # Then PyTorch lets the ranks differ.
        return op.zeros(g.dims, g.dtype)
    index = _with_an_axis(_from_the_front(g, index))
    return reshape(op.gather_elements(_with_an_axis(x), index, dim), g.dims)


@converts("nonzero")
def _nonzero(g: Importer, x: Tensor) -> Tensor:
    found = op.permute_dims(op.nonzero(_with_an_axis(x)))
    return found if rank_of(x) else op.strided_slice(found, [1], [0], [0])


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and dtype_of(index) in ("bool", "uint8")


class _Selection:
    """An index such as `[:, i, mask]`, for a tensor whose indexed axes are moved to the front."""

    def __init__(self, g: Importer, x: Tensor, indices: list[Any]) -> None:
        by_axis: list[Tensor | None] = []
        for index in indices:
            by_axis += self._coordinates(g, index) if _is_mask(index) else [index]
        self.indices = [index for index in by_axis if index is not None]
        self.axes = [axis for axis, index in enumerate(by_axis) if index is not None]
        self.order = self.axes + [axis for axis in range(rank_of(x)) if axis not in self.axes]
        self.source = permute(x, self.order)
        self.selected = op.index_tensor(self.source, self.indices)
        rank = rank_of(self.selected)
        self.index_rank = max(map(rank_of, self.indices))
        # As in NumPy, the axes of adjacent indices stay in place, and others come first.
        is_adjacent = self.axes[-1] - self.axes[0] < len(self.axes)
        split = self.index_rank + (self.axes[0] if is_adjacent else 0)
        moved = range(self.index_rank, split)
        self.result_order = [*moved, *range(self.index_rank), *range(split, rank)]

    @staticmethod
    def _coordinates(g: Importer, mask: Tensor) -> list[Tensor | None]:
        rank = rank_of(mask)
        sinfo = TensorStructInfo([rank, tir.Var("selected", "int64")], "int64")
        found = g.block_builder.match_cast(op.nonzero(mask), sinfo, "found")
        return [op.take(found, cast(axis, "int64"), 0) for axis in range(rank)]


@converts("index.Tensor _unsafe_index.Tensor")
def _index(g: Importer, x: Tensor, indices: list[Any]) -> Tensor:
    *skipped, last = indices
    if all(index is None for index in skipped) and last is not None and not _is_mask(last):
        return op.take(x, last, len(skipped))
    selection = _Selection(g, x, indices)
    return permute(selection.selected, selection.result_order)


@converts("index_put _unsafe_index_put")
def _index_put(
    g: Importer, x: Tensor, indices: list[Any], values: Tensor, accumulate: bool
) -> Tensor:
    values = cast(values, g.dtype)
    *skipped, last = indices
    is_fill = _is_mask(last) and product(dims_of(values)) == 1 and not accumulate
    if is_fill and all(index is None for index in skipped):
        mask = with_trailing_axes(cast(last, "bool"), rank_of(x) - len(skipped) - rank_of(last))
        return op.where(mask, reshape(values, []), x)
    selection = _Selection(g, x, indices)
    dims, order = dims_of(selection.selected), selection.result_order
    values = reshape(values, dims_of(values)[-len(dims) :] if dims else [])
    updates = permute(broadcast(values, [dims[axis] for axis in order]), inverse(order))
    columns = [broadcast(cast(i, "int64"), dims[: selection.index_rank]) for i in selection.indices]
    reduction = "add" if accumulate else "update"
    written = op.scatter_nd(selection.source, op.stack(columns, -1), updates, reduction)
    return permute(written, inverse(selection.order))


@converts("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(
    g: Importer, x: Tensor, dim: int, index: Tensor, values: Any, accumulate: bool = False
) -> Tensor:
    x = _with_an_axis(x)
    indices = [*[None] * axis_of(x, dim), _with_an_axis(index)]
    return reshape(_index_put(g, x, indices, values, accumulate), g.dims)


# PyTorch's decompositions of the next three would let a negative index count from the end.


@converts("index_copy")
def _index_copy(g: Importer, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _index_fill(g, x, dim, _from_the_front(g, index), source)


@converts("index_add")
def _index_add(
    g: Importer, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any
) -> Tensor:
    if isinstance(alpha, tir.PrimExpr) or alpha != 1:
        source = cast(source, g.working) * cast(alpha, g.working)
    return _index_fill(g, x, dim, _from_the_front(g, index), source, accumulate=True)


@converts("max_unpool2d max_unpool3d")
def _max_unpool(g: Importer, x: Tensor, index: Tensor, size: list[Any], *window: Any) -> Tensor:
    """The `window` has already given the size."""
    planes = g.dims[: -len(size)]
    blank, index, x = (
        reshape(each, [*planes, product(dims_of(each)[len(planes) :])])
        for each in (op.zeros(g.dims, g.dtype), _from_the_front(g, index), x)
    )
    return reshape(op.scatter_elements(blank, index, x, -1), g.dims)


@converts("masked_select")
def _masked_select(g: Importer, x: Tensor, mask: Tensor) -> Tensor:
    dims = dims_of(op.where(mask, x, x))
    return _index(g, op.flatten(broadcast(x, dims)), [op.flatten(broadcast(mask, dims))])


@converts("repeat_interleave.Tensor")
def _repeated_positions(g: Importer, counts: Tensor, output_size: Any) -> Tensor:
    counts = g.unless(cast(counts, "int64"), counts < 0, "a number of repeats is negative")
    g.size_from(op.sum(counts), g.node.meta["val"].shape[0])
    return cast(op.bucketize(positions(g.dims[0]), op.cumsum(counts, 0), right=True), g.dtype)


@converts("masked_scatter")
def _masked_scatter(g: Importer, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = broadcast(mask, g.dims)
    # Place 0 is a filler for the elements before the first that the mask selects.
    supply = op.concat([op.zeros([1], g.dtype), op.flatten(source)])
    places = op.cumsum(op.flatten(cast(mask, "int64")), 0)
    return op.where(mask, reshape(op.take(supply, places, 0), g.dims), x)


def _identity(reduction: str, dtype: DataType) -> Any:
    lowest, highest = topi.extremes(dtype)
    return {"max": lowest, "min": highest, "mul": 1}.get(reduction, 0)


@computes("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    g: Importer,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str = "update",
    include_self: bool = True,
) -> Tensor:
    x, index = _with_an_axis(x), _with_an_axis(_from_the_front(g, index))
    dims, axis, reduction = dims_of(index), axis_of(x, dim), _REDUCTIONS.get(reduce, reduce)
    if 0 in dims:
        return reshape(x, g.dims)

    def scatter(base: Tensor, updates: Any, how: str) -> Tensor:
        if not isinstance(updates, Tensor) or rank_of(updates) == 0:
            updates = filled(dims, updates, dtype_of(x))
        for other, length in enumerate(dims):  # The source may be larger than the index.
            updates = narrow(updates, other, 0, length)
        return op.scatter_elements(base, index, updates, axis, how)

    if not include_self:
        x = scatter(x, _identity(reduction, dtype_of(x)), "update")
    if reduction != "mean":
        return reshape(scatter(x, source, reduction), g.dims)
    ones = op.ones(dims_of(x), dtype_of(x))
    counts = scatter(ones if include_self else scatter(ones, 0, "update"), 1, "add")
    divide = op.divide if g.dtype.is_float else op.floor_divide
    return reshape(divide(scatter(x, source, "add"), counts), g.dims)


@computes("scatter_add")
def _scatter_add(g: Importer, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter(g, x, dim, index, source, "sum")


def _common_dtype(g: Importer) -> DataType:
    return promoted(g.traced_argument(0), g.traced_argument(1))


@converts("bucketize.Tensor")
def _bucketize(g: Importer, x: Tensor, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    dtype = _common_dtype(g)
    return op.bucketize(cast(x, dtype), cast(boundaries, dtype), out_int32, right)


@converts("searchsorted.Tensor")
def _search_sorted(
    g: Importer, ordered: Tensor, x: Tensor, out_int32: bool, right: bool, side: Any, sorter: Any
) -> Tensor:
    right = right or side == "right"
    if sorter is not None:
        ordered = op.gather_elements(ordered, sorter, -1)
    if rank_of(ordered) == 1:
        return _bucketize(g, x, ordered, out_int32, right)
    # As in PyTorch, NaN comes after everything.
    is_after = (op.greater if right else op.greater_equal)(
        op.expand_dims(cast(ordered, _common_dtype(g)), -2),
        op.expand_dims(cast(x, _common_dtype(g)), -1),
    )
    is_before = op.logical_not(is_after)
    return op.sum(cast(is_before, g.dtype), [-1])


@converts("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    g: Importer,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tuple[Tensor]:
    bags = g.dims[0]
    (length,) = dims_of(indices)
    offsets, (count,) = cast(offsets, "int64"), dims_of(offsets)
    edges = op.concat([offsets, filled([1], length, "int64")])
    is_astray = op.logical_or(narrow(edges, 0, 1, count) < offsets, op.not_equal(op.min(edges), 0))
    offsets = g.unless(offsets, is_astray, "offsets must rise from 0, within the indices")
    bag = op.bucketize(positions(length), offsets, right=True) - 1
    # Padding goes to one more bag, which is dropped.
    bag = op.where(
        op.equal(indices, cast(padding_idx, dtype_of(indices))), cast(bags, "int64"), bag
    )
    places = with_trailing_axes(bag, 1)

    def reduced(rows: Tensor, how: str) -> Tensor:
        start = filled([bags + 1, dims_of(rows)[1]], _identity(how, g.working), g.working)
        return narrow(op.scatter_nd(start, places, rows, how), 0, 0, bags)

    rows = cast(_embedding(g, weight, indices, -1, scale_grad_by_freq, sparse), g.working)
    if per_sample_weights is not None:
        rows = rows * with_trailing_axes(cast(per_sample_weights, g.working), 1)
    counts = reduced(op.ones([length, 1], g.working), "add")
    if mode == _BAG_MAX:
        # PyTorch passes over a NaN, unless it starts its bag.
        firsts = op.scatter_nd(
            filled([bags + 1], length, "int64"), places, positions(length), "min"
        )
        is_later = with_trailing_axes(positions(length) > op.take(firsts, bag, 0), 1)
        rows = op.where(op.logical_and(is_later, op.isnan(rows)), float("-inf"), rows)
        return (cast(op.where(counts > 0, reduced(rows, "max"), 0), g.dtype),)
    total = reduced(rows, "add")
    return (cast(total / op.maximum(counts, 1) if mode == _BAG_MEAN else total, g.dtype),)
