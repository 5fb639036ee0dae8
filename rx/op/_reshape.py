"""Operators that give one tensor another shape or order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rx import te, tir, topi
from rx._lazy import np
from rx.arith import (
    Dim,
    dims_equal,
    is_unknown,
    negate,
    normal_form,
    product,
    substitute,
    unknown_dim,
)
from rx.arith.builders import const
from rx.arith.nodes import ExprOp, IntImm
from rx.core import (
    Call,
    Expr,
    PrimValue,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    convert_to_expr,
    known_struct_info,
)
from rx.ir import ArgumentError, Array, BoundsError, KindError, ShapeError
from rx.op._arguments import Axes, Ints, ShapeLike, as_shape, integers, tensor_dtype
from rx.op._definition import Trait, make_call, operator
from rx.op._numeric import widened
from rx.op._rule import Context, Shape, Tensor, show
from rx.op._unary import infer_along

__all__ = [
    "broadcast_to",
    "collapse_sum_like",
    "collapse_sum_to",
    "expand_dims",
    "flatten",
    "flip",
    "layout_transform",
    "permute_dims",
    "reshape",
    "squeeze",
]


def known_dims(x: Any) -> tuple[Dim, ...] | None:
    """A tensor's dimensions while a call is being built. None if even its rank is unknown."""
    x = convert_to_expr(x)
    sinfo = known_struct_info(x)
    return Tensor("x", x, sinfo).dims if isinstance(sinfo, TensorStructInfo) else None


def with_dims(ctx: Context, x: Tensor, dims: Sequence[Dim]) -> StructInfo:
    """A result of the dtype of `x`, which keeps its shape variable if the shape is the same."""
    return x.sinfo if tuple(dims) == x.dims else ctx.tensor(dims, x.dtype)


def _in_result_shape(x: Array, *_: Any, result: Any) -> Array:
    return x.reshape(result._normal_dims())


reshaping = partial(
    operator,
    run=_in_result_shape,
    contents=_in_result_shape,
    lower=lambda x, *_, result: topi.reshape(x, result.dims),
    traits=Trait.VIEW | Trait.RESHAPES,
)


def _remaining_extent(source: Sequence[Dim] | None, target: Sequence[Dim]) -> Dim:
    """What -1 stands for. Dimensions on both sides cancel first, so that they may be 0."""
    if source is None:
        return unknown_dim()
    left, divisors = list(source), []
    for dim in target:
        if dim in left:
            left.remove(dim)
        elif dim != -1:
            divisors.append(dim)
    if 0 in divisors:
        raise ShapeError(f"the -1 in {show(target)} could be any size, as another is 0")
    return product(left) // product(divisors)


def _without_wildcard(source: Sequence[Dim] | None, target: Sequence[Dim]) -> list[Dim]:
    if [dim for dim in target if isinstance(dim, int) and dim < 0] not in ([], [-1]):
        raise ShapeError(f"{show(target)} can have no negative extent but a single -1")
    return [_remaining_extent(source, target) if dim == -1 else dim for dim in target]


def _infer_reshape(ctx: Context, x: Tensor, shape: Shape) -> StructInfo:
    if shape.dims is None:
        return ctx.tensor(shape, x.dtype)
    dims = _without_wildcard(x.dims, shape.dims)
    if x.dims is not None:
        before, after = product(x.dims), product(dims)
        ctx.require(
            dims_equal(before, after),
            lambda: (
                f"{x} of shape {show(x.dims)} has {before} elements, "
                f"which do not fill {show(shape.dims)}"
            ),
        )
    is_open = any(map(is_unknown, shape.dims)) and -1 not in shape.dims
    return ctx.tensor(shape if is_open else dims, x.dtype)


def _with_zeros_copied(source: Sequence[Dim] | None, target: list[Dim]) -> list[Dim]:
    if source is None or 0 not in target or (0 in source and -1 not in target):
        return target
    if 0 in target[len(source) :]:
        raise BoundsError(f"a 0 in {show(target)} has no dimension of {show(source)} to copy")
    return [source[axis] if dim == 0 else dim for axis, dim in enumerate(target)]


