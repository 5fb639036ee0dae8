"""Slices, with Python's meaning for negative bounds and for those past either end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rx import te, tir, topi
from rx.arith import (
    QUOTIENT,
    Dim,
    Facts,
    atoms,
    ceil_div,
    dim_max,
    dim_min,
    dims_equal,
    negate,
    unknown_dim,
)
from rx.arith import size as written_length
from rx.core import Call, Expr, ShapeExpr, StructInfo
from rx.ir import ArgumentError, Array
from rx.op._arguments import listed
from rx.op._definition import Trait, make_call, operator
from rx.op._join import replaced
from rx.op._reshape import with_dims
from rx.op._rule import Context, Scalar, Tensor

__all__ = ["dynamic_strided_slice", "slice_scatter", "strided_slice"]

Scalars = Expr | Sequence[Any]

FAR_END = 2**63 - 1  # How a slice says "to the end", or negated, "to the start".
_BEYOND_ANY_SIZE = 2**62
_LONGEST_FORMULA = 32


def _position(facts: Facts, bound: Dim, size: Dim) -> Dim:
    """A bound counted from the start of the axis. It may still lie outside."""
    if isinstance(bound, int) and abs(bound) >= _BEYOND_ANY_SIZE:
        return size if bound > 0 else -1
    if facts.proves(bound < 0):
        return bound + size
    if facts.proves((bound >= 0) | (bound + size < 0) | (size <= 0)):
        return bound
    if written_length(size) > _LONGEST_FORMULA:  # Each such slice would double it.
        return unknown_dim() - 1
    # The size is added only to a negative bound.
    return bound + dim_min(size, size * facts.simplify(dim_max(-bound, 0)))


def _clamped_length(facts: Facts, size: Dim, begin: Dim, end: Dim, step: Dim) -> Dim:
    first, last = _position(facts, begin, size), _position(facts, end, size)
    if facts.proves(step >= 0):
        if facts.proves((first >= 0) & (last >= first)):
            return ceil_div(facts.simplify(dim_min(last, size) - dim_min(first, size)), step)
        distance = dim_min(last, size) - dim_max(first, 0)
    elif facts.proves(step <= 0):
        distance, step = dim_min(first, size - 1) - dim_max(last, -1), -step
    else:
        return unknown_dim()
    return ceil_div(facts.simplify(dim_max(facts.simplify(distance), 0)), step)


def _length_in_bounds(ctx: Context, size: Dim, begin: Dim, end: Dim, step: Dim) -> Dim:
    def position(bound: Dim) -> Dim:
        is_plain = isinstance(bound, int) or ctx.proves(bound < 0)
        return _position(ctx.facts, bound, size) if is_plain else bound

    first, last = position(begin), position(end)
    low, high, stride = (
        (last + 1, first + 1, -step) if ctx.proves(step < 0) else (first, last, step)
    )
    for claim in (low >= 0, low <= high, high <= size, stride >= 1):
        ctx.require(
            claim,
            lambda: f"{begin}:{end}:{step} is not within an axis of {size}, as it is assumed to be",
        )
    return ceil_div(high - low, stride)


def _length(ctx: Context, size: Dim, bounds: Sequence[Dim | None], inbound: bool = False) -> Dim:
    begin, end, step = bounds
    if step is not None:
        ctx.require(negate(dims_equal(step, 0)), "the step of a slice cannot be 0")
    if begin is None or end is None or step is None:
        return 0 if size == 0 else unknown_dim()
    if inbound:
        return _length_in_bounds(ctx, size, begin, end, step)
    length = _clamped_length(ctx.facts, size, begin, end, step)
    # The steps of successive slices multiply, until their product is no int64.
    divisors = (atom.args[1] for atom in atoms(length) if atom.kind == QUOTIENT)
    is_spent = any(isinstance(divisor, int) and divisor > _BEYOND_ANY_SIZE for divisor in divisors)
    return unknown_dim() if is_spent and step != 1 and step != -1 else length


def _values(scalars: Sequence[Scalar]) -> list[Dim | None]:
    for scalar in scalars:
        scalar.expect("int")
    return [scalar.value for scalar in scalars]


def _infer_strided_slice(
    ctx: Context,
    x: Tensor,
    axes: list[Scalar],
    begin: list[Scalar],
    end: list[Scalar],
    strides: list[Scalar] | None = None,
    *,
    assume_inbound: bool = False,
) -> StructInfo:
    steps = [1] * len(axes) if strides is None else _values(strides)
    columns = {"begin": _values(begin), "end": _values(end), "strides": steps}
    for name, column in columns.items():
        if len(column) != len(axes):
            raise ArgumentError(f"`{name}` has {len(column)} entries, but `axes` has {len(axes)}")
    if not axes:
        return x.sinfo
    constant_axes = [axis for axis in _values(axes) if isinstance(axis, int)]
    if x.dims is None or len(constant_axes) < len(axes):
        return ctx.tensor(None, x.dtype, x.ndim)
    dims = list(x.dims)
    for axis, *bounds in zip(x.axes(constant_axes), *columns.values(), strict=True):
        dims[axis] = _length(ctx, dims[axis], bounds, assume_inbound)
    return with_dims(ctx, x, dims)


def _selection(
    ndim: int, axes: Iterable[int], begin: Iterable[int], end: Iterable[int], steps: Iterable[int]
) -> tuple[Any, ...]:
    index = [slice(None)] * ndim
    for axis, *bounds in zip(axes, begin, end, steps, strict=True):
        index[axis] = slice(*bounds)
    return (*index, ...)


def _sliced(x: Array, axes: Any, begin: Any, end: Any, strides: Any = None) -> Any:
    return x[_selection(x.ndim, axes, begin, end, strides or [1] * len(axes))]


def _sliced_contents(x: Array, *bounds: Sequence[Dim]) -> Array | None:
    is_constant = all(isinstance(bound, int) for column in bounds for bound in column)
    return _sliced(x, *bounds) if is_constant else None


def _as_column(values: Any) -> Any:
    is_whole = isinstance(values, Expr) and not isinstance(values, ShapeExpr)
    return values if is_whole else listed(values)


@operator(
    "relax.strided_slice",
    infer=_infer_strided_slice,
    run=_sliced,
    contents=_sliced_contents,
    lower=lambda x, axes, begin, end, strides=None, *, assume_inbound=False: topi.strided_slice(
        x, begin, end, strides, axes, assume_inbound=assume_inbound
    ),
    traits=Trait.VIEW | Trait.NAMES_AXES,
)
def strided_slice(
    x: Expr,
    axes: Scalars,
    begin: Scalars,
    end: Scalars,
    strides: Scalars | None = None,
    assume_inbound: bool = False,
) -> Call:
    """`begin:end:stride` on some axes. With `assume_inbound`, a bound outside is an error."""
    given = [axes, begin, end] if strides is None else [axes, begin, end, strides]
    columns = map(_as_column, given)
    return make_call(strided_slice, x, *columns, assume_inbound=assume_inbound)


def _infer_dynamic_strided_slice(
    ctx: Context, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor
) -> StructInfo:
    columns = []
    for bounds in (begin, end, strides):
        bounds.expect("int")
        (length,) = bounds.ranked(1)
        if x.dims is not None:
            ctx.same(length, x.ndim, f"the length of {bounds} and the rank of {x}")
        contents = ctx.contents(bounds)
        columns.append([None] * x.ndim if contents is None else contents)
    if x.dims is None:
        return ctx.tensor(None, x.dtype)
    rows = zip(x.dims, *columns, strict=True)
    return ctx.tensor([_length(ctx, size, bounds) for size, *bounds in rows], x.dtype)


def _run_dynamic_strided_slice(x: Array, *bounds: Array) -> Any:
    return _sliced(x, range(x.ndim), *(column.tolist() for column in bounds))


@operator(
    "relax.dynamic_strided_slice",
    infer=_infer_dynamic_strided_slice,
    run=_run_dynamic_strided_slice,
    contents=lambda x, *bounds: _sliced_contents(x, range(x.ndim), *map(list, bounds)),
    traits=Trait.VIEW,
)
def dynamic_strided_slice(x: Expr, begin: Expr, end: Expr, strides: Expr) -> Call:
    """A slice whose bounds are vectors, with an entry for every axis."""
    return make_call(dynamic_strided_slice, x, begin, end, strides)


def _infer_slice_scatter(
    ctx: Context,
    input_tensor: Tensor,
    src: Tensor,
    start: Scalar,
    end: Scalar,
    step: Scalar,
    *,
    axis: int = 0,
) -> StructInfo:
    ctx.same_dtype(input_tensor, src)
    bounds = _values([start, end, step])
    if input_tensor.dims is None:
        return input_tensor.sinfo
    axis = input_tensor.axis(axis)
    region = replaced(input_tensor.dims, axis, _length(ctx, input_tensor.dims[axis], bounds))
    ctx.same_dims(region, f"the slice of {input_tensor}", src)
    return input_tensor.sinfo


def _run_slice_scatter(
    input_tensor: Array, src: Array, start: int, end: int, step: int, *, axis: int = 0
) -> Array:
    output = input_tensor.copy()
    output[_selection(output.ndim, [axis], [start], [end], [step])] = src
    return output


def _lower_slice_scatter(
    input_tensor: te.Tensor, src: te.Tensor, start: Any, end: Any, step: Any, *, axis: int = 0
) -> Any:
    if not (isinstance(step, tir.IntImm) and start.dtype == end.dtype == "int64"):
        return None  # The rule may not know the slice's length, so only the run can check it.
    axis %= input_tensor.ndim
    first, length = topi.slice_bounds(input_tensor.shape[axis], start, end, step)

    def element(*index: Any) -> Any:
        offset = index[axis] - first
        position = offset // step
        is_written = tir.all(offset % step == 0, position >= 0, position < length)
        written = src[(*index[:axis], position, *index[axis + 1 :])]
        return tir.if_then_else(is_written, written, input_tensor[index])

    return te.compute(input_tensor.shape, element, "slice_scatter")


@operator(
    "relax.slice_scatter",
    infer=_infer_slice_scatter,
    run=_run_slice_scatter,
    lower=_lower_slice_scatter,
)
def slice_scatter(
    input_tensor: Expr, src: Expr, start: Any, end: Any, step: Any, axis: int = 0
) -> Call:
    """A copy with `src` in place of `start:end:step` on one axis."""
    return make_call(slice_scatter, input_tensor, src, start, end, step, axis=axis)
