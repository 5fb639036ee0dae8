"""Searching, sorting and sampling. NaN ranks above every number, and ties keep their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx import te, tir, topi
from rx._lazy import np
from rx.arith import Dim, product, unknown_dim
from rx.arith.nodes import IntImm
from rx.core import Call, Expr, PrimValue, StructInfo, TensorStructInfo, TupleStructInfo
from rx.ir import ArgumentError, Array, DataType, choice, exact_number
from rx.op._arguments import integer
from rx.op._definition import Maker, Trait, make_call, operator
from rx.op._indexing import checked_positions
from rx.op._join import replaced
from rx.op._numeric import in_working
from rx.op._reshape import constant_dim, known_dims
from rx.op._rule import Context, Scalar, Tensor
from rx.op._statistics import infer_choice
from rx.op._unary import infer_along

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "bucketize",
    "multinomial_from_uniform",
    "nonzero",
    "sort",
    "topk",
    "unique",
]


def _infer_arg_reduction(
    ctx: Context, x: Tensor, *, axis: int | None = None, keepdims: bool = False
) -> StructInfo:
    chosen = infer_choice(ctx, x, None if axis is None else (axis,), keepdims)
    return TensorStructInfo(chosen.dims, "int64", chosen.vdevice)


def _arg_reduction(name: str) -> Callable[[Maker], Maker]:
    return operator(
        f"relax.{name}",
        infer=_infer_arg_reduction,
        run=lambda x, *, axis, keepdims: getattr(in_working(x), name)(axis, keepdims=keepdims),
        lower=lambda x, *, axis, keepdims: getattr(topi, name)(x, axis, keepdims),
        traits=Trait.NAMES_AXES,
    )


@_arg_reduction("argmax")
def argmax(x: Expr, axis: int | None = None, keepdims: bool = False) -> Call:
    """The index of the first largest element or first NaN, along an axis or among all."""
    return make_call(argmax, x, axis=axis, keepdims=keepdims)


@_arg_reduction("argmin")
def argmin(x: Expr, axis: int | None = None, keepdims: bool = False) -> Call:
    """The index of the first smallest element or first NaN, along an axis or among all."""
    return make_call(argmin, x, axis=axis, keepdims=keepdims)


def _infer_bucketize(
    ctx: Context, input_tensor: Tensor, boundaries: Tensor, *, out_int32: bool = False
) -> StructInfo:
    boundaries.ranked(1)
    return input_tensor.with_dtype("int32" if out_int32 else "int64")


def _run_bucketize(input_tensor: Array, boundaries: Array, *, right: bool = False) -> Any:
    ordered = np.sort(in_working(boundaries))
    return ordered.searchsorted(in_working(input_tensor), "right" if right else "left")


def _lower_bucketize(input_tensor: te.Tensor, boundaries: te.Tensor, *, right: bool = False) -> Any:
    k = te.reduce_axis((0, boundaries.shape[0]), "k")

    def element(*index: Any) -> Any:
        value, boundary = input_tensor[index], boundaries[k]
        is_before = value < boundary if right else value <= boundary
        if boundary.dtype.is_float:  # Every number is before NaN, and NaN ties with it.
            is_last = tir.isnan(boundary)
            is_before |= is_last & (value == value) if right else is_last
        return te.sum(tir.Not(is_before).astype("int64"), k)

    return te.compute(input_tensor.shape, element, "bucketize")


@operator("relax.bucketize", infer=_infer_bucketize, run=_run_bucketize, lower=_lower_bucketize)
def bucketize(
    input_tensor: Expr, boundaries: Expr, out_int32: bool = False, right: bool = False
) -> Call:
    """How many boundaries, in any order, are below each element, or with `right`, not above it."""
    return make_call(bucketize, input_tensor, boundaries, out_int32=out_int32, right=right)


def _order(x: Array, axis: int, descending: bool) -> Any:
    keys = in_working(x)
    if not descending:
        return keys.argsort(axis, "stable")
    # Negating would overflow integers; reversing twice keeps ties in order.
    return x.shape[axis] - 1 - np.flip(np.flip(keys, axis).argsort(axis, "stable"), axis)


def _run_sort(x: Array, *, axis: int, descending: bool) -> Array:
    ascending = np.sort(in_working(x), axis)
    return np.flip(ascending, axis) if descending else ascending


@operator("relax.sort", infer=infer_along, run=_run_sort, traits=Trait.NAMES_AXES)
def sort(x: Expr, axis: int = -1, descending: bool = False) -> Call:
    """Sort along an axis."""
    return make_call(sort, x, axis=axis, descending=descending)


def _require_positions(size: int, dtype: str) -> None:
    """A dtype must hold each position on an axis. No rule asks, so that stored files all open."""
    for position in range(size)[-2:]:  # A narrow float may hold the last, if that is even.
        exact_number(position, DataType(dtype), "the indices")


def _run_argsort(data: Array, *, axis: int, descending: bool, result: Any) -> Any:
    _require_positions(data.shape[axis], result.dtype)
    return _order(data, axis, descending)


def _infer_argsort(ctx: Context, data: Tensor, *, axis: int, dtype: str = "") -> StructInfo:
    if data.dims is not None:
        data.axis(axis)
    return data.with_dtype(dtype or data.dtype)


@operator("relax.argsort", infer=_infer_argsort, run=_run_argsort, traits=Trait.NAMES_AXES)
def argsort(data: Expr, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Call:
    """The indices that sort along an axis."""
    return make_call(argsort, data, axis=axis, descending=descending, dtype=DataType(dtype))


def _infer_topk(
    ctx: Context, data: Tensor, *, k: int, axis: int, ret_type: str, dtype: str
) -> StructInfo:
    dims: Sequence[Dim] | None = data.dims
    if dims is not None:
        axis = data.axis(axis)
        if k > 0:
            ctx.require(
                dims[axis] >= k, f"axis {axis} of {data} has {dims[axis]} elements, not {k}"
            )
            dims = replaced(dims, axis, k)
    both = [ctx.tensor(dims, data.dtype), ctx.tensor(dims, dtype or data.dtype)]
    return TupleStructInfo(both) if ret_type == "both" else both[ret_type == "indices"]


def _run_topk(data: Array, *, k: int, axis: int, ret_type: str, largest: bool, dtype: str) -> Any:
    if ret_type != "values":
        _require_positions(data.shape[axis], dtype or data.dtype.name)
    order = _order(data, axis, largest)
    indices = order.take(np.arange(k), axis) if k > 0 else order
    both = np.take_along_axis(data, indices, axis), indices
    return both if ret_type == "both" else both[ret_type == "indices"]


@operator("relax.topk", infer=_infer_topk, run=_run_topk)
def topk(
    data: Expr,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Call:
    """The `k` largest elements in order, their "indices", or "both". Below 1, `k` means all.

    An axis of constant size may be shorter than `k`. One of symbolic size may not.
    """
    k, axis = integer(k, "k"), integer(axis, "axis")
    size = constant_dim(known_dims(data), axis)
    return make_call(
        topk,
        data,
        k=k if size is None else min(k, size),
        axis=axis,
        ret_type=choice(ret_type, "ret_type", ("both", "values", "indices")),
        largest=largest,
        dtype=DataType(dtype),
    )


def _constant(scalar: Scalar) -> int:
    if not isinstance(scalar.value, int):
        raise ArgumentError(f"{scalar} must be a constant")
    return scalar.value


def _infer_unique(
    ctx: Context,
    x: Tensor,
    sorted: Scalar,
    return_index: Scalar,
    return_inverse: Scalar,
    return_counts: Scalar,
    axis: Scalar | None = None,
) -> StructInfo:
    size: Dim = unknown_dim()
    if x.dims is not None:
        along = 0 if axis is None else x.axis(_constant(axis))
        dims = [product(x.dims)] if axis is None else x.dims
        size = dims[along]
    found = size if size in (0, 1) else unknown_dim()
    if x.dims is None:
        values = ctx.tensor(None, x.dtype, 1 if axis is None else -1)
    else:
        values = ctx.tensor(replaced(dims, along, found), x.dtype)
    extras = [(return_index, found), (return_inverse, size), (return_counts, found)]
    wanted = [ctx.tensor([length], "int64") for flag, length in extras if _constant(flag)]
    return TupleStructInfo([values, *wanted]) if wanted else values


def _run_unique(
    x: Array, is_sorted: int, index: int, inverse: int, counts: int, axis: int | None = None
) -> Any:
    values, firsts, groups, sizes = np.unique(in_working(x), True, True, True, axis)
    groups = groups.reshape(-1)
    if not is_sorted:
        order = firsts.argsort()
        values, firsts, sizes = values.take(order, axis or 0), firsts[order], sizes[order]
        groups = order.argsort()[groups]
    wanted = [
        extra for flag, extra in [(index, firsts), (inverse, groups), (counts, sizes)] if flag
    ]
    return (values, *wanted) if wanted else values


@operator("relax.unique", infer=_infer_unique, run=_run_unique)
def unique(
    x: Expr,
    sorted: bool | Expr = True,
    return_index: bool | Expr = False,
    return_inverse: bool | Expr = False,
    return_counts: bool | Expr = False,
    axis: int | Expr | None = None,
) -> Call:
    """The distinct elements, or slices along an axis: sorted, or in order of first appearance."""
    options: list[Any] = [sorted, return_index, return_inverse, return_counts]
    options += [] if axis is None else [axis]
    # A flag is stored as an integer, however it is spelt.
    literals = (o.value if isinstance(o, PrimValue) else o for o in options)
    return make_call(unique, x, *(int(o) if isinstance(o, (int, IntImm)) else o for o in literals))


def _infer_nonzero(ctx: Context, x: Tensor) -> StructInfo:
    rank = unknown_dim() if x.dims is None else max(x.ndim, 1)
    return ctx.tensor([rank, 0 if 0 in (x.dims or ()) else unknown_dim()], "int64")


@operator("relax.nonzero", infer=_infer_nonzero, run=lambda x: np.stack(np.atleast_1d(x).nonzero()))
def nonzero(x: Expr) -> Call:
    """The coordinates of the elements that are not zero: a row for each axis."""
    return make_call(nonzero, x)


def _infer_multinomial(
    ctx: Context, prob: Tensor, uniform_sample: Tensor, sample_indices: Tensor, *, dtype: str
) -> StructInfo:
    prob.expect("float")
    uniform_sample.expect("float")
    sample_indices.expect("int")
    ctx.require(prob.ranked(2)[1] >= 1, f"{prob} has no outcome to draw")
    draws = []
    for column in (uniform_sample, sample_indices):
        rows, width = column.ranked(2)
        ctx.same(width, 1, f"the width of {column} and that of a column")
        draws.append(rows)
    rows = ctx.same(draws[0], draws[1], f"the rows of {uniform_sample} and {sample_indices}")
    return ctx.tensor([rows, 1], dtype)


def run_multinomial(
    prob: Array, uniform_sample: Array, sample_indices: Array, *, dtype: str = "int64"
) -> Any:
    _require_positions(prob.shape[1], dtype)
    rows = prob[checked_positions(sample_indices[:, 0], len(prob))]
    # The last total is left out, since rounding can leave it below a sample.
    totals = in_working(rows).cumsum(1)[:, :-1]
    return (totals <= in_working(uniform_sample)).sum(1, keepdims=True)


@operator("relax.multinomial_from_uniform", infer=_infer_multinomial, run=run_multinomial)
def multinomial_from_uniform(
    prob: Expr, uniform_sample: Expr, sample_indices: Expr, dtype: str = "int64"
) -> Call:
    """Turn samples from [0, 1) into draws from the rows of `prob` that `sample_indices` name."""
    return make_call(
        multinomial_from_uniform, prob, uniform_sample, sample_indices, dtype=DataType(dtype)
    )