@reshaping("relax.reshape", infer=_infer_reshape)
def reshape(x: Expr, shape: ShapeLike) -> Call:
    """The same elements in another shape, in which -1 is whatever size remains.

    A 0 that is written out copies the dimension of `x`, unless `x` is empty.
    """
    shape = as_shape(shape)
    if isinstance(shape, ShapeExpr):
        written = list(map(normal_form, shape.values))
        if 0 in written or -1 in written:
            source = known_dims(x)
            target = _with_zeros_copied(source, written)
            if any(map(is_unknown, target)):
                remedy = "name the dimension with `R.match_cast`"
                raise ShapeError(f"a 0 in {show(written)} copies an unknown dimension", remedy)
            found = _without_wildcard(source, target)
            shape = ShapeExpr(
                given if dim == old or is_unknown(dim) else dim
                for given, old, dim in zip(shape.values, written, found, strict=True)
            )
    return make_call(reshape, x, shape)


def _infer_flatten(ctx: Context, x: Tensor) -> StructInfo:
    return with_dims(ctx, x, [unknown_dim() if x.dims is None else product(x.dims)])


@reshaping("relax.flatten", infer=_infer_flatten)
def flatten(x: Expr) -> Call:
    """All the elements along one axis."""
    return make_call(flatten, x)


def _infer_expand_dims(ctx: Context, x: Tensor, *, axis: Sequence[int]) -> StructInfo:
    if x.dims is None:
        return ctx.tensor(None, x.dtype) if axis else x.sinfo
    dims = list(x.dims)
    for position in sorted(x.axes(axis, extra=len(axis))):
        dims.insert(position, 1)
    return with_dims(ctx, x, dims)


@reshaping(
    "relax.expand_dims",
    infer=_infer_expand_dims,
    lower=lambda x, *, axis: topi.expand_dims(x, axis),
    traits=Trait.VIEW | Trait.RESHAPES | Trait.NAMES_AXES,
)
def expand_dims(x: Expr, axis: Ints) -> Call:
    """Insert axes of size 1, at these positions in the result."""
    return make_call(expand_dims, x, axis=integers(axis, "axis"))


def _infer_squeeze(ctx: Context, x: Tensor, *, axis: Sequence[int] | None = None) -> StructInfo:
    if x.dims is None:
        return x.sinfo if axis == () else ctx.tensor(None, x.dtype)
    if axis is None:
        kept = [dim for dim in x.dims if not ctx.proves(dims_equal(dim, 1))]
        is_decided = all(ctx.proves(negate(dims_equal(dim, 1))) for dim in kept)
        return with_dims(ctx, x, kept) if is_decided else ctx.tensor(None, x.dtype)
    dropped = x.axes(axis)
    for position in dropped:
        ctx.same(x.dims[position], 1, f"axis {position} of {x} and the size of a squeezed axis")
    return with_dims(ctx, x, [dim for i, dim in enumerate(x.dims) if i not in dropped])


def _lower_squeeze(x: te.Tensor, *, axis: Sequence[int] | None, result: Any) -> te.Tensor:
    squeezed = topi.squeeze(x, axis)
    # The rule may have proved a symbolic size to be 1.
    return squeezed if squeezed.ndim == result.ndim else topi.reshape(x, result.dims)


def constant_dim(dims: Sequence[Dim] | None, axis: int) -> int | None:
    dim = dims[axis] if dims and -len(dims) <= axis < len(dims) else None
    return dim if isinstance(dim, int) else None


@reshaping(
    "relax.squeeze",
    infer=_infer_squeeze,
    lower=_lower_squeeze,
    traits=Trait.VIEW | Trait.RESHAPES | Trait.NAMES_AXES,
)
def squeeze(x: Expr, axis: Axes = None) -> Call:
    """Drop some axes of size 1, or all. An axis of another constant size stays, as in PyTorch."""
    if axis is not None:
        # Decided here, so that the rank cannot depend on the sizes that the program runs at.
        axis, dims = integers(axis, "axis"), known_dims(x)
        if dims and len({position % len(dims) for position in axis}) == len(axis):
            axis = [position for position in axis if constant_dim(dims, position) in (1, None)]
    return make_call(squeeze, x, axis=axis)


