"""What `x[...]`, `x.shape` and their kin mean on graph-level expressions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rx._lazy import np
from rx.arith import is_unknown, normal_form, product, to_expr
from rx.arith.nodes import IntImm, PrimExpr
from rx.core import (
    BlockBuilder,
    Call,
    Dims,
    Expr,
    ObjectStructInfo,
    PrimStructInfo,
    Property,
    TensorStructInfo,
    call_operator,
    const,
    convert_to_expr,
    item_at,
    known_struct_info,
    no_facts,
    operation,
)
from rx.ir import BoundsError, KindError, ShapeError, count
from rx.op._definition import call_op
from rx.op._indexing import index_tensor, take
from rx.op._reshape import expand_dims, known_dims, permute_dims
from rx.op._rule import show
from rx.op._search import nonzero
from rx.op._shape_values import value_of, with_shape
from rx.op._slicing import FAR_END, strided_slice

_WHOLE = slice(None)


def _tensor_info(x: Expr, wanted: str) -> TensorStructInfo:
    sinfo = known_struct_info(x)
    if sinfo is None or isinstance(sinfo, ObjectStructInfo):
        return TensorStructInfo(None, "")
    if not isinstance(sinfo, TensorStructInfo):
        raise KindError(f"only a tensor has `{wanted}`, but `{x}` is {sinfo}")
    return sinfo


def _plain(dim: PrimExpr) -> int | PrimExpr:
    return dim.value if isinstance(dim, IntImm) else dim


def _size_at(name: str, holder: Expr, known: Dims | None, index: Any) -> Any:
    """A known size as a Python value, and any other as a call of the operator `name`."""
    if isinstance(index, slice):
        positions = range(_known_rank(holder, known))[index]
        return tuple(_size_at(name, holder, known, position) for position in positions)
    if known is not None and hasattr(type(index), "__index__"):
        size = item_at(known, int(index), "a shape")
        if size is not None:
            return _plain(size)
        index = int(index) % len(known)
    size = call_op(f"relax.{name}", holder, index)
    known_struct_info(size)  # So that the next operator sees a scalar.
    return size


def _known_rank(holder: Expr, known: Dims | None) -> int:
    if known is None:
        raise KindError(f"the rank of `{holder}` is unknown", "give it one with `R.match_cast`")
    return len(known)


class _Sizes(Property):
    """One number for each axis of a tensor, of which some are known only at run time."""

    def __init__(self, name: str, tensor: Expr, known: Dims | None) -> None:
        self._name, self._tensor, self._known = name, tensor, known

    def __getitem__(self, index: Any) -> Any:
        return _size_at(self._name, self._tensor, self._known, index)

    def __len__(self) -> int:
        return _known_rank(self._tensor, self._known)

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]

    def _simplest(self) -> Any:
        is_known = self._known is not None and all(size is not None for size in self._known)
        return self[:] if is_known else self


class _RuntimeShape(_Sizes):
    def asobject(self) -> Call:
        return call_operator("shape_of", self._tensor)


class _RuntimeDType(Property):
    def __init__(self, tensor: Expr) -> None:
        self._tensor = tensor
        self.type_code = call_op("relax.inspect.tensor_dtype_code", tensor)
        self.bits = call_op("relax.inspect.tensor_dtype_bits", tensor)
        self.lanes = call_op("relax.inspect.tensor_dtype_lanes", tensor)


def extent(shape: Expr, index: Any) -> Any:
    return _size_at("get_extent", shape, getattr(known_struct_info(shape), "dims", None), index)


def shape(x: Expr) -> Any:
    return _RuntimeShape("inspect.tensor_shape_i", x, _tensor_info(x, "shape").dims)._simplest()


def ndim(x: Expr) -> int | Call:
    rank = _tensor_info(x, "ndim").ndim
    return rank if rank >= 0 else call_op("relax.inspect.tensor_ndim", x)


def dtype(x: Expr) -> Any:
    return _tensor_info(x, "dtype").dtype or _RuntimeDType(x)


def strides(x: Expr) -> Any:
    known = None
    if _tensor_info(x, "strides").dims is not None:
        dims = known_dims(x) or ()
        steps = (product(dims[axis + 1 :]) for axis in range(len(dims)))
        known = tuple(None if is_unknown(step) else to_expr(step) for step in steps)
    return _Sizes("inspect.tensor_stride_i", x, known)._simplest()


def subscript(x: Expr, index: Any) -> Expr:
    """NumPy's `x[index]`, as a nest of operator calls."""
    written = list(map(_as_item, index if isinstance(index, tuple) else (index,)))
    picks = [position for position, item in enumerate(written) if isinstance(item, Expr)]
    are_adjacent = not picks or picks[-1] - picks[0] < len(picks)
    items = _one_for_each_axis(x, written)
    x = _sliced(x, [item for item in items if item is not None])
    if new_axes := [axis for axis, item in enumerate(items) if item is None]:
        x = expand_dims(x, new_axes)
    for axis in reversed(range(len(items))):
        if isinstance(items[axis], Expr) and _index_info(items[axis]) is None:
            x = take(x, items.pop(axis), axis)
    tensors = {axis: item for axis, item in enumerate(items) if isinstance(item, Expr)}
    return _gathered(x, tensors, are_adjacent) if tensors else x


