"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add, mul
from typing import Any, TypeAlias

from rx import topi
from rx._lazy import np
from rx.arith import Dim, dim_max, dim_min, product
from rx.core import Call, Expr, StructInfo, TensorStructInfo, TupleStructInfo
from rx.ir import DataType, dtype_of
from rx.op._arguments import Axes, tensor_dtype
from rx.op._cast import astype
from rx.op._definition import Maker, Trait, make_call, operator
from rx.op._numeric import accumulator, average, is_float, widened
from rx.op._rule import Context, Tensor
from rx.op._unary import infer_along

__all__ = ["cumprod", "cumsum", "max", "mean", "median", "min", "prod", "std", "sum", "variance"]

StoredAxes: TypeAlias = tuple[int, ...] | None


def _infer_reduction(
    ctx: Context, x: Tensor, *, axis: StoredAxes, keepdims: bool
) -> TensorStructInfo:
    if x.dims is None:
        return ctx.tensor(() if axis is None and not keepdims else None, x.dtype)
    axes = range(x.ndim) if axis is None else x.axes(axis)
    kept = [(1 if i in axes else dim) for i, dim in enumerate(x.dims) if keepdims or i not in axes]
    return ctx.tensor(kept, x.dtype)


def _reduction(
    name: str,
    run: Callable[..., Any],
    lower: Callable[..., Any] | None = None,
    on_dims: Callable[[Dim, Dim], Dim] | None = None,
) -> Callable[[Maker], Maker]:
    """`lower` defaults to the function of this name in `topi`. `on_dims` combines two sizes."""

    def contents(x: Any, *, result: Any) -> Any:
        shape = result._normal_dims()
        is_total = x.size and math.prod(shape) == 1
        return np.full(shape, reduce(on_dims, x.flat), object) if on_dims and is_total else None

    def in_loops(x: Any, *, axis: StoredAxes, keepdims: bool) -> Any:
        found = (lower or getattr(topi, name))(
            topi.cast_to(x, accumulator(x.dtype)), axis, keepdims
        )
        if name not in ("max", "min") or topi.extremes(found.dtype) == topi.extremes(x.dtype):
            return found
        # No elements give an extreme of the accumulator, which their own dtype lacks.
        (count,) = topi.get_const_tuple([_count(x, axis)])
        is_filled = isinstance(count, int) and count > 0
        return found if is_filled else topi.clip(found, *topi.extremes(x.dtype))

    return operator(
        f"relax.{name}",
        infer=_infer_reduction,
        run=run,
        lower=in_loops,
        traits=Trait.NAMES_AXES | (Trait.NONE if name in ("max", "min") else Trait.ACCUMULATES),
        contents=on_dims and contents,
    )


def _numbers(x: Expr, dtype: str = "int64") -> Expr:
    """Bools as numbers, as in NumPy. In their own dtype, a total would stop at 1."""
    return astype(x, dtype) if tensor_dtype(x).is_bool else x


def _reduced_axes(x: Any, axis: StoredAxes) -> list[int]:
    return list(range(x.ndim)) if axis is None else [a % x.ndim for a in axis]


def _count(x: Any, axis: StoredAxes) -> Any:
    return math.prod(x.shape[a] for a in _reduced_axes(x, axis))


def _sum(x: Any, *, axis: StoredAxes, keepdims: bool) -> Any:
    return widened(x).sum(axis, keepdims=keepdims)


def _mean(x: Any, *, axis: StoredAxes, keepdims: bool) -> Any:
    return average(partial(_sum, axis=axis, keepdims=keepdims), x, _count(x, axis))


def _variance(x: Any, *, axis: StoredAxes, keepdims: bool) -> Any:
    x = widened(x) if is_float(x) else x.astype(np.float64)
    centred = x - _mean(x, axis=axis, keepdims=True)
    return _mean(np.asarray(centred * centred), axis=axis, keepdims=keepdims)


def _extreme(name: str) -> Callable[..., Any]:
    def run(x: Any, *, axis: StoredAxes, keepdims: bool) -> Any:
        initial = topi.extremes(dtype_of(x))[name == "min"]
        return getattr(widened(x), name)(axis, keepdims=keepdims, initial=initial)

    return run


def _lower_mean(x: Any, axis: StoredAxes, keepdims: bool) -> Any:
    if x.dtype in ("int64", "uint64"):
        halves = (topi.broadcast(lambda v, n=n: topi.halves(v)[n], "half", x) for n in (0, 1))
        totals = (topi.sum(half, axis, keepdims) for half in halves)
        count = topi.cast(_count(x, axis), x.dtype)
        return topi.broadcast(topi.mean_of_halves, "T_divide", *totals, count)
    if x.dtype.is_int:  # The total may not fit where the mean does.
        x = topi.cast(x, "uint64" if x.dtype.is_unsigned else "int64")
    return topi.divide(topi.sum(x, axis, keepdims), topi.cast(_count(x, axis), x.dtype))


def _lower_variance(x: Any, axis: StoredAxes, keepdims: bool) -> Any:
    x = x if x.dtype.is_float else topi.cast(x, "float64")
    centred = topi.subtract(x, _lower_mean(x, axis, keepdims=True))
    return _lower_mean(topi.multiply(centred, centred), axis, keepdims)