def _infer_permute_dims(
    ctx: Context, x: Tensor, *, axes: Sequence[int] | None = None
) -> StructInfo:
    if axes is None:
        return ctx.tensor(None, x.dtype) if x.dims is None else with_dims(ctx, x, x.dims[::-1])
    dims = x.ranked(len(axes))
    if sorted(axis + len(dims) * (axis < 0) for axis in axes) != list(range(len(dims))):
        raise ArgumentError(f"the axes {list(axes)} must name each axis of {x} once")
    return with_dims(ctx, x, [dims[axis] for axis in axes])


def _permuted(x: Array, *, axes: Sequence[int] | None = None) -> Array:
    return x.transpose(axes)


@operator(
    "relax.permute_dims",
    infer=_infer_permute_dims,
    run=_permuted,
    contents=_permuted,
    lower=lambda x, *, axes=None: topi.transpose(x, axes),
    traits=Trait.VIEW,
)
def permute_dims(x: Expr, axes: Axes = None) -> Call:
    """Reorder the axes, or reverse them if no order is given."""
    return make_call(permute_dims, x, axes=axes)


def _flipped(data: Array, *, axis: int) -> Array:
    return np.flip(data, axis)


@operator(
    "relax.flip",
    infer=infer_along,
    run=_flipped,
    contents=_flipped,
    lower=lambda data, *, axis: topi.flip(data, axis),
    traits=Trait.VIEW | Trait.NAMES_AXES,
)
def flip(data: Expr, axis: int) -> Call:
    """Reverse the elements along an axis."""
    return make_call(flip, data, axis=axis)


def require_broadcasts_to(ctx: Context, x: Shape, target: Sequence[Dim] | None) -> None:
    if x.dims is None or target is None:
        return

    def message() -> str:
        return f"{x} of shape {show(x.dims)} does not broadcast to {show(target)}"

    ctx.require(x.ndim <= len(target), message)
    for dim, wanted in zip(reversed(x.dims), reversed(target), strict=False):
        ctx.require(dims_equal(dim, wanted) | dims_equal(dim, 1), message)


def require_extents(ctx: Context, shape: Shape) -> None:
    for dim in shape.dims or ():
        ctx.require(dim >= 0, lambda: f"{shape} has a negative extent: {show(shape.dims)}")


def _infer_broadcast_to(ctx: Context, x: Tensor, shape: Shape) -> StructInfo:
    require_extents(ctx, shape)
    require_broadcasts_to(ctx, x, shape.dims)
    return ctx.tensor(shape, x.dtype)


def _broadcast(x: Array, shape: Sequence[int]) -> Array:
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


@operator(
    "relax.broadcast_to",
    infer=_infer_broadcast_to,
    run=_broadcast,
    contents=_broadcast,
    lower=lambda x, shape: topi.broadcast_to(x, shape),
    traits=Trait.VIEW,
)
def broadcast_to(x: Expr, shape: ShapeLike) -> Call:
    """Repeat the elements along new leading axes, and along those of size 1."""
    return make_call(broadcast_to, x, as_shape(shape))


def _require_collapses(ctx: Context, data: Tensor, target: Shape) -> None:
    require_broadcasts_to(ctx, target, data.dims)
    # A kernel has to know which axes it sums over.
    for dim, wanted in zip((data.dims or ())[::-1], (target.dims or ())[::-1], strict=False):
        is_comparable = not (is_unknown(dim) or is_unknown(wanted))
        if is_comparable and dim != wanted and wanted != 1 and not isinstance(dim - wanted, int):
            raise ShapeError(
                f"cannot tell whether the {dim} of {data} is kept or summed to give {wanted}",
                "write the same dimension, or 1",
            )


def _collapsed(data: Array, _: Any, *, result: Any) -> Array:
    shape = result._normal_dims()
    padded = (1,) * (data.ndim - len(shape)) + shape
    axes = tuple(axis for axis, dim in enumerate(padded) if dim == 1)
    return np.reshape(widened(data).sum(axes), shape)


