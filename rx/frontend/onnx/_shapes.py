"""Operators that read shapes or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from rx import op
from rx.arith import Dim, ceil_div, dims_equal, negate, product
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Value, converts
from rx.ir import BoundsError, ShapeError, UnsupportedError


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
    if not allowzero and 0 in dims:
        source = g.dims(x)
        if 0 in dims[len(source) :]:
            raise BoundsError(f"a 0 in {dims} has no dimension of {source} to copy")
        dims = [source[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    return op.reshape(x, dims)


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
        # A symbolic size is taken not to be 1. If it is, the rank would depend on the input.
        return op.squeeze(x, [axis for axis, dim in enumerate(dims) if dim == 1])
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
    cuts = [edge for edge in edges[1:-1] if isinstance(edge, int)]
    if cuts and len(cuts) == len(sizes) - 1 and g.known(x) is None:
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
    length, count = g.dims(x)[axis], num_outputs or g.node.output_count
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
def depth_to_space(g: Emitter, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if mode == "CRD":
        return op.nn.pixel_shuffle(x, blocksize)
    (n, c, h, w), b = g.dims(x), blocksize
    blocks = op.permute_dims(op.reshape(x, [n, b, b, c // (b * b), h, w]), [0, 3, 4, 1, 5, 2])
    return op.reshape(blocks, [n, c // (b * b), h * b, w * b])


@converts("SpaceToDepth")
def space_to_depth(g: Emitter, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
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
    widths, number = g.numbers(op.stack([before, after], 1)), g.numbers(fill)
    if widths and number and (mode == "constant" or min(widths) >= 0):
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
        is_inside = g.along(op.logical_and(source >= 0, source < length), axis, g.rank(x))
        return op.where(is_inside, op.take(x, source, axis, "clip"), fill)
    # Negative widths crop first, and what is left of the axis is then extended.
    first = op.maximum(-before, zero)
    source, last = source - first, length + op.minimum(after, zero) - first - 1
    if mode == "reflect":
        period = op.maximum(2 * last, g.tensor(1))
        source = op.minimum(source % period, period - source % period)
    source = source % (last + 1) if mode == "wrap" else op.minimum(op.maximum(source, zero), last)
    return op.take(x, source + first, axis)
