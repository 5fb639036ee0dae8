"""Tensors whose elements are only put in place: those of other tensors, or a few scalars."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import le
from typing import Any

from rx.arith import Poly, product
from rx.arith.builders import cast, ceildiv, convert, fitted, if_then_else, maximum, minimum, unify
from rx.arith.nodes import IntImm, PrimExpr, ScalarLike, Select
from rx.ir import INT64, ArgumentError, ShapeError, choice
from rx.te import Tensor
from rx.tir import as_tuple
from rx.tir.intrinsics import ceil
from rx.topi._precision import compared
from rx.topi._shape import (
    Axes,
    Index,
    axes_of,
    axis_of,
    dim_of,
    dropped,
    element_count,
    get_const_tuple,
    ravel,
    replaced,
    require_same,
    shortened,
    slice_length,
    spliced,
    tabulate,
    unravel,
)

__all__ = [
    "arange",
    "concatenate",
    "expand_dims",
    "eye",
    "flip",
    "full",
    "full_like",
    "meshgrid",
    "one_hot",
    "repeat",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "tile",
    "transpose",
    "trilu",
]

_LONGEST_CHAIN = 16


def reshape(a: Tensor, newshape: Sequence[ScalarLike]) -> Tensor:
    """The same elements, in row-major order, in another shape."""
    shape = list(map(convert, as_tuple(newshape)))
    before, after = (product(map(dim_of, s)) for s in (a.shape, shape))
    if isinstance(before, int) and isinstance(after, int) and before != after:
        raise ShapeError(f"cannot reshape {get_const_tuple(a.shape)} to {get_const_tuple(shape)}")

    def element(index: Index) -> Any:
        source: list[PrimExpr] = []
        for old, new in _matching_runs(a.shape, shape):
            position = ravel(index[new], shape[new])
            is_kept = len(a.shape[old]) == len(shape[new]) == 1
            source += [position] if is_kept else unravel(position, a.shape[old])
        return a[source]

    return tabulate(shape, element, "T_reshape")


def flattened(a: Tensor) -> Tensor:
    return reshape(a, [element_count(a.shape)])


def _matching_runs(
    old: Sequence[PrimExpr], new: Sequence[PrimExpr]
) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes into runs of equal size, so that each index depends on few others."""
    starts = 0, 0
    new_ends = {product(map(dim_of, new[:end])): end for end in range(1, len(new))}
    for end in range(1, len(old)):
        size = product(map(dim_of, old[:end]))
        if size not in (0, 1) and new_ends.get(size, 0) > starts[1]:
            yield slice(starts[0], end), slice(starts[1], new_ends[size])
            starts = end, new_ends[size]
    yield slice(starts[0], None), slice(starts[1], None)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in the given order, which by default is reversed."""
    order = list(reversed(range(a.ndim))) if axes is None else axes_of(axes, a.ndim)
    if sorted(order) != list(range(a.ndim)):
        raise ArgumentError(f"{order} is no order of {a.ndim} axes")
    shape = [a.shape[axis] for axis in order]
    return tabulate(shape, lambda i: a[replaced(i, order, i)], "T_transpose")


def squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    """Without the given axes of size 1, or without all of them."""
    axes = axes_of(axis, a.ndim)
    # A symbolic size is taken to be 1 only if the caller names its axis.
    axes = [
        n
        for n in axes
        if (d := dim_of(a.shape[n])) == 1 or (axis is not None and isinstance(d, Poly))
    ]
    kept = dropped(range(a.ndim), axes)
    return tabulate(
        dropped(a.shape, axes), lambda i: a[replaced([0] * a.ndim, kept, i)], "T_squeeze"
    )


def expand_dims(a: Tensor, axis: int | Sequence[int], num_newaxis: int = 1) -> Tensor:
    """With `num_newaxis` axes of size 1 at `axis`, or with one at each of a list of places."""
    if isinstance(axis, (list, tuple)):
        axes = axes_of(axis, a.ndim + len(axis))
    else:
        axes = [axis_of(axis, a.ndim + 1) + n for n in range(num_newaxis)]
    ones: list[ScalarLike] = [1] * (a.ndim + len(axes))
    shape = replaced(ones, dropped(range(len(ones)), axes), a.shape)
    return tabulate(shape, lambda i: a[dropped(i, axes)], "T_expand_dims")


def _last_reached(values: Sequence[PrimExpr], reached: Sequence[PrimExpr]) -> PrimExpr:
    """The last value whose condition holds. The first has none.

    A few make a chain, as in TVM. Many are halved, so each condition must imply those before it.
    """
    if not reached:
        return values[0]
    cut = len(values) - 1 if len(values) <= _LONGEST_CHAIN else len(values) // 2
    later = _last_reached(values[cut:], reached[cut:])
    return if_then_else(reached[cut - 1], later, _last_reached(values[:cut], reached[: cut - 1]))


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors joined along an axis."""
    first = a_tuple[0]
    axis = axis_of(axis, first.ndim)
    for other in a_tuple[1:]:
        require_same(dropped(first.shape, [axis]), dropped(other.shape, [axis]), "the other axes")
    ends = list(map(shortened, accumulate(tensor.shape[axis] for tensor in a_tuple)))

    def element(index: Index) -> Any:
        i, later = index[axis], list(zip(a_tuple[1:], ends, strict=False))
        values = [first[index], *(part[spliced(index, axis, i - start)] for part, start in later)]
        return _last_reached(values, [start <= i for _, start in later])

    return tabulate(spliced(first.shape, axis, ends[-1]), element, "T_concat")


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    first = tensors[0]
    axis = axis_of(axis, first.ndim + 1)
    for other in tensors[1:]:
        require_same(first.shape, other.shape, "the shapes")

    def element(index: Index) -> Any:
        inner = dropped(index, [axis])
        i, is_chain = index[axis], len(tensors) <= _LONGEST_CHAIN
        reached = [i == n if is_chain else i >= n for n in range(1, len(tensors))]
        return _last_reached([tensor[inner] for tensor in tensors], reached)

    return tabulate([*first.shape[:axis], len(tensors), *first.shape[axis:]], element, "T_stack")


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """The parts between the given indices, or that many parts of which the last are shorter."""
    axis = axis_of(axis, ary.ndim)
    size = ary.shape[axis]
    if isinstance(indices_or_sections, (int, IntImm)):
        sections = int(indices_or_sections)
        cuts = [ceildiv(size, sections) * n for n in range(1, sections)]
    else:
        cuts = list(indices_or_sections)
    bounds: list[ScalarLike] = [0, *(shortened(minimum(cut, size)) for cut in cuts), size]

    def part(start: ScalarLike, stop: PrimExpr) -> Tensor:
        return tabulate(
            spliced(ary.shape, axis, stop - start),
            lambda i: ary[spliced(i, axis, i[axis] + start)],
            "T_split",
        )

    return [part(*ends) for ends in pairwise(bounds)]


