"""Reductions and running totals over axes. An `axis` of None means all of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx import tir
from rx.arith import builders
from rx.arith.nodes import PrimExpr, ScalarLike, Select
from rx.te import Tensor, extern, reduce_axis
from rx.tir import Buffer, BufferStore, IterVar, Stmt, intrinsics, over_shape
from rx.topi._elementwise import identity, truth
from rx.topi._precision import extremes
from rx.topi._shape import (
    Axes,
    Index,
    axes_of,
    axis_of,
    dim_of,
    dropped,
    named,
    ravel,
    replaced,
    spliced,
    tabulate,
)
from rx.topi._transform import flattened, reshape

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "collapse_sum",
    "cumprod",
    "cumsum",
    "max",
    "min",
    "prod",
    "sum",
]

_product = tir.comm_reducer(builders.multiply, lambda dtype: 1, "prod")
_all = tir.comm_reducer(builders.logical_and, lambda dtype: True, "all")
_any = tir.comm_reducer(builders.logical_or, lambda dtype: False, "any")


def reduce_over(
    shape: Sequence[PrimExpr],
    axis: Axes,
    reduction: Callable[[Index, list[IterVar]], Any],
    name: str,
    keepdims: bool = False,
) -> Any:
    """The tensor of `reduction(index, reduce_axes)`, where `index` runs over all of `shape`."""
    axes = sorted(set(axes_of(axis, len(shape))))
    inner = [reduce_axis((0, shape[a]), f"k{a}") for a in axes]
    kept = dropped(range(len(shape)), axes)

    def element(outer: Index) -> Any:
        index = outer if keepdims else replaced(shape, kept, outer)
        return reduction(replaced(index, axes, (k.var for k in inner)), inner)

    result = replaced(shape, axes, [1] * len(axes)) if keepdims else dropped(shape, axes)
    return tabulate(result, element, name)


largest = tir.comm_reducer(builders.maximum, lambda t: builders.const(extremes(t)[0], t), "max")
_smallest = tir.comm_reducer(builders.minimum, lambda t: builders.const(extremes(t)[1], t), "min")


def _reduction(name: str, reducer: Callable[..., Any], doc: str) -> Callable[..., Tensor]:
    def apply(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        if not axes_of(axis, data.ndim):
            return identity(data)  # type: ignore[no-any-return]
        return reduce_over(  # type: ignore[no-any-return]
            data.shape, axis, lambda i, k: reducer(data[i], k), f"{data.name}_red", keepdims
        )

    return named(apply, name, doc)


sum = _reduction("sum", tir.sum, "The sum, which is 0 over no elements.")
prod = _reduction("prod", _product, "The product, which is 1 over no elements.")
max = _reduction("max", largest, "The largest element, or NaN if there is one.")
min = _reduction("min", _smallest, "The smallest element, or NaN if there is one.")
all = _reduction("all", lambda x, k: _all(truth(x), k), "Whether no element is zero.")
any = _reduction("any", lambda x, k: _any(truth(x), k), "Whether some element is not zero.")


def _arg_extreme(
    data: Tensor, axis: Axes, keepdims: bool, beats: Callable[[Any, Any], PrimExpr], last: bool
) -> Tensor:
    both, either, negated = intrinsics.all, intrinsics.any, builders.logical_not

    def is_better(a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return either(beats(a, b), both(intrinsics.isnan(a), negated(intrinsics.isnan(b))))

    def combine(lhs: Index, rhs: Index) -> list[PrimExpr]:
        (i, a), (j, b) = lhs, rhs
        wins_tie = both(negated(is_better(b, a)), i > j if last else i < j)
        stays = both(i >= 0, either(is_better(a, b), wins_tie))
        return [Select(stays, i, j), Select(stays, a, b)]

    def reduction(index: Index, inner: list[IterVar]) -> Any:
        position = ravel(tuple(inner), [k.dom.extent for k in inner])
        return reducer((position, data[index]), inner)

    reducer = tir.comm_reducer(combine, lambda position, value: (-1, 0), "arg_extreme")
    positions, _ = reduce_over(data.shape, axis, reduction, f"{data.name}_red_temp", keepdims)
    return tabulate(positions.shape, positions.__getitem__, f"{data.name}_red")


def argmax(
    data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The position of the largest element. NaN counts as the largest."""
    return _arg_extreme(data, axis, keepdims, builders.greater, select_last_index)


def argmin(
    data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The position of the smallest element. NaN counts as the smallest."""
    return _arg_extreme(data, axis, keepdims, builders.less, select_last_index)


def collapse_sum(data: Tensor, target_shape: Sequence[ScalarLike]) -> Tensor:
    """The sum over the axes along which `target_shape` would be broadcast to the data's."""
    extra = data.ndim - len(target_shape)
    stretched = [
        axis
        for axis, extent in enumerate(target_shape, extra)
        if dim_of(extent) == 1 and dim_of(data.shape[axis]) != 1
    ]
    total = sum(data, [*range(extra), *stretched], keepdims=bool(stretched))
    return total if total.ndim == len(target_shape) else reshape(total, target_shape)


def _scan(
    data: Tensor, axis: int | None, dtype: str, exclusive: bool, combine: Any, neutral: int
) -> Tensor:
    if axis is None:
        data, axis = flattened(data), 0
    along = axis_of(axis, data.ndim)

    def step(out: Buffer, index: Index) -> Stmt:
        previous, is_later = spliced(index, along, index[along] - 1), index[along] > 0
        value = builders.cast(dtype, data[previous if exclusive else index])
        first = builders.cast(dtype, neutral) if exclusive else value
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
