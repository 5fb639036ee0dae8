"""Operators that read shapes or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

from rx import op
from rx.arith import Dim, atoms, ceil_div, dim_max, dims_equal, negate, product, to_expr
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Value, converts
from rx.ir import BoundsError, ShapeError, UnsupportedError
from rx.tir import any as any_of


@converts("Shape")
def shape_of(g: Emitter, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.tensor(g.dims(x)[start:end])


@converts("Size")
def size(g: Emitter, x: Value) -> Value:
    return g.tensor(product(g.dims(x)))


@converts("Reshape")
def reshape(g: Emitter, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    dims = g.known(shape)
    if dims is None:
        return op.reshape(x, g.emit(op.tensor_to_shape(_resolved_shape(g, x, shape, allowzero))))
    if not allowzero and not all(isinstance(dim, int) and dim for dim in dims):
        dims = _with_zeros_copied(g, dims, g.dims(x))
    if 0 in dims and 0 not in g.dims(x):  # `R.reshape` would take it to copy.
        g.require(to_expr(product(g.dims(x))) == 0, "it is reshaped to a shape with a 0")
        return op.zeros(dims, g.dtype(x))
    return g.reshape(x, dims)


def _with_zeros_copied(g: Emitter, dims: list[Dim], source: list[Dim]) -> list[Dim]:
    """A 0 stands for the source's dimension, even one that is only 0 at run time."""
    if 0 in dims[len(source) :]:
        raise BoundsError(f"a 0 in {dims} has no dimension of {source} to copy")
    own = frozenset().union(*map(atoms, source))

    def extent(axis: int, dim: Dim, copied: Dim) -> Dim:
        if dim in (0, copied):
            return copied
        if g.proves(negate(dims_equal(dim, 0)) | dims_equal(copied, 0)):
            return dim
        if not atoms(dim) <= own:
            return dim + copied * dim_max(1 - dim, 0)
        # A size of the tensor itself stays plain. Where it is 0, a copy fits only beside a 0 or -1.
        others = dims[:axis] + dims[axis + 1 :]
        if not all(g.proves(other > 0) for other in others):
            usual = [to_expr(dim) != 0] + (
                [] if isinstance(copied, int) else [to_expr(copied) == 0]
            )
            g.require(any_of(*usual), "Reshape would take a size of 0 to copy a dimension")
        return dim

    return [*map(extent, range(len(dims)), dims, source), *dims[len(source) :]]