@_reduction("sum", _sum, on_dims=add)
def sum(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The sum over some axes, or over all."""
    return make_call(sum, _numbers(x), axis=axis, keepdims=keepdims)


@_reduction("prod", lambda x, **attrs: widened(x).prod(**attrs), on_dims=mul)
def prod(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The product over some axes, or over all."""
    return make_call(prod, _numbers(x), axis=axis, keepdims=keepdims)


@_reduction("max", _extreme("max"), on_dims=dim_max)
def max(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The largest value, or NaN if there is one. Of no values, it is the dtype's lowest."""
    return make_call(max, x, axis=axis, keepdims=keepdims)


@_reduction("min", _extreme("min"), on_dims=dim_min)
def min(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The smallest value, or NaN if there is one. Of no values, it is the dtype's highest."""
    return make_call(min, x, axis=axis, keepdims=keepdims)


@_reduction("mean", _mean, _lower_mean)
def mean(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The average. That of integers rounds towards zero."""
    return make_call(mean, _numbers(x, "float32"), axis=axis, keepdims=keepdims)


@_reduction("variance", _variance, _lower_variance)
def variance(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The mean squared distance from the mean."""
    return make_call(variance, _numbers(x, "float32"), axis=axis, keepdims=keepdims)


@_reduction(
    "std",
    lambda x, **attrs: np.sqrt(_variance(x, **attrs)),
    lambda *args: topi.sqrt(_lower_variance(*args)),
)
def std(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The square root of `variance`."""
    return make_call(std, _numbers(x, "float32"), axis=axis, keepdims=keepdims)


def infer_choice(ctx: Context, x: Tensor, axis: StoredAxes, keepdims: bool) -> TensorStructInfo:
    """A reduction that picks one of the elements."""
    values = _infer_reduction(ctx, x, axis=axis, keepdims=keepdims)
    if x.dims is not None:
        for position in _reduced_axes(x, axis):
            problem = f"axis {position} of {x} is empty, so it has no element to choose"
            ctx.require(x.dims[position] >= 1, problem)
    return values


def _infer_median(ctx: Context, x: Tensor, *, axis: StoredAxes, keepdims: bool) -> StructInfo:
    values = infer_choice(ctx, x, axis, keepdims)
    if axis is None or len(axis) != 1:
        return values
    return TupleStructInfo([values, TensorStructInfo(values.dims, "int64", values.vdevice)])


def _median(x: Any, *, axis: StoredAxes, keepdims: bool) -> Any:
    axes = _reduced_axes(x, axis)
    moved = np.moveaxis(widened(x), axes, range(-len(axes), 0))
    count = _count(x, axis)
    rows = moved.reshape(*moved.shape[: x.ndim - len(axes)], count)
    middle = np.argsort(rows, axis=-1, kind="stable")[..., (count - 1) // 2]
    is_nan = rows != rows
    indices = np.where(is_nan.any(-1), is_nan.argmax(-1), middle)
    values = np.take_along_axis(rows, indices[..., None], -1)[..., 0]
    if keepdims:
        values, indices = np.expand_dims(values, axes), np.expand_dims(indices, axes)
    return (values, indices) if axis is not None and len(axis) == 1 else values


@operator("relax.median", infer=_infer_median, run=_median)
def median(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """The middle value, or the lower of two. Over exactly one axis, also its index."""
    return make_call(median, x, axis=axis, keepdims=keepdims)


def _infer_scan(ctx: Context, data: Tensor, *, axis: int | None, dtype: str = "") -> StructInfo:
    if axis is None:
        size = None if data.dims is None else [product(data.dims)]
        return ctx.tensor(size, dtype or data.dtype, ndim=1)
    return infer_along(ctx, data, axis=axis, dtype=dtype)


def _scan(name: str, identity: int) -> Callable[[Maker], Maker]:
    def run(data: Any, *, axis: int | None, exclusive: bool, result: Any) -> Any:
        data = widened(widened(data).astype(result.dtype.numpy, copy=False))
        totals = getattr(np, name)(data, axis)
        if exclusive:
            totals = np.roll(totals, 1, axis)
            np.moveaxis(totals, axis or 0, 0)[:1] = identity
        return totals

    def lower(data: Any, *, axis: int | None, exclusive: bool, result: Any) -> Any:
        scan = getattr(topi, name)
        return scan(topi.cast_to(data, result.dtype), axis, accumulator(result.dtype), exclusive)

    return operator(
        f"relax.{name}", infer=_infer_scan, run=run, lower=lower, traits=Trait.NAMES_AXES
    )


@_scan("cumsum", 0)
def cumsum(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
) -> Call:
    """Running sums along an axis, or of the flattened tensor. `exclusive` starts from 0."""
    data = _numbers(data) if dtype is None else data
    return make_call(cumsum, data, axis=axis, dtype=DataType(dtype), exclusive=exclusive)


@_scan("cumprod", 1)
def cumprod(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
) -> Call:
    """Running products along an axis, or of the flattened tensor. `exclusive` starts from 1."""
    data = _numbers(data) if dtype is None else data
    return make_call(cumprod, data, axis=axis, dtype=DataType(dtype), exclusive=exclusive)
