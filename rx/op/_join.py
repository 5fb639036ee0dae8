"""Operators that join tensors, take them apart, and repeat them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from rx import te, topi
from rx._lazy import np
from rx.arith import Dim, ceil_div, dim_min, product, unknown_dim
from rx.core import Call, Expr, PrimValue, StructInfo, TupleStructInfo
from rx.ir import ArgumentError, Array, ShapeError, choice
from rx.op._arguments import integer, integers
from rx.op._definition import Trait, make_call, operator
from rx.op._reshape import require_extents, with_dims
from rx.op._rule import Context, Scalar, Shape, Tensor, show

__all__ = ["concat", "meshgrid", "one_hot", "repeat", "split", "stack", "tile"]

Tensors = Expr | Sequence[Expr]

_MOST_SECTIONS = 100_000


def replaced(dims: Sequence[Dim], axis: int, *new: Dim) -> list[Dim]:
    """The dimensions with any number of others in place of one."""
    return [*dims[:axis], *new, *dims[axis + 1 :]]


def _first_ranked(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        raise ArgumentError("`tensors` is empty", "give at least one tensor")
    return next((tensor for tensor in tensors if tensor.dims is not None), tensors[0])


def _joined_dims(ctx: Context, tensors: list[Tensor], ndim: int, along: int | None) -> list[Dim]:
    """The dimensions that the tensors share, and their sum along one axis."""
    dims = list(tensors[0].ranked(ndim))
    for tensor in tensors[1:]:
        for axis, dim in enumerate(tensor.ranked(ndim)):
            if axis == along:
                dims[axis] += dim
            elif dim != dims[axis]:
                dims[axis] = ctx.same(dims[axis], dim, f"axis {axis} of {tensors[0]} and {tensor}")
    return dims


def _infer_concat(ctx: Context, tensors: list[Tensor], *, axis: int | None = 0) -> StructInfo:
    ranked, dtype = _first_ranked(tensors), ctx.same_dtype(*tensors)
    if axis is None:
        dims = _joined_dims(ctx, tensors, 1, along=0)
    elif ranked.dims is None:
        return ranked.sinfo if len(tensors) == 1 else ctx.tensor(None, dtype)
    else:
        dims = _joined_dims(ctx, tensors, ranked.ndim, along=ranked.axis(axis))
    return with_dims(ctx, ranked, dims) if len(tensors) == 1 else ctx.tensor(dims, dtype)


def _concatenated(tensors: Sequence[Array], *, axis: int | None = 0) -> Array:
    return np.concatenate(tensors, axis)


@operator(
    "relax.concat",
    infer=_infer_concat,
    run=_concatenated,
    contents=_concatenated,
    lower=lambda tensors, *, axis=0: topi.concatenate(tensors, axis or 0),
    traits=Trait.NAMES_AXES | Trait.JOINS,
)
def concat(tensors: Tensors, axis: int | None = 0) -> Call:
    """Join tensors along an axis that they have. With `axis=None` they must be vectors."""
    return make_call(concat, tensors, axis=axis)


def _infer_stack(ctx: Context, tensors: list[Tensor], *, axis: int = 0) -> StructInfo:
    ranked, dtype = _first_ranked(tensors), ctx.same_dtype(*tensors)
    if ranked.dims is None:
        return ctx.tensor(None, dtype)
    dims = _joined_dims(ctx, tensors, ranked.ndim, along=None)
    dims.insert(ranked.axis(axis, extra=1), len(tensors))
    return ctx.tensor(dims, dtype)


def _stacked(tensors: Sequence[Array], *, axis: int = 0) -> Array:
    return np.stack(tensors, axis)


@operator(
    "relax.stack",
    infer=_infer_stack,
    run=_stacked,
    contents=_stacked,
    lower=lambda tensors, *, axis=0: topi.stack(tensors, axis),
    traits=Trait.NAMES_AXES | Trait.JOINS,
)
def stack(tensors: Tensors, axis: int = 0) -> Call:
    """Join tensors of one shape along a new axis."""
    return make_call(stack, tensors, axis=0 if axis is None else axis)


def _cuts(size: Dim, indices_or_sections: int | Sequence[int]) -> list[Dim]:
    """Where one part ends and the next begins. A cut may lie past the end."""
    if isinstance(indices_or_sections, int):
        return [ceil_div(size, indices_or_sections) * i for i in range(1, indices_or_sections)]
    return [max(index, 0) for index in indices_or_sections]


def _infer_split(
    ctx: Context, x: Tensor, *, indices_or_sections: int | Sequence[int], axis: int = 0
) -> StructInfo:
    if x.dims is None:
        parts = [ctx.tensor(None, x.dtype)] * (len(_cuts(0, indices_or_sections)) + 1)
    else:
        axis = x.axis(axis)
        size = x.dims[axis]
        edges = _cuts(size, indices_or_sections)
        sizes = [
            0 if ctx.proves(end <= begin) else dim_min(end, size) - dim_min(begin, size)
            for begin, end in pairwise([0, *edges, size])
        ]
        if indices_or_sections == 2:  # The same size, in the form that halves again.
            sizes[1] = size // 2
        parts = [ctx.tensor(replaced(x.dims, axis, part), x.dtype) for part in sizes]
    return TupleStructInfo(parts) if len(parts) > 1 else x.sinfo


def _parts(x: Array, *, indices_or_sections: int | Sequence[int], axis: int = 0) -> Any:
    edges: Any = _cuts(x.shape[axis], indices_or_sections)
    outer = (slice(None),) * (axis % x.ndim)  # `np.split` takes several times as long.
    parts = (x[(*outer, slice(*bounds))] for bounds in pairwise([0, *edges, None]))
    return tuple(parts) if edges else x


def _lower_split(x: te.Tensor, *, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(indices_or_sections, int):
        return topi.split(x, indices_or_sections, axis)
    edges = [max(index, 0) for index in indices_or_sections]
    return topi.split(x, edges, axis) if edges == sorted(edges) else None


@operator(
    "relax.split",
    infer=_infer_split,
    run=_parts,
    contents=_parts,
    lower=_lower_split,
    traits=Trait.VIEW | Trait.NAMES_AXES | Trait.JOINS,
)
def split(x: Expr, indices_or_sections: int | Sequence[int], axis: int = 0) -> Call:
    """Cut at some indices, or into sections of one size but for the last. One part is no tuple."""
    name, remedy = "indices_or_sections", "cut at a symbolic place with `R.strided_slice`"
    if isinstance(indices_or_sections, Iterable):
        indices_or_sections = integers(indices_or_sections, name, remedy)
    else:
        indices_or_sections = integer(indices_or_sections, name, remedy)
        if not 1 <= indices_or_sections <= _MOST_SECTIONS:
            remedy = f"ask for 1 to {_MOST_SECTIONS:,}"
            raise ArgumentError(f"cannot split into {indices_or_sections} sections", remedy)
    return make_call(split, x, indices_or_sections=indices_or_sections, axis=axis)


def _infer_repeat(
    ctx: Context, data: Tensor, *, repeats: int, axis: int | None = None
) -> StructInfo:
    ctx.require(repeats >= 0, f"`repeats` cannot be {repeats}")
    if axis is None:
        size = unknown_dim() if data.dims is None else product(data.dims)
        return with_dims(ctx, data, [size * repeats])
    if data.dims is None:
        return data.sinfo if repeats == 1 else ctx.tensor(None, data.dtype)
    axis = data.axis(axis)
    return with_dims(ctx, data, replaced(data.dims, axis, data.dims[axis] * repeats))


def _repeated(data: Array, *, repeats: int, axis: int | None = None) -> Array:
    return np.repeat(data, repeats, axis)


@operator(
    "relax.repeat",
    infer=_infer_repeat,
    run=_repeated,
    contents=_repeated,
    lower=lambda data, *, repeats, axis=None: topi.repeat(data, repeats, axis),
    traits=Trait.NAMES_AXES,
)
def repeat(data: Expr, repeats: int, axis: int | None = None) -> Call:
    """Repeat each element along an axis, or each of the flattened tensor."""
    return make_call(repeat, data, repeats=repeats, axis=axis)


def _infer_tile(
    ctx: Context, data: Tensor, multiples: Shape | None = None, *, repeats: Sequence[int] = ()
) -> StructInfo:
    factors: Sequence[Dim] = repeats
    if multiples is None:
        ctx.require(min(repeats, default=0) >= 0, f"`repeats` cannot be negative: {list(repeats)}")
        if data.dims is None:
            return ctx.tensor(None, data.dtype)
        dims = (1,) * (len(repeats) - data.ndim) + data.dims
        factors = (1,) * (data.ndim - len(repeats)) + tuple(repeats)
    elif multiples.dims is None:
        return ctx.tensor(None, data.dtype, data.ndim)
    elif data.ndim in (-1, multiples.ndim):
        require_extents(ctx, multiples)
        dims, factors = data.ranked(multiples.ndim), multiples.dims
    else:
        raise ShapeError(
            f"{data} has rank {data.ndim}, but {multiples} has rank {multiples.ndim}: "
            f"{show(data.dims)} and {show(multiples.dims)}",
            "give one multiple for each axis",
        )
    return with_dims(ctx, data, [dim * k for dim, k in zip(dims, factors, strict=True)])


def _tiled(data: Array, multiples: Sequence[int] = (), *, repeats: Sequence[int] = ()) -> Array:
    return np.tile(data, multiples or repeats)


@operator(
    "relax.tile",
    infer=_infer_tile,
    run=_tiled,
    contents=_tiled,
    lower=lambda data, multiples=(), *, repeats=(): topi.tile(data, multiples or repeats),
    traits=Trait.NAMES_AXES,
)
def tile(data: Expr, repeats: int | Sequence[int] | Expr) -> Call:
    """Repeat the whole tensor: by ints as in NumPy, or by a shape with an extent for each axis."""
    if isinstance(repeats, Expr):
        return make_call(tile, data, repeats)
    remedy = "give symbolic multiples as a shape, with `R.shape`"
    return make_call(tile, data, repeats=integers(repeats, "repeats", remedy))


def _infer_meshgrid(ctx: Context, tensors: list[Tensor], *, indexing: str = "ij") -> StructInfo:
    _first_ranked(tensors)
    dims = [tensor.ranked(1)[0] for tensor in tensors]
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    return TupleStructInfo([ctx.tensor(dims, ctx.same_dtype(*tensors))] * len(tensors))


@operator(
    "relax.meshgrid",
    infer=_infer_meshgrid,
    run=lambda tensors, *, indexing="ij": tuple(np.meshgrid(*tensors, indexing=indexing)),
    lower=lambda tensors, *, indexing="ij": topi.meshgrid(tensors, indexing),
)
def meshgrid(tensors: Tensors, indexing: str | None = "ij") -> Call:
    """Coordinate grids from vectors. With "xy", the first two axes change places."""
    return make_call(meshgrid, tensors, indexing=choice(indexing or "ij", "indexing", ("ij", "xy")))


def _infer_one_hot(
    ctx: Context, indices: Tensor, on_value: Scalar, off_value: Scalar, *, depth: int, axis: int
) -> StructInfo:
    indices.expect("int")
    ctx.require(depth > 0, f"`depth` must be positive, not {depth}")
    dtype = ctx.same_dtype(on_value, off_value)
    if indices.dims is None:
        return ctx.tensor(None, dtype)
    dims = list(indices.dims)
    dims.insert(indices.axis(axis, extra=1), depth)
    return ctx.tensor(dims, dtype)


@operator(
    "relax.one_hot",
    infer=_infer_one_hot,
    lower=lambda x, on, off, depth, axis, result: topi.one_hot(
        x, on, off, depth, axis, result.dtype
    ),
)
def one_hot(
    indices: Expr, on_value: Expr | float, off_value: Expr | float, depth: int, axis: int = -1
) -> Call:
    """A new axis that is `on_value` at each index. One outside `range(depth)` turns nothing on."""
    values = (v if isinstance(v, Expr) else PrimValue(v) for v in (on_value, off_value))
    return make_call(one_hot, indices, *values, depth=depth, axis=axis)
