"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx import op
from rx.arith._poly import product
from rx.core._expr import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._layout import narrow
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import axis_of, cast, dims_of, rank_of


def _axes(x: Expr, dims: Any) -> list[int] | None:
    """The axes to reduce. No axes at all means every one."""
    return None if dims in (None, []) or not rank_of(x) else [dims] if type(dims) is int else dims


def _reduction(names: str, function: Callable[..., Expr]) -> None:
    @converts(names)
    def convert(g: Importer, x: Expr, dims: Any = None, keepdim: bool = False) -> Expr:
        return function(cast(x, g.dtype), _axes(x, dims), keepdim)


_reduction("sum sum.dim_IntList", op.sum)
_reduction("mean mean.dim", op.mean)
_reduction("prod prod.dim_int", op.prod)
_reduction("max amax", op.max)
_reduction("min amin", op.min)


@converts("any any.dim any.dims")
def _any(g: Importer, x: Expr, dims: Any = None, keepdim: bool = False) -> Expr:
    truth = cast(x, "bool")
    if dims != []:  # A sum, unlike a maximum, is defined for an empty axis.
        truth = op.greater(op.sum(cast(truth, "int64"), _axes(x, dims), keepdim), 0)
    return cast(truth, g.dtype)


def _extremum(name: str, value: Callable[..., Expr], position: Callable[..., Expr]) -> None:
    @converts(f"arg{name}")
    def find(g: Importer, x: Expr, dim: int | None, keepdim: bool) -> Expr:
        return position(x, dim if rank_of(x) else None, keepdim)

    @converts(f"{name}.dim")
    def with_position(g: Importer, x: Expr, dim: int, keepdim: bool) -> tuple[Expr, Expr]:
        return value(x, _axes(x, dim), keepdim), find(g, x, dim, keepdim)


_extremum("max", op.max, op.argmax)
_extremum("min", op.min, op.argmin)


@converts("var.correction")
def _variance(g: Importer, x: Expr, dims: Any, correction: float | None, keepdim: bool) -> Expr:
    axes = _axes(x, dims)
    variance = op.variance(x, axes, keepdim)
    if correction == 0:
        return variance
    count: Any = product(dims_of(x)[axis] for axis in axes or range(rank_of(x)))
    correction = 1 if correction is None else correction
    if isinstance(count, int):
        return op.multiply(
            variance, count / (count - correction) if count > correction else math.inf
        )
    total = g.emit(cast(count, "float64"))
    factor = op.divide(total, op.maximum(op.subtract(total, correction), 0))
    return op.multiply(variance, cast(factor, g.dtype))


@converts("var_mean.correction")
def _variance_and_mean(
    g: Importer, x: Expr, dims: Any, correction: float | None, keepdim: bool
) -> tuple[Expr, Expr]:
    return _variance(g, x, dims, correction, keepdim), op.mean(x, _axes(x, dims), keepdim)


def vector_norm(x: Expr, order: float, axes: list[int] | None, keepdim: bool = False) -> Expr:
    if math.isinf(order):
        return (op.max if order > 0 else op.min)(op.abs(x), axes, keepdim)
    if order == 0:
        return op.sum(op.abs(op.sign(x)), axes, keepdim)
    if order == 1:
        return op.sum(op.abs(x), axes, keepdim)
    if order == 2:
        return op.sqrt(op.sum(op.square(x), axes, keepdim))
    return op.power(op.sum(op.power(op.abs(x), order), axes, keepdim), 1 / order)


@converts("linalg_vector_norm")
def _norm(g: Importer, x: Expr, order: float, dims: Any, keepdim: bool) -> Expr:
    return vector_norm(cast(x, g.dtype), order, _axes(x, dims), keepdim)


@converts("cumsum")
def _cumsum(g: Importer, x: Expr, dim: int) -> Expr:
    return op.cumsum(cast(x, g.dtype), dim) if rank_of(x) else cast(x, g.dtype)


@converts("cumprod")
def _cumprod(g: Importer, x: Expr, dim: int) -> Expr:
    return op.cumprod(cast(x, g.dtype), dim) if rank_of(x) else cast(x, g.dtype)


@converts("sort sort.stable")
def _sort(
    g: Importer, x: Expr, dim: int, descending: bool, stable: bool | None = None
) -> tuple[Expr, Expr]:
    if rank_of(x) == 0:
        return x, cast(0, "int64")
    return op.sort(x, dim, descending), op.argsort(x, dim, descending, "int64")


@converts("topk")
def _topk(g: Importer, x: Expr, k: Any, dim: int, largest: bool, is_sorted: bool) -> Any:
    if isinstance(k, int) and k > 0 and rank_of(x):
        return op.topk(x, k, dim, "both", largest, "int64")
    parts = _sort(g, x, dim, largest)
    return [narrow(part, axis_of(x, dim), 0, k) for part in parts] if rank_of(x) else parts
