"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx import op
from rx.arith import product
from rx.frontend._tensors import Tensor, axis_of, cast, dims_of, dtype_of, narrow, rank_of, reshape
from rx.frontend.torch._importer import Importer, computes
from rx.frontend.torch._registry import converts
from rx.ir import UnsupportedError
from rx.op import FAR_END


def _axes(x: Tensor, dims: Any) -> list[int] | None:
    """The axes to reduce. No axes at all means every one."""
    return None if dims in (None, []) or not rank_of(x) else [dims] if type(dims) is int else dims


def _reduction(names: str, function: Callable[..., Tensor]) -> None:
    @converts(names)
    def convert(g: Importer, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
        return function(cast(x, g.dtype), _axes(x, dims), keepdim)


_reduction("sum sum.dim_IntList", op.sum)
_reduction("mean mean.dim", op.mean)
_reduction("prod prod.dim_int", op.prod)
_reduction("max amax", op.max)
_reduction("min amin", op.min)


@converts("any any.dim any.dims")
def _any(g: Importer, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    truth = cast(x, "bool")
    if dims != []:  # A sum, unlike a maximum, is defined for an empty axis.
        truth = op.sum(cast(truth, "int64"), _axes(x, dims), keepdim) > 0
    return cast(truth, g.dtype)


def _extremum(name: str, value: Callable[..., Tensor], position: Callable[..., Tensor]) -> None:
    @converts(f"arg{name}")
    def find(g: Importer, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        return position(x, dim if rank_of(x) else None, keepdim)

    @converts(f"{name}.dim")
    def with_position(g: Importer, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
        return value(x, _axes(x, dim), keepdim), find(g, x, dim, keepdim)


_extremum("max", op.max, op.argmax)
_extremum("min", op.min, op.argmin)


@computes("var.correction")
def corrected_variance(
    g: Importer, x: Tensor, dims: Any, correction: float | None, keepdim: bool
) -> Tensor:
    axes = _axes(x, dims)
    variance = op.variance(x, axes, keepdim)
    if correction == 0:
        return variance
    count = product(dims_of(x)[axis] for axis in axes or range(rank_of(x)))
    correction = 1 if correction is None else correction
    if isinstance(count, int):
        return variance * (count / (count - correction) if count > correction else math.inf)
    total = cast(count, "float64")
    factor = total / op.maximum(total - correction, 0)
    return variance * cast(factor, g.working)


@computes("var_mean.correction")
def _variance_and_mean(
    g: Importer, x: Tensor, dims: Any, correction: float | None, keepdim: bool
) -> tuple[Tensor, Tensor]:
    return corrected_variance(g, x, dims, correction, keepdim), op.mean(x, _axes(x, dims), keepdim)


def vector_norm(x: Tensor, order: float, axes: list[int] | None, keepdim: bool = False) -> Tensor:
    if math.isinf(order):
        return (op.max if order > 0 else op.min)(op.abs(x), axes, keepdim)
    if order == 0:
        return op.sum(cast(op.not_equal(x, 0), dtype_of(x)), axes, keepdim)
    if order == 1:
        return op.sum(op.abs(x), axes, keepdim)
    if order == 2:
        return op.sqrt(op.sum(op.square(x), axes, keepdim))
    return op.power(op.sum(op.power(op.abs(x), order), axes, keepdim), 1 / order)


@computes("linalg_vector_norm")
def _norm(g: Importer, x: Tensor, order: float, dims: Any, keepdim: bool) -> Tensor:
    return vector_norm(cast(x, g.working), order, _axes(x, dims), keepdim)


def _scan(name: str, function: Callable[..., Tensor]) -> None:
    @converts(name)
    def convert(g: Importer, x: Tensor, dim: int) -> Tensor:
        return function(cast(x, g.dtype), dim) if rank_of(x) else cast(x, g.dtype)


_scan("cumsum", op.cumsum)
_scan("cumprod", op.cumprod)


@converts("diff")
def _diff(g: Importer, x: Tensor, order: int, dim: int, before: Any, after: Any) -> Tensor:
    parts = [cast(part, g.dtype) for part in (before, x, after) if part is not None]
    axis = axis_of(x, dim)
    x = op.concat(parts, dim) if order and parts[1:] else x
    subtract = op.not_equal if g.dtype.is_bool else op.subtract
    for _ in range(order):
        later, earlier = (op.strided_slice(x, [axis], [a], [b]) for a, b in ((1, FAR_END), (0, -1)))
        x = subtract(later, earlier)
    return x


@computes("histc")
def _histogram(g: Importer, x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if low == high:
        raise UnsupportedError("without a range")
    x = op.flatten(x)
    is_inside = op.logical_and(x >= low, x <= high)
    spread = (x - low) * bins / (high - low)
    places = cast(op.where(is_inside, op.minimum(spread, bins - 1), 0), "int64")
    return op.scatter_elements(
        op.zeros([bins], "int64"), places, cast(is_inside, "int64"), 0, "add"
    )


@converts("sort sort.stable")
def _sort(
    g: Importer, x: Tensor, dim: int, descending: bool, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    if rank_of(x) == 0:
        return x, cast(0, "int64")
    return op.sort(x, dim, descending), op.argsort(x, dim, descending, "int64")


@converts("kthvalue")
def _kth_value(g: Importer, x: Tensor, k: Any, dim: int, keepdim: bool) -> list[Tensor]:
    parts = _sort(g, reshape(x, dims_of(x) or [1]), dim, False)
    return [reshape(narrow(part, axis_of(x, dim), k - 1, 1), g.dims) for part in parts]


@converts("median median.dim")
def _median(g: Importer, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(g, op.flatten(x), 0)[0]
    length = (dims_of(x) or [1])[dim]
    value, place = _kth_value(g, x, (length + 1) // 2, dim, keepdim)
    if not g.dtype.is_float:
        return value, place
    # NaN sorts last, and is the median of whatever holds it.
    last, last_place = _kth_value(g, x, length, dim, keepdim)
    is_nan = op.isnan(last)
    return op.where(is_nan, last, value), op.where(is_nan, last_place, place)


@converts("topk")
def _topk(g: Importer, x: Tensor, k: Any, dim: int, largest: bool, is_sorted: bool) -> Any:
    if isinstance(k, int) and k > 0 and rank_of(x):
        return op.topk(x, k, dim, "both", largest, "int64")
    parts = _sort(g, x, dim, largest)
    return [narrow(part, axis_of(x, dim), 0, k) for part in parts] if rank_of(x) else parts