_collapsing = partial(
    operator,
    run=_collapsed,
    lower=lambda data, _, *, result: topi.collapse_sum(data, result.dims),
)


def _infer_collapse_sum_like(ctx: Context, data: Tensor, collapse_target: Tensor) -> StructInfo:
    _require_collapses(ctx, data, collapse_target)
    return collapse_target.with_dtype(data.dtype)


@_collapsing("relax.collapse_sum_like", infer=_infer_collapse_sum_like)
def collapse_sum_like(data: Expr, collapse_target: Expr) -> Call:
    """`collapse_sum_to` the shape of another tensor."""
    return make_call(collapse_sum_like, data, collapse_target)


def _infer_collapse_sum_to(ctx: Context, data: Tensor, shape: Shape) -> StructInfo:
    _require_collapses(ctx, data, shape)
    return ctx.tensor(shape, data.dtype)


@_collapsing("relax.collapse_sum_to", infer=_infer_collapse_sum_to)
def collapse_sum_to(data: Expr, shape: ShapeLike) -> Call:
    """Sum over the axes along which `shape` would be broadcast to that of `data`."""
    return make_call(collapse_sum_to, data, as_shape(shape))


def _infer_layout_transform(
    ctx: Context, x: Tensor, *, index_map: Any, pad_value: PrimValue | None = None
) -> StructInfo:
    if pad_value is not None and x.dtype not in ("", pad_value.value.dtype):
        raise KindError(f"`pad_value` is {pad_value.value.dtype}, but {x} is {x.dtype}")
    return ctx.tensor(index_map._map_dims(x.ranked(len(index_map.initial_indices))), x.dtype)


def _run_layout_transform(x: Array, *, index_map: Any, pad_value: Any = None) -> Any:
    padding = 0 if pad_value is None else getattr(pad_value.value, "value", None)
    if padding is None:
        raise ArgumentError(f"`pad_value` must be a number, not `{pad_value.value}`")
    return index_map.map_tensor(x, padding)


def _lower_layout_transform(x: te.Tensor, *, index_map: Any, pad_value: Any = None) -> Any:
    inverse, is_padding = index_map.non_surjective_inverse(x.shape)
    padding = const(0, x.dtype) if pad_value is None else pad_value.value

    def element(*index: Any) -> Any:
        value = x[inverse.map_indices(index)]
        if isinstance(is_padding, IntImm):
            return value
        at_index = dict(zip(inverse.initial_indices, index, strict=True))
        return tir.if_then_else(substitute(is_padding, at_index), padding, value)

    return te.compute(index_map.map_shape(x.shape), element, "te_layout_transform")


def _as_padding(value: Any, x: Expr) -> PrimValue | None:
    if value is None or isinstance(value, (PrimValue, ExprOp)):
        return None if value is None else PrimValue(value)
    dtype = tensor_dtype(x)
    takes_dtype = dtype and (dtype.is_float or not isinstance(value, float))
    return PrimValue(const(value, dtype) if takes_dtype else value)


@operator(
    "relax.layout_transform",
    infer=_infer_layout_transform,
    run=_run_layout_transform,
    lower=_lower_layout_transform,
)
def layout_transform(
    x: Expr,
    index_map: tir.IndexMap | Callable[..., Any],
    pad_value: float | PrimValue | None = None,
    axis_separators: Sequence[int] | None = None,
    input_axis_separators: Sequence[int] | None = None,
) -> Call:
    """Move each element to where a function of its indices says, and pad what is left over.

    The separators are kept for TVM's code generators, and change no value.
    """
    if not isinstance(index_map, tir.IndexMap):
        if not callable(index_map):
            raise ArgumentError(f"`index_map` must be a function of indices, not `{index_map}`")
        dims = known_dims(x)
        index_map = tir.IndexMap.from_func(index_map, None if dims is None else len(dims))
    return make_call(
        layout_transform,
        x,
        index_map=index_map,
        pad_value=_as_padding(pad_value, x),
        axis_separators=integers(axis_separators or (), "axis_separators"),
        input_axis_separators=integers(input_axis_separators or (), "input_axis_separators"),
    )
