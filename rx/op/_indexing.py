"""Gathering and scattering by tensors of indices. A negative index counts from the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx import te, topi
from rx._lazy import np
from rx.arith import Dim
from rx.arith.nodes import IntImm
from rx.core import Call, Expr, StructInfo
from rx.ir import ArgumentError, Array, BoundsError, ShapeError, choice, count
from rx.op._definition import Trait, make_call, operator
from rx.op._join import Tensors, replaced
from rx.op._numeric import is_float, widened
from rx.op._reshape import require_broadcasts_to
from rx.op._rule import Context, Scalar, Tensor

__all__ = [
    "gather_elements",
    "gather_nd",
    "index_put",
    "index_tensor",
    "scatter_elements",
    "scatter_nd",
    "take",
]

Index = tuple[Any, ...]  # An array of positions for each leading axis.

_UFUNC_OF_REDUCTION = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def checked_positions(indices: Any, size: int) -> Array:
    """The indices in NumPy's own index type, once all are known to be on an axis of this size."""
    indices = np.asarray(indices)
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= index < size:
            raise BoundsError(f"index {index} is out of range for an axis of size {size}")
    return indices.astype(np.intp, copy=False)  # type: ignore[no-any-return]


def _checked_index(data: Array, indices: Sequence[Any]) -> Index:
    return tuple(map(checked_positions, indices, data.shape))


def _infer_take(
    ctx: Context,
    x: Tensor,
    indices: Tensor | Scalar,
    *,
    axis: int | None = None,
    mode: str = "fast",
) -> StructInfo:
    indices.expect("int")
    if mode == "nan":
        x.expect("float")
    if axis is None and x.ndim != 1:
        raise ArgumentError(f"{x} is not known to be a vector", "give an `axis`")
    if x.dims is None:
        return ctx.tensor(None, x.dtype)
    axis = x.axis(axis or 0)
    if isinstance(indices, Tensor):
        dims = None if indices.dims is None else replaced(x.dims, axis, *indices.dims)
        return ctx.tensor(dims, x.dtype)
    if mode == "fast" and indices.value is not None:
        index, size = indices.value, x.dims[axis]
        ctx.require(
            (index >= -size) & (index < size),
            lambda: f"index {index} is out of range for axis {axis} of {x}, of size {size}",
        )
    return ctx.tensor(replaced(x.dims, axis), x.dtype)


def _taken(x: Array, indices: Any, *, axis: int | None = None, mode: str = "fast") -> Any:
    axis = (axis or 0) % x.ndim
    size = x.shape[axis]
    if mode == "fast" or (size == 0 and mode != "nan"):
        return x.take(checked_positions(indices, size), axis)
    wide = np.asarray(indices)
    wide = wide if wide.dtype == "uint64" else wide.astype("int64")
    if mode != "nan":
        bound = wide.dtype.type(size)
        inside = wide % bound if mode == "wrap" else wide.clip(0, bound - wide.dtype.type(1))
        return x.take(inside.astype(np.intp), axis)
    filler = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), np.nan, x.dtype)
    inside = np.where((wide >= 0) & (wide < size), wide % wide.dtype.type(size or 1), size)
    return np.concatenate([x, filler], axis).take(inside.astype(np.intp), axis)


def _constant_indices(contents: Any, size: int) -> Array | None:
    """Indices that are all constant and in range. The run reports those that are not in range."""
    indices = np.asarray(contents, object)
    is_usable = all(isinstance(i, int) and -size <= i < size for i in indices.flat)
    return indices.astype("int64") if is_usable else None


def _taken_contents(x: Array, indices: Any, *, axis: int | None = None, mode: str = "fast") -> Any:
    constants = _constant_indices(indices, x.shape[axis or 0])
    return None if constants is None else _taken(x, constants, axis=axis, mode=mode)


@operator(
    "relax.take",
    infer=_infer_take,
    run=_taken,
    contents=_taken_contents,
    lower=lambda x, indices, *, axis=None, mode="fast": topi.take(x, indices, axis, mode=mode),
)
def take(x: Expr, indices: Any, axis: int | None = None, mode: str = "fast") -> Call:
    """Select along an axis. An index out of range is an error, or "wrap"s, "clip"s or is "nan"."""
    mode = choice(mode, "mode", ("fast", "wrap", "clip", "nan"))
    return make_call(take, x, indices, axis=axis, mode=mode)


def _broadcast_indices(ctx: Context, data: Tensor, indices: list[Tensor]) -> list[Dim] | None:
    if not indices or 0 <= data.ndim < len(indices):
        raise ShapeError(f"{data} of rank {data.ndim} cannot take {len(indices)} index tensors")
    dims: list[Dim] = []
    for index in indices:
        index.expect("int")
        dims = ctx.broadcast(dims, index.dims or (), lambda: "the index tensors")
    return None if any(index.dims is None for index in indices) else dims


