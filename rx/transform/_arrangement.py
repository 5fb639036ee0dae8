"""How a tensor's axes are reordered and split into blocks, against how they were written."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from rx import op
from rx.arith.nodes import Var as ScalarVar
from rx.core import Expr, TensorStructInfo, tensor_info
from rx.ir import ShapeError
from rx.tir import IndexMap

# For each axis: the written axis that it comes from, and its size if it is a block of that one.
# NCHW as NHWC4c is ((0, 0), (2, 0), (3, 0), (1, 0), (1, 4)).
Arrangement: TypeAlias = tuple[tuple[int, int], ...]


def as_written(rank: int) -> Arrangement:
    return tuple((axis, 0) for axis in range(rank))


def unless_written(parts: Sequence[tuple[int, int]]) -> Arrangement | None:
    return None if tuple(parts) == as_written(len(parts)) else tuple(parts)


def blocks_of(parts: Arrangement | None) -> dict[int, int]:
    """The size of the blocks of each written axis that is split."""
    return {axis: block for axis, block in parts or () if block}


def layout_name(written: str, parts: Arrangement | None) -> str:
    """What a layout such as "NCHW" becomes."""
    spelled = (f"{n}{written[axis].lower()}" if n else written[axis] for axis, n in parts or ())
    return "".join(spelled) or written


def without_axes(parts: Arrangement, axes: Collection[int]) -> Arrangement:
    kept = sorted({axis for axis, _ in parts}.difference(axes))
    return tuple((kept.index(axis), block) for axis, block in parts if axis in kept)


def with_axes(parts: Arrangement, axes: Collection[int]) -> Arrangement:
    """With new axes, which lie where they were written to. There must be no blocks."""
    places = range(len(parts) + len(axes))
    old = [place for place in places if place not in axes]
    moved = (old[axis] for axis, _ in parts)
    return tuple((place if place in axes else next(moved), 0) for place in places)


def arranged(sinfo: TensorStructInfo, parts: Arrangement | None) -> TensorStructInfo:
    """A tensor in an arrangement. Blocks must be full, since padding would join in sums."""
    if parts is None:
        return sinfo
    dims: Any = sinfo._normal_dims()
    blocks = blocks_of(parts)
    if dims is None or len(dims) != len(parts) - len(blocks):
        raise ShapeError(f"{sinfo} is not known to have the rank of its layout")
    if any(dims[axis] is None or dims[axis] % block != 0 for axis, block in blocks.items()):
        raise ShapeError(f"{sinfo} is not known to divide into blocks")
    outer = [dim // blocks[axis] if axis in blocks else dim for axis, dim in enumerate(dims)]
    return tensor_info(tuple(n or outer[axis] for axis, n in parts), sinfo.dtype, sinfo.vdevice)


def rearranged(tensor: Expr, source: Arrangement | None, target: Arrangement | None) -> Expr:
    """The call that takes a tensor from one arrangement to another."""
    written = as_written(len({axis for axis, _ in source or target or ()}))
    source, target = source or written, target or written
    old, new = blocks_of(source), blocks_of(target)
    if not (old or new):
        return op.permute_dims(tensor, [source.index(part) for part in target])
    # TVM's maps are of int32, which will do unless an axis may be longer than that counts.
    dims: Any = tensor.struct_info._normal_dims()  # type: ignore[attr-defined]
    is_short = all(type(dim) is int and dim * max(old.values(), default=1) < 2**31 for dim in dims)
    dtype = "int32" if is_short else "int64"
    indices = {part: ScalarVar(f"i{place}", dtype) for place, part in enumerate(source)}

    def index(axis: int, block: int) -> Any:
        if old.get(axis) == new.get(axis):
            return indices[axis, block]
        whole: Any = indices[axis, 0]
        if axis in old:
            whole = whole * old[axis] + indices[axis, old[axis]]
        return whole % block if block else whole // new[axis] if axis in new else whole

    index_map = IndexMap(list(indices.values()), [index(*part) for part in target])
    return op.layout_transform(tensor, index_map)