def tile(a: Tensor, reps: Sequence[ScalarLike]) -> Tensor:
    """The tensor repeated as a whole along each axis."""
    rank = max(a.ndim, len(reps))
    counts, sizes = ([*[1] * (rank - len(values)), *values] for values in (reps, a.shape))

    def element(index: Index) -> Any:
        own = zip(index[rank - a.ndim :], a.shape, strict=True)
        return a[[i % size if dim_of(size) != 0 else 0 for i, size in own]]

    return tabulate([n * size for n, size in zip(counts, sizes, strict=True)], element, "T_tile")


def repeat(a: Tensor, repeats: int, axis: int | None) -> Tensor:
    """Each element repeated along an axis, or each of the flattened tensor."""
    if axis is None:
        a, axis = flattened(a), 0
    axis = axis_of(axis, a.ndim)
    shape = spliced(a.shape, axis, a.shape[axis] * repeats)
    return tabulate(shape, lambda i: a[spliced(i, axis, i[axis] // (repeats or 1))], "T_repeat")


def flip(a: Tensor, axis: Axes = 0) -> Tensor:
    """The elements in reverse order along one or more axes."""
    axes = axes_of(axis, a.ndim)

    def element(index: Index) -> Any:
        return a[replaced(index, axes, (shortened(a.shape[n] - 1 - index[n]) for n in axes))]

    return tabulate(a.shape, element, "T_reverse_sequence")


def trilu(data: Tensor, k: ScalarLike, upper: bool) -> Tensor:
    """The triangle above or below diagonal `k` of the last two axes, and zeros elsewhere."""

    def element(index: Index) -> PrimExpr:
        row, column = index[-2:]
        # A `k` that only the run knows may be so large that a sum would overflow.
        diagonal, column = (row + k, column) if isinstance(dim_of(k), int) else (k, column - row)
        is_kept = compared(le, diagonal, column) if upper else compared(le, column, diagonal)
        return Select(is_kept, data[index], cast(data.dtype, 0))

    return tabulate(data.shape, element, "trilu")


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
    if choice(indexing, "indexing", ("ij", "xy")) == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [a_tuple[axis].shape[0] if a_tuple[axis].ndim else 1 for axis in axes]

    def spread(vector: Tensor, axis: int) -> Tensor:
        return tabulate(shape, lambda i: vector[i[axis : axis + vector.ndim]], "T_meshgrid")

    return list(map(spread, a_tuple, axes))
