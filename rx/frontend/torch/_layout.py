"""Reshaping, slicing, joining and padding."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from rx import op, tir
from rx.arith import dim_max, dim_min, product, to_expr
from rx.core import Call, ShapeExpr
from rx.frontend._tensors import (
    Tensor,
    axis_of,
    broadcast,
    cast,
    dims_of,
    narrow,
    padded,
    permute,
    positions,
    rank_of,
    reshape,
    with_trailing_axes,
)
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._registry import converts
from rx.frontend.torch._sizes import with_sizes_of_one
from rx.ir import Op, UnsupportedError
from rx.op import FAR_END


def _producer(g: Importer, x: Tensor, *names: str) -> Any:
    """The call that made `x`, if it is to one of these operators."""
    value = g.block_builder.lookup_binding(x)
    is_call = isinstance(value, Call) and isinstance(value.op, Op)
    return value if is_call and value.op.name.removeprefix("relax.") in names else None  # type: ignore[union-attr]


@converts("view view_copy _unsafe_view reshape view_as flatten.using_ints unflatten.int")
def _view(g: Importer, x: Tensor, *how: Any) -> Tensor:
    if g.has_loose_operand and how and isinstance(how[0], list):
        return op.reshape(x, how[0])
    earlier = _producer(g, x, "reshape", "expand_dims")
    return reshape(earlier.args[0] if earlier else x, g.dims)


@converts("squeeze.dims squeeze.dim squeeze")
def _squeeze(g: Importer, x: Tensor, dims: Any = None) -> Tensor:
    sizes = dims_of(x)
    axes = range(len(sizes)) if dims is None else [dims] if isinstance(dims, int) else dims
    for size in (sizes[axis] for axis in axes if sizes):
        if not isinstance(size, int):
            g.require(tir.NE(to_expr(size), 1), "`squeeze` was exported to keep this axis")
    return _view(g, x)


@converts("unsqueeze")
def _unsqueeze(g: Importer, x: Tensor, dim: int) -> Tensor:
    return _view(g, x) if _producer(g, x, "reshape", "expand_dims") else op.expand_dims(x, dim)


@converts("permute permute_copy")
def transposed(g: Importer, x: Tensor, dims: list[int]) -> Tensor:
    """`permute`, merged with the one that made `x`: attention undoes the model's own."""
    order = [axis_of(x, dim) for dim in dims]
    earlier = _producer(g, x, "permute_dims")
    if earlier and earlier.attrs.axes:
        return permute(earlier.args[0], [earlier.attrs.axes[axis] for axis in order])
    return permute(x, order)


@converts("transpose.int")
def _swapped(g: Importer, x: Tensor, first: int, second: int) -> Tensor:
    a, b = axis_of(x, first), axis_of(x, second)
    return transposed(g, x, [{a: b, b: a}.get(axis, axis) for axis in range(rank_of(x))])


@converts("expand expand_as")
def _expand(g: Importer, x: Tensor, size: Any) -> Tensor:
    return broadcast(x, g.dims)


@converts("repeat")
def _repeat(g: Importer, x: Tensor, repeats: list[Any]) -> Tensor:
    if all(isinstance(count, int) for count in repeats):
        return op.tile(x, repeats)
    return op.tile(reshape(x, [1] * (len(repeats) - rank_of(x)) + dims_of(x)), ShapeExpr(repeats))