def _as_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, list) and not any(isinstance(entry, Expr) for entry in item):
        return const(item, "bool" if np.array(item).dtype == "bool" else "int64")
    expr = convert_to_expr(item)
    sinfo = known_struct_info(expr)
    if isinstance(sinfo, TensorStructInfo) or (
        isinstance(sinfo, PrimStructInfo) and sinfo.dtype.is_int
    ):
        return expr
    raise KindError(
        f"`{item}` cannot index a tensor",
        "use integers, slices, None, `...` or a tensor of indices",
    )


def _index_info(item: Any) -> TensorStructInfo | None:
    sinfo = known_struct_info(item) if isinstance(item, Expr) else None
    return sinfo if isinstance(sinfo, TensorStructInfo) else None


def _mask_rank(item: Any) -> int:
    """How many axes a boolean mask covers; 0 for any other index."""
    sinfo = _index_info(item)
    return _known_rank(item, sinfo.dims) if sinfo is not None and sinfo.dtype.is_bool else 0


def _one_for_each_axis(x: Expr, written: list[Any]) -> list[Any]:
    """The items with `...` as whole slices, and each mask as the coordinates that it selects."""
    dims = _tensor_info(x, "[...]").dims
    used = sum(_mask_rank(item) or 1 for item in written if item is not None and item is not ...)
    if sum(item is ... for item in written) > 1:
        raise BoundsError("an index can have only one `...`")
    if dims is not None and used > len(dims):
        raise BoundsError(f"`{x}` has rank {len(dims)}, but is given {count(used, 'subscript')}")
    items: list[Any] = []
    for item in written[:-1] if written and written[-1] is ... else written:
        if item is ...:
            items += [_WHOLE] * (_known_rank(x, dims) - used)
        elif rank := _mask_rank(item):
            first_axis = sum(earlier is not None for earlier in items)
            coordinates = nonzero(_checked_mask(x, item, range(first_axis, first_axis + rank)))
            items += [take(coordinates, axis, 0) for axis in range(rank)]
        else:
            items.append(item)
    return items


def _checked_mask(x: Expr, mask: Expr, axes: range) -> Expr:
    """The mask, with a check at run time unless it surely has the shape of the axes."""
    dims, covered = known_dims(mask) or (), (known_dims(x) or ())[axes.start : axes.stop]
    if any(isinstance(a - b, int) and a != b for a, b in zip(dims, covered, strict=False)):
        raise ShapeError(f"a mask of shape {show(dims)} cannot index `{x}` at {show(covered)}")
    if tuple(dims) == tuple(covered):
        return mask
    return value_of(with_shape(mask, [shape(x)[axis] for axis in axes]))


def _sliced(x: Expr, items: list[Any]) -> Expr:
    rows = [
        (axis, *_bounds(item))
        for axis, item in enumerate(items)
        if isinstance(item, slice)
        and any(b is not None for b in (item.start, item.stop, item.step))
    ]
    if not rows:
        return x
    axes, begin, end, steps = zip(*rows, strict=True)
    is_dense = all(type(step) is int and step == 1 for step in steps)
    return strided_slice(x, axes, begin, end, None if is_dense else steps)


def _bounds(item: slice) -> tuple[Any, Any, Any]:
    step = 1 if item.step is None else item.step
    is_backwards = _is_negative(step)
    far = FAR_END if isinstance(is_backwards, bool) else FAR_END // 4  # Leave room for arithmetic.
    begin, end = 0 - is_backwards, far * (1 - 2 * is_backwards)
    return (
        begin if item.start is None else item.start,
        end if item.stop is None else item.stop,
        step,
    )


def _is_negative(step: Any) -> Any:
    """A bool if the sign is known, and otherwise a run-time scalar."""
    expr, builder = convert_to_expr(step), BlockBuilder.current()
    if (value := getattr(known_struct_info(expr), "value", None)) is not None:
        facts = builder.scope.facts if builder else no_facts()
        if facts.proves(normal_form(value) >= 0):
            return False
        if facts.proves(normal_form(value) <= 0):
            return True
    return operation("less", expr, 0)


def _gathered(x: Expr, tensors: dict[int, Expr], stay_in_place: bool) -> Expr:
    """Index some axes by tensors. As in NumPy, the new axes go first unless those are adjacent."""
    axes, indices = list(tensors), list(tensors.values())
    if len(axes) == 1 and stay_in_place:
        return take(x, indices[0], axes[0])
    if axes == list(range(len(axes))):
        return index_tensor(x, indices)
    others = [a for a in range(_known_rank(x, _tensor_info(x, "[...]").dims)) if a not in axes]
    result = index_tensor(permute_dims(x, axes + others), indices)
    if not stay_in_place:
        return result
    rank = _known_rank(result, _tensor_info(result, "[...]").dims)
    new = rank - len(others)
    return permute_dims(
        result, [*range(new, new + axes[0]), *range(new), *range(new + axes[0], rank)]
    )
