"""Tensors made from scalars."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith.builders import cast, convert, fitted, maximum, unify
from rx.arith.nodes import ScalarLike, Select
from rx.ir import INT64
from rx.te import Tensor
from rx.tir import as_tuple
from rx.tir.intrinsics import ceil
from rx.topi._indexing import slice_length
from rx.topi._shape import Index, axis_of, dropped, tabulate

__all__ = ["arange", "eye", "full", "full_like", "meshgrid", "one_hot"]


def full(shape: Sequence[ScalarLike], dtype: str, fill_value: ScalarLike) -> Tensor:
    """A tensor with one value throughout."""
    return tabulate(as_tuple(shape), lambda _: fitted(dtype, fill_value), "T_full")


def full_like(x: Tensor, fill_value: ScalarLike) -> Tensor:
    """`full` with the shape and dtype of `x`."""
    return full(x.shape, x.dtype, fill_value)


def arange(
    start: ScalarLike, stop: ScalarLike = None, step: ScalarLike = 1, dtype: str = "float32"
) -> Tensor:
    """The values from `start` up to, but without, `stop`."""
    start, stop = unify(0, start) if stop is None else unify(start, stop)
    step = convert(step)
    if start.dtype.is_float or step.dtype.is_float:
        start, stop, step = (cast("float64", value) for value in (start, stop, step))
        length = maximum(cast(INT64, ceil((stop - start) / step)), 0)
    else:
        length = slice_length(start, stop, step)
    return tabulate([length], lambda index: cast(dtype, index[0] * step + start), "T_arange")


def eye(n: ScalarLike, m: ScalarLike = None, k: ScalarLike = 0, dtype: str = "float32") -> Tensor:
    """A matrix with ones on its diagonal number `k`, and zeros elsewhere."""
    one, zero = cast(dtype, 1), cast(dtype, 0)
    shape = [n, n if m is None else m]
    return tabulate(shape, lambda i: Select(i[0] == i[1] - k, one, zero), "eye")


def one_hot(
    indices: Tensor,
    on_value: ScalarLike,
    off_value: ScalarLike,
    depth: ScalarLike,
    axis: int,
    dtype: str,
) -> Tensor:
    """`on_value` at each index along a new axis of size `depth`, and `off_value` elsewhere."""
    axis = axis_of(axis, indices.ndim + 1)
    on, off = cast(dtype, on_value), cast(dtype, off_value)
    shape = [*indices.shape[:axis], depth, *indices.shape[axis:]]

    def element(index: Index) -> Select:
        return Select(cast(INT64, indices[dropped(index, [axis])]) == index[axis], on, off)

    return tabulate(shape, element, "T_one_hot")


def meshgrid(a_tuple: Sequence[Tensor], indexing: str) -> list[Tensor]:
    """Each vector repeated over the grid of all. With "xy", the first two axes are swapped."""
    axes = list(range(len(a_tuple)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [a_tuple[axis].shape[0] if a_tuple[axis].ndim else 1 for axis in axes]

    def spread(vector: Tensor, axis: int) -> Tensor:
        return tabulate(shape, lambda i: vector[i[axis : axis + vector.ndim]], "T_meshgrid")

    return list(map(spread, a_tuple, axes))