def _infer_index_tensor(ctx: Context, data: Tensor, indices: list[Tensor]) -> StructInfo:
    selected = _broadcast_indices(ctx, data, indices)
    if selected is None or data.dims is None:
        return ctx.tensor(None, data.dtype)
    return ctx.tensor([*selected, *data.dims[len(indices) :]], data.dtype)


def _indexed_contents(data: Array, indices: Sequence[Array]) -> Any:
    index: Index = tuple(map(_constant_indices, indices, data.shape))
    return None if any(positions is None for positions in index) else data[index]


@operator(
    "relax.index_tensor",
    infer=_infer_index_tensor,
    run=lambda data, indices: data[_checked_index(data, indices)],
    contents=_indexed_contents,
    lower=lambda data, indices: topi.adv_index(data, indices),
)
def index_tensor(data: Expr, indices: Tensors) -> Call:
    """NumPy's `data[i, j, ...]`, with tensors for the leading axes that broadcast together."""
    return make_call(index_tensor, data, indices)


def _scattered(data: Array, index: Index, updates: Array, reduction: str) -> Array:
    if reduction != "update":
        data, updates = widened(data), widened(updates)
    output = data.copy()
    if reduction == "update":
        output[index] = updates
    elif reduction == "mean":
        counts = np.ones(data.shape, "int64")
        np.add.at(counts, index, 1)

        def total(start: Array, terms: Array) -> Array:
            return _scattered(start, index, terms, "add")

        if is_float(data):
            return total(data, updates) / counts
        wide = "uint64" if data.dtype == "uint64" else "int64"
        output = topi.floored_mean(
            total, [data.astype(wide), updates.astype(wide)], counts.astype(wide)
        )
    else:
        getattr(np, _UFUNC_OF_REDUCTION[reduction]).at(output, index, updates)
    return output


def _infer_index_put(
    ctx: Context, data: Tensor, indices: list[Tensor], values: Tensor
) -> StructInfo:
    data.ranked(len(indices))
    ctx.same_dtype(data, values)
    require_broadcasts_to(ctx, values, _broadcast_indices(ctx, data, indices))
    return data.sinfo


def _run_index_put(
    data: Array, indices: Sequence[Array], values: Array, *, accumulate: bool = False
) -> Array:
    return _scattered(
        data, _checked_index(data, indices), values, "add" if accumulate else "update"
    )


@operator(
    "relax.index_put",
    infer=_infer_index_put,
    run=_run_index_put,
    lower=lambda data, at, values, *, accumulate=False: topi.index_put(
        data, at, values, accumulate
    ),
)
def index_put(data: Expr, indices: Tensors, values: Expr, accumulate: bool = False) -> Call:
    """A copy after `data[i, j, ...] = values`, or `+=`, with an index tensor for every axis."""
    return make_call(index_put, data, indices, values, accumulate=accumulate)


def _element_dims(ctx: Context, data: Tensor, indices: Tensor, axis: int) -> Sequence[Dim] | None:
    """The dimensions of indices that pick one element each along an axis."""
    indices.expect("int")
    ranked = indices if data.dims is None else data
    if ranked.dims is None:
        return None
    axis, dims = ranked.axis(axis), indices.ranked(ranked.ndim)
    for i, (size, used) in enumerate(zip(data.dims or (), dims, strict=False)):
        if i != axis and size != used:
            ctx.require(used <= size, f"axis {i} of {indices} is {used}, but {data} has {size}")
    return dims


def _element_index(data: Array, indices: Array, axis: int) -> Index:
    index: list[Any] = list(np.indices(indices.shape, sparse=True))
    index[axis] = checked_positions(indices, data.shape[axis])
    return tuple(index)


def _infer_gather_elements(ctx: Context, data: Tensor, indices: Tensor, *, axis: int) -> StructInfo:
    dims = _element_dims(ctx, data, indices, axis)
    if indices.dims is None or indices.sinfo.vdevice != ctx.vdevice:
        return ctx.tensor(indices.dims or dims, data.dtype)
    return indices.with_dtype(data.dtype)


@operator(
    "relax.gather_elements",
    infer=_infer_gather_elements,
    run=lambda data, indices, *, axis: data[_element_index(data, indices, axis)],
    lower=lambda data, indices, *, axis: topi.gather(data, axis, indices),
    traits=Trait.NAMES_AXES,
)
def gather_elements(data: Expr, indices: Expr, axis: int = 0) -> Call:
    """For each index, the element at the same place but for that position along `axis`."""
    return make_call(gather_elements, data, indices, axis=axis)