def _resolved_shape(g: Emitter, x: Value, shape: Value, allowzero: int) -> Value:
    """A run-time shape without its 0s that copy and its -1."""
    source, rank = g.dims(x), g.length(shape)
    if not allowzero:
        copied = g.tensor((source + [0] * rank)[:rank])
        shape = op.where(op.equal(shape, g.tensor(0)), copied, shape)
    others = op.maximum(op.abs(op.prod(shape)), g.tensor(1))
    return op.where(shape < 0, g.tensor(product(source)) // others, shape)


@converts("Flatten")
def flatten(g: Emitter, x: Value, *, axis: int = 1) -> Value:
    dims = g.dims(x)
    return g.reshape(x, [product(dims[:axis]), product(dims[axis:])])


def axis_mask(g: Emitter, axes: Value, rank: int) -> Value:
    """For each axis, whether a run-time vector lists it."""
    return g.by_axis(op.ones_like(axes), axes, [0] * rank) > 0


def _listed_last(mask: Value) -> Value:
    return op.argsort(op.astype(mask, "int32"), dtype="int64")


@converts("Squeeze")
def squeeze(g: Emitter, x: Value, axes: Value = None) -> Value:
    dims = g.dims(x)
    if axes is None:
        ones = [axis for axis, dim in enumerate(dims) if g.proves(dims_equal(dim, 1))]
        for dim in (dim for axis, dim in enumerate(dims) if axis not in ones):
            g.require(to_expr(dim) != 1, "Squeeze would drop this axis too, so give it `axes`")
        return op.squeeze(x, ones)
    if (known := g.numbers(axes)) is not None:
        return op.squeeze(x, known)
    order = _listed_last(axis_mask(g, axes, len(dims)))
    kept = op.strided_slice(order, [0], [0], [len(dims) - g.length(axes)])
    return op.reshape(x, g.sizes(op.take(g.tensor(dims), kept, 0)))


@converts("Unsqueeze")
def unsqueeze(g: Emitter, x: Value, axes: Value) -> Value:
    if (known := g.numbers(axes)) is not None:
        return op.expand_dims(x, known)
    dims = g.dims(x) + [1] * g.length(axes)
    places = _listed_last(axis_mask(g, axes, len(dims)))
    return op.reshape(x, g.sizes(g.by_axis(g.tensor(dims), places, [1] * len(dims))))


@converts("Transpose")
def transpose(g: Emitter, x: Value, *, perm: list[int] | None = None) -> Value:
    return op.permute_dims(x, perm)


@converts("Concat")
def concat(g: Emitter, *parts: Value, axis: int) -> Value:
    # PyTorch starts a cache as an empty vector, and joins that to tensors of any rank.
    filled = [part for part in parts if g.dims(part) != [0]] or [parts[0]]
    return op.concat(filled, axis) if filled[1:] else filled[0]


def pieces(g: Emitter, x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
    """`x` cut along an axis into parts of these sizes."""
    edges: list[Dim] = [0, *accumulate(sizes)]
    length = g.dims(x)[axis]
    if isinstance(excess := edges[-1] - length, int) and excess:
        raise ShapeError(f"parts of the sizes {list(sizes)} do not make an axis of {length}")
    if not isinstance(excess, int):
        g.require(to_expr(edges[-1]) == to_expr(length), "the parts must make up the axis")
    cuts = [edge for edge in edges[1:-1] if isinstance(edge, int)]
    if cuts and len(cuts) == len(sizes) - 1 and g.contents(g.twins.of(g.emit(x)).value) is None:
        parts = g.emit(op.split(x, cuts, axis))
        return [parts[i] for i in range(len(sizes))]
    return [op.strided_slice(x, [axis], [a], [b], None, length != 0) for a, b in pairwise(edges)]


@converts("Split")
def split(
    g: Emitter, x: Value, split: Value = None, *, axis: int = 0, num_outputs: int = 0
) -> Value:
    axis = g.axis(x, axis)
    if split is not None:
        return tuple(pieces(g, x, g.sizes(split), axis))
    length, count = g.dims(x)[axis], num_outputs or g.node.output_slots
    each = ceil_div(length, count)
    return tuple(pieces(g, x, [each] * (count - 1) + [length - each * (count - 1)], axis))


@converts("Expand")
def expand(g: Emitter, x: Value, shape: Value) -> Value:
    source, target = g.dims(x), g.sizes(shape)
    rank = max(len(source), len(target))
    pairs = zip(*([1] * (rank - len(dims)) + dims for dims in (source, target)), strict=True)
    dims = [_broadcast(g, have, wanted) for have, wanted in pairs]
    return x if dims == source else op.broadcast_to(x, dims)


def _broadcast(g: Emitter, have: Dim, wanted: Dim) -> Dim:
    if wanted in (1, have) or (isinstance(have, int) and have != 1):
        return have
    # A size gives way only if it is 1, and then it makes no difference if the other is 1 too.
    for size, other in ((wanted, have), (have, wanted)):
        if g.proves(negate(dims_equal(size, 1)) | dims_equal(other, 1)):
            return size
    sizes = g.tensor([have]), g.tensor([wanted])
    return g.sizes(op.where(op.equal(sizes[1], g.tensor(1)), *sizes))[0]


@converts("Tile")
def tile(g: Emitter, x: Value, repeats: Value) -> Value:
    return op.tile(x, g.numbers(repeats) or op.from_extents(*g.sizes(repeats)))


@converts("DepthToSpace")
def depth_to_space(
    g: Emitter, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    if mode == "CRD":
        return op.nn.pixel_shuffle(x, blocksize)
    (n, c, h, w), b = g.dims(x), blocksize
    blocks = op.permute_dims(op.reshape(x, [n, b, b, c // (b * b), h, w]), [0, 3, 4, 1, 5, 2])
    return op.reshape(blocks, [n, c // (b * b), h * b, w * b])


@converts("SpaceToDepth")
def space_to_depth(
    g: Emitter, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    (n, c, h, w), b = g.dims(x), blocksize
    order = [0, 1, 3, 5, 2, 4] if mode == "CRD" else [0, 3, 5, 1, 2, 4]
    blocks = op.permute_dims(op.reshape(x, [n, c, h // b, b, w // b, b]), order)
    return op.reshape(blocks, [n, c * b * b, h // b, w // b])


_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


@converts("Pad")
def pad(
    g: Emitter,
    x: Value,
    pads: Value,
    value: Value = None,
    axes: Value = None,
    *,
    mode: str = "constant",
) -> Value:
    if mode not in _PAD_MODES:
        raise UnsupportedError(f"the mode {mode!r}")
    rank, pads = g.rank(x), g.cast(pads, "int64")
    before, after = pieces(g, pads, [g.length(pads) // 2] * 2, 0)
    if axes is not None:
        before, after = (g.by_axis(widths, axes, [0] * rank) for widths in (before, after))
    fill = g.reshape(g.like(0 if value is None else value, x), [])
    widths, number = g.numbers(op.stack([before, after], 1)), g.constants(fill)
    is_plain = number and (g.dtype(x).is_float or float(number[0]) == number[0])
    if widths and number and is_plain and (mode == "constant" or min(widths) >= 0):
        return op.nn.pad(x, widths, _PAD_MODES[mode], float(number[0]))
    for axis in range(rank):
        low, high = (op.take(side, g.tensor(axis), 0) for side in (before, after))
        x = padded_axis(g, x, axis, low, high, mode, fill)
    return x


def padded_axis(
    g: Emitter, x: Value, axis: int, before: Value, after: Value, mode: str, fill: Value
) -> Value:
    """Pad by widths that are not constant, by gathering each element from its source."""
    if g.numbers(before) == g.numbers(after) == [0]:
        return x
    length, zero = g.tensor(g.dims(x)[axis]), g.tensor(0)
    source = op.arange(g.sizes(length + before + after)[0]) - before
    if mode == "constant":
        row = op.broadcast_to(fill, [1 if i == axis else n for i, n in enumerate(g.dims(x))])
        source = op.where(source < 0, length, op.minimum(source, length))
        return op.take(op.concat([x, row], axis), source, axis)
    # Negative widths crop first, and what is left of the axis is then extended.
    first = op.maximum(-before, zero)
    source, last = source - first, length + op.minimum(after, zero) - first - 1
    if mode == "reflect":
        period = op.maximum(2 * last, g.tensor(1))
        source = op.minimum(source % period, period - source % period)
    source = source % (last + 1) if mode == "wrap" else op.minimum(op.maximum(source, zero), last)
    return op.take(x, source + first, axis)