@converts("flip")
def _flip(g: Importer, x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims if rank_of(x) else ():
        x = op.flip(x, dim)
    return x


@converts("cat")
def _cat(g: Importer, tensors: list[Tensor], dim: int) -> Tensor:
    # A vector of length 0 may be joined to a tensor of any rank.
    parts = [cast(x, g.dtype) for x in tensors if dims_of(x) != [0]] or [cast(tensors[0], g.dtype)]
    return parts[0] if len(parts) == 1 else op.concat(parts, dim)


def _differs_at_one(g: Importer, axis: int) -> bool:
    """Whether a slice's traced length is wrong for a size of 1, as that of `x[:2]` is."""
    bounds = (g.traced_argument(index) for index in (2, 3, 4))
    sizes = g.traced_argument(0).shape[axis], g.node.meta["val"].shape[axis]
    cases = with_sizes_of_one([*sizes, *bounds])
    return any(len(range(size)[slice(*where)]) != length for size, length, *where in cases)


@converts("slice.Tensor")
def _slice(g: Importer, x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    axis, start, end = axis_of(x, dim), start or 0, FAR_END if end is None else end
    if _differs_at_one(g, axis):
        g.loosen()
    elif step == 1 and not g.has_loose_operand and g.sizes.knows(g.node.meta["val"].shape[axis]):
        size, length = dims_of(x)[axis], g.dims[axis]
        # PyTorch knows the ranges of sizes, so it often shows that nothing is clamped.
        if start == 0:
            return narrow(x, axis, 0, length)
        if end == FAR_END:
            return narrow(x, axis, size - length, length)
        if not isinstance(length, int) and isinstance(start, int) and start > 0:
            return narrow(x, axis, start, length)
    return op.strided_slice(x, [axis], [start], [end], [step])


@converts("slice_scatter")
def _slice_scatter(
    g: Importer, x: Tensor, source: Tensor, dim: int, start: Any, end: Any, step: Any
) -> Tensor:
    end = dims_of(x)[dim] if end is None or end == FAR_END else end
    return op.slice_scatter(x, cast(source, g.dtype), start or 0, end, step, axis_of(x, dim))


@converts("select_scatter")
def _select_scatter(g: Importer, x: Tensor, source: Tensor, dim: int, index: Any) -> Tensor:
    axis = axis_of(x, dim)
    size, slab = dims_of(x)[axis], op.expand_dims(cast(source, g.dtype), axis)
    start = index % size if not isinstance(index, int) or index < 0 else index
    g.require(index < size)
    g.require(index >= -size)
    return op.slice_scatter(x, slab, start, start + 1, 1, axis)


@converts("select.int")
def _select(g: Importer, x: Tensor, dim: int, index: Any) -> Tensor:
    return op.take(x, cast(index, "int64"), dim)


@converts("split_with_sizes")
def _split(g: Importer, x: Tensor, sizes: list[Any], dim: int) -> Any:
    bounds = [0, *accumulate(sizes)]
    if len(sizes) > 1 and all(isinstance(size, int) for size in sizes):
        return op.split(x, bounds[1:-1], dim)
    return [narrow(x, axis_of(x, dim), start, end - start) for start, end in pairwise(bounds)]


@converts("split.Tensor chunk")
def _split_evenly(g: Importer, x: Tensor, amount: Any, dim: int) -> Any:
    g.pin_operands()
    return _split(g, x, [g.sizes.dims(part)[dim] for part in g.node.meta["val"]], dim)


@converts("diagonal diagonal_copy")
def _diagonal(g: Importer, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    pair = [axis_of(x, dim1), axis_of(x, dim2)]
    x = permute(x, [axis for axis in range(rank_of(x)) if axis not in pair] + pair)
    *outer, rows, columns = dims_of(x)
    start = offset if offset >= 0 else -offset * columns
    flat = reshape(x, [*outer, rows * columns])
    length = dim_max(dim_min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    return op.take(flat, positions(length, columns + 1, start), -1)


@converts("unfold")
def _unfold(g: Importer, x: Tensor, dim: int, size: Any, step: Any) -> Tensor:
    if rank_of(x) == 0:
        return broadcast(x, g.dims)
    axis = axis_of(x, dim)
    others = [other for other in range(rank_of(x) + 1) if other != axis + 1]
    places = with_trailing_axes(positions(g.dims[axis], step), 1) + positions(size)
    return permute(op.take(x, places, axis), [*others, axis + 1])


@converts("as_strided as_strided_copy")
def _as_strided(
    g: Importer, x: Tensor, sizes: list[Any], strides: list[Any], offset: Any
) -> Tensor:
    """Strides address memory, so first put the elements in the order that PyTorch stores them."""
    g.pin_operands()
    traced = g.traced_argument(0)
    order = list(traced.dim_order())
    if not traced.permute(order).is_contiguous() or g.sizes.scalar(traced.storage_offset()) != 0:
        raise UnsupportedError("of a view with gaps or an offset")
    index = cast(offset or 0, "int64")
    for size, stride in zip(sizes, strides, strict=True):
        index = with_trailing_axes(index, 1) + positions(size, stride)
    return op.take(reshape(permute(x, order), [product(dims_of(x))]), index, 0)


def _register_write(name: str, view: Callable[..., Tensor]) -> None:
    @converts(f"{name}_scatter")
    def convert(g: Importer, x: Tensor, source: Tensor, *how: Any) -> Tensor:
        """The same view of the elements' own positions says where to write."""
        dims = dims_of(x)
        places = op.flatten(view(g, reshape(positions(product(dims)), dims), *how))
        written = op.scatter_elements(op.flatten(x), places, op.flatten(cast(source, g.dtype)), 0)
        return reshape(written, dims)


_register_write("diagonal", _diagonal)
_register_write("as_strided", _as_strided)


def _widths(x: Tensor, pad: list[Any]) -> list[tuple[Any, Any]]:
    """The widths before and after each axis. PyTorch lists them from the last axis backwards."""
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [(0, 0)] * (rank_of(x) - len(pairs)) + pairs[::-1]


@converts("constant_pad_nd")
def _constant_pad(g: Importer, x: Tensor, pad: list[Any], value: Any) -> Tensor:
    if all(isinstance(width, int) for width in pad) and isinstance(value, (int, float)):
        return op.nn.pad(x, _widths(x, pad), "constant", value) if any(pad) else x
    for axis, (before, after) in enumerate(_widths(x, pad)):
        if (before, after) != (0, 0):
            x = padded(x, axis, g.dims[axis], before, value)
    return x


def _register_padding(name: str, mode: str) -> None:
    @converts(
        f"{name}_pad1d {name}_pad2d {name}_pad3d",
        only_if=lambda node: all(isinstance(width, int) and width >= 0 for width in node.args[1]),
    )
    def convert(g: Importer, x: Tensor, pad: list[int]) -> Tensor:
        return op.nn.pad(x, _widths(x, pad), mode)


_register_padding("reflection", "reflect")
_register_padding("replication", "replicate")


@converts("pixel_shuffle")
def _pixel_shuffle(g: Importer, x: Tensor, factor: int) -> Tensor:
    return op.nn.pixel_shuffle(x, factor)