def _require_updates(
    ctx: Context, data: Tensor, updates: Tensor, dims: Sequence[Dim] | None
) -> None:
    ctx.same_dtype(data, updates)
    if dims is not None:
        ctx.same_dims(dims, "what the indices select", updates)


def _infer_scatter_elements(
    ctx: Context, data: Tensor, indices: Tensor, updates: Tensor, *, axis: int
) -> StructInfo:
    _require_updates(ctx, data, updates, _element_dims(ctx, data, indices, axis))
    return data.sinfo


def _run_scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int, reduction: str
) -> Array:
    return _scattered(data, _element_index(data, indices, axis), updates, reduction)


def _lower_scatter_elements(
    data: te.Tensor, indices: te.Tensor, updates: te.Tensor, *, axis: int, reduction: str
) -> te.Tensor | None:
    if reduction == "mean":
        return None
    return topi.scatter_elements(data, indices, updates, axis, reduction)


@operator(
    "relax.scatter_elements",
    infer=_infer_scatter_elements,
    run=_run_scatter_elements,
    lower=_lower_scatter_elements,
    traits=Trait.NAMES_AXES,
)
def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, axis: int = 0, reduction: str = "update"
) -> Call:
    """A copy with `updates` written or reduced into the places that `gather_elements` reads."""
    reduction = choice(reduction, "reduction", ("update", *_UFUNC_OF_REDUCTION, "mean"))
    return make_call(scatter_elements, data, indices, updates, axis=axis, reduction=reduction)


def _slab_dims(ctx: Context, data: Tensor, indices: Tensor, batch: int) -> list[Dim] | None:
    """The dimensions of what is selected by coordinates along the last axis of `indices`."""
    indices.expect("int")
    if batch < 0 or 0 <= indices.ndim <= batch:
        raise ShapeError(
            f"{indices} must have {count(batch, 'batch dimension')}, then one for the coordinates"
        )
    if data.dims is None or indices.dims is None:
        return None
    *dims, depth = indices.dims
    ctx.require(
        batch + depth <= data.ndim,
        f"{indices} indexes {batch + depth} axes, but {data} has rank {data.ndim}",
    )
    for axis in range(batch):
        dims[axis] = ctx.same(data.dims[axis], dims[axis], f"axis {axis} of {data} and {indices}")
    return [*dims, *data.dims[batch + depth :]] if isinstance(depth, int) else None


def _slab_index(data: Array, indices: Array, batch: int) -> Index:
    """An index into `data[None]`, whose extra axis serves coordinates of length 0."""
    outer = indices.shape[:-1]
    leading = np.indices(outer, sparse=True)[:batch]
    return np.zeros(outer, np.intp), *_checked_index(data, [*leading, *np.moveaxis(indices, -1, 0)])


def _coordinates_first(indices: te.Tensor) -> te.Tensor:
    return topi.transpose(indices, [-1, *range(indices.ndim - 1)])


def _infer_gather_nd(ctx: Context, data: Tensor, indices: Tensor, *, batch_dims: int) -> StructInfo:
    return ctx.tensor(_slab_dims(ctx, data, indices, batch_dims), data.dtype)


@operator(
    "relax.gather_nd",
    infer=_infer_gather_nd,
    run=lambda data, indices, *, batch_dims: data[None][_slab_index(data, indices, batch_dims)],
    lower=lambda data, at, *, batch_dims: topi.gather_nd(data, _coordinates_first(at), batch_dims),
)
def gather_nd(data: Expr, indices: Expr, batch_dims: int = 0) -> Call:
    """The elements or slices at the coordinates along the last axis of `indices`."""
    return make_call(gather_nd, data, indices, batch_dims=batch_dims)


def _infer_scatter_nd(ctx: Context, data: Tensor, indices: Tensor, updates: Tensor) -> StructInfo:
    _require_updates(ctx, data, updates, _slab_dims(ctx, data, indices, 0))
    return data.sinfo


def _run_scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str) -> Any:
    return _scattered(data[None], _slab_index(data, indices, 0), updates, reduction)[0]


def _lower_scatter_nd(
    data: te.Tensor, indices: te.Tensor, updates: te.Tensor, *, reduction: str
) -> te.Tensor | None:
    if not isinstance(indices.shape[-1], IntImm):
        return None
    return topi.scatter_nd(data, _coordinates_first(indices), updates, reduction)


@operator("relax.scatter_nd", infer=_infer_scatter_nd, run=_run_scatter_nd, lower=_lower_scatter_nd)
def scatter_nd(data: Expr, indices: Expr, updates: Expr, reduction: str = "update") -> Call:
    """A copy with `updates` written or reduced into the places that `gather_nd` reads."""
    reduction = choice(reduction, "reduction", ("update", *_UFUNC_OF_REDUCTION))
    return make_call(scatter_nd, data, indices, updates, reduction=reduction)
