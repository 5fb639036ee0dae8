"""Operators that read shapes, or that rearrange, pick and place elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Literal

from rx import op
from rx.arith import Dim, atoms, ceil_div, dim_max, dims_equal, negate, product, to_expr
from rx.core import Expr
from rx.frontend._tensors import padded
from rx.frontend.onnx._emitter import Emitter, Flag, Value, converts
from rx.ir import BoundsError, ShapeError, UnsupportedError
from rx.op import FAR_END
from rx.tir import any as any_of

_CHECK = "check: "  # ONNX has no assertion, so `to_onnx` names a Gather so that goes out of range.


@converts("Shape")
def shape_of(g: Emitter, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.tensor(g.dims(x)[start:end])


@converts("Size")
def size(g: Emitter, x: Value) -> Value:
    return g.tensor(product(g.dims(x)))


@converts("Reshape")
def reshape(g: Emitter, x: Value, shape: Value, *, allowzero: Flag = 0) -> Value:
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
    if abs(axis) > len(dims):
        raise BoundsError(f"axis {axis} is out of range for rank {len(dims)}")
    return g.reshape(x, [product(dims[:axis]), product(dims[axis:])])


def axis_mask(g: Emitter, axes: Value, rank: int) -> Value:
    """For each axis, whether a run-time vector lists it."""
    return g.by_axis(op.ones_like(axes), axes, [0] * rank) > 0


def _listed_last(mask: Value) -> Value:
    return op.argsort(op.astype(mask, "int32"), dtype="int64")


@converts("Squeeze")
def squeeze(g: Emitter, x: Value, axes: Value = None) -> Value:
    dims = g.dims(x)
    if not isinstance(axes, Expr) and not axes:
        ones = [axis for axis, dim in enumerate(dims) if g.proves(dims_equal(dim, 1))]
        for dim in (dim for axis, dim in enumerate(dims) if axis not in ones):
            g.require(to_expr(dim) != 1, "Squeeze would drop this axis too, so give it `axes`")
        return op.squeeze(x, ones)
    if g.dims(g.cast(axes, "int64")) == [0]:
        for dim in dims:  # ONNX Runtime drops each axis of size 1, and the specification none.
            g.require(to_expr(dim) != 1, "runtimes differ on what empty `axes` squeeze")
        return x
    if (known := g.numbers(axes)) is not None:
        sizes = [dims[g.axis(x, axis)] for axis in known]  # `R.squeeze` would keep a larger one.
        g.require_equal(sizes, [1] * len(sizes), "the sizes of squeezed axes")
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


@converts("Concat", before=4)
def concat_1(g: Emitter, *parts: Value, axis: int = 1) -> Value:
    return concat(g, *parts, axis=axis)


def pieces(g: Emitter, x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
    """`x` cut along an axis into parts of these sizes."""
    edges: list[Dim] = [0, *accumulate(sizes)]
    length = g.dims(x)[axis]
    excess, is_negative = edges[-1] - length, any(isinstance(n, int) and n < 0 for n in sizes)
    if is_negative or (isinstance(excess, int) and excess):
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
    g: Emitter, x: Value, split: Value = None, *, axis: int = 0, num_outputs: int | None = None
) -> Value:
    axis = g.axis(x, axis)
    length, count = g.dims(x)[axis], g.node.output_slots
    each = ceil_div(length, count)
    if split is not None:
        sizes = g.sizes(split)
    elif num_outputs is None:
        sizes = [each] * count
    else:
        sizes = [each] * (count - 1) + [length - each * (count - 1)]
    if wrong := {len(sizes), num_outputs} - {count, None}:
        raise ShapeError(f"it has {count} outputs for {wrong.pop()} parts")
    return tuple(pieces(g, x, sizes, axis))


@converts("Expand")
def expand(g: Emitter, x: Value, shape: Value) -> Value:
    source, target = g.dims(x), g.sizes(shape)
    rank = max(len(source), len(target))
    pairs = zip(*([1] * (rank - len(dims)) + dims for dims in (source, target)), strict=True)
    dims = [_broadcast(g, have, wanted) for have, wanted in pairs]
    return x if dims == source else op.broadcast_to(x, dims)


def _broadcast(g: Emitter, have: Dim, wanted: Dim) -> Dim:
    if wanted in (1, have):
        return have
    if isinstance(have, int) and have != 1:
        fits = any_of(to_expr(wanted) == 1, to_expr(wanted) == have)
        g.require(fits, f"a size of {have} cannot expand to {wanted}")
        return have
    # A size gives way only if it is 1, and then it makes no difference if the other is 1 too.
    for size, other in ((wanted, have), (have, wanted)):
        if g.proves(negate(dims_equal(size, 1)) | dims_equal(other, 1)):
            return size
    sizes = g.tensor([have]), g.tensor([wanted])
    return g.sizes(op.where(op.equal(sizes[1], g.tensor(1)), *sizes))[0]


@converts("Tile")
def tile(g: Emitter, x: Value, repeats: Value) -> Value:
    g.require_equal(g.dims(repeats), [g.rank(x)], "the shape of the repeats")
    return op.tile(x, g.numbers(repeats) or op.from_extents(*g.sizes(repeats)))


@converts("Tile", before=6)
def tile_1(g: Emitter, x: Value, tiles: Value, axis: Value) -> Value:
    repeats = [1] * g.rank(x)
    repeats[int(g.required(axis, "an axis")[0])] = int(g.required(tiles, "a count")[0])
    return op.tile(x, repeats)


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
    count = rank if axes is None else g.length(g.cast(axes, "int64"))
    before, after = pieces(g, pads, [count] * 2, 0)
    if axes is not None:
        before, after = (g.by_axis(widths, axes, [0] * rank) for widths in (before, after))
    fill = g.reshape(g.like(0 if value is None else value, x), [])
    widths, number = g.numbers(op.stack([before, after], 1)), g.constants(fill)
    is_plain = number and (g.dtype(x).is_float or float(number[0]) == number[0])
    if widths and number and is_plain and (mode == "constant" or min(widths) >= 0):
        return op.nn.pad(x, widths, _PAD_MODES[mode], float(number[0]))
    for axis in range(rank):
        low, high = (op.take(side, g.tensor(axis), 0) for side in (before, after))
        x = _padded_axis(g, x, axis, low, high, mode, fill)
    return x


@converts("Pad", before=2)
def pad_1(g: Emitter, x: Value, *, paddings: Sequence[int], **options: Any) -> Value:
    return pad(g, x, paddings, **options)


def _padded_axis(
    g: Emitter, x: Value, axis: int, before: Value, after: Value, mode: str, fill: Value
) -> Value:
    """Pad by widths that are not constant, by gathering each element from its source."""
    if g.numbers(before) == g.numbers(after) == [0]:
        return x
    length, zero = g.tensor(g.dims(x)[axis]), g.tensor(0)
    (size,) = g.sizes(length + before + after)
    if mode == "constant":
        return g.emit(padded(x, axis, size, before, fill))
    # Negative widths crop first, and what is left of the axis is then extended.
    first = op.maximum(-before, zero)
    source, last = op.arange(size) - before - first, length + op.minimum(after, zero) - first - 1
    if mode == "reflect":
        period = op.maximum(2 * last, g.tensor(1))
        source = op.minimum(source % period, period - source % period)
    source = source % (last + 1) if mode == "wrap" else op.minimum(op.maximum(source, zero), last)
    return op.take(x, source + first, axis)


# Slicing, gathering, scattering and searching


@converts("Slice")
def slice_(
    g: Emitter, x: Value, starts: Value, ends: Value, axes: Value = None, steps: Value = None
) -> Value:
    count = g.length(g.cast(starts, "int64"))
    axes = list(range(count)) if axes is None else axes
    steps = [1] * count if steps is None else steps
    known_axes, bounds = g.numbers(axes), [g.known(v) for v in (starts, ends, steps)]
    if known_axes is not None and None not in bounds and _is_forward(g, bounds[2]):
        return op.strided_slice(x, known_axes, *bounds)  # type: ignore[arg-type]
    dims = g.dims(x)
    if known_axes is None or None in bounds:
        wholes = (starts, 0), (ends, FAR_END), (steps, 1)
        first, last, step = (g.by_axis(v, axes, [whole] * len(dims)) for v, whole in wholes)
        if not _is_forward(g, bounds[2]):
            first = op.maximum(first, g.tensor([-dim for dim in dims]))
        sliced = op.dynamic_strided_slice(x, first, last, step)
        return sliced if known_axes is None else _with_other_axes_kept(g, sliced, x, known_axes)
    firsts, lasts, strides = (bound or [] for bound in bounds)
    rows = zip(firsts, strides, (dims[axis] for axis in known_axes), strict=True)
    return op.strided_slice(x, known_axes, [_start(g, *row) for row in rows], lasts, strides)


def _is_forward(g: Emitter, steps: list[Dim] | None) -> bool:
    return steps is not None and all(g.proves(step > 0) for step in steps)


def _start(g: Emitter, start: Dim, step: Dim, size: Dim) -> Dim:
    """Backwards from before the first element, ONNX takes that element, where Python takes none."""
    if g.proves((step > 0) | (start >= -1) | (start >= -size)):
        return start
    is_far = isinstance(start, int) and start < -FAR_END // 2
    return 0 if is_far or g.proves(start <= -size) else dim_max(start, -size)


def _with_other_axes_kept(g: Emitter, result: Value, x: Value, axes: list[int]) -> Value:
    """State that only some axes of `result` differ from those of `x`."""
    dims: list[Dim] = g.dims(x)
    for axis in axes:
        dims[axis] = g.dims(result)[axis]
    return g.reshape(result, dims)


@converts("Gather")
def gather(g: Emitter, x: Value, indices: Value, *, axis: int = 0) -> Value:
    fails = g.operand_of(indices, "relax.astype") if g.node.label.startswith(_CHECK) else None
    if fails is None or (g.dtype(fails), g.dims(fails), g.dims(x)) != ("bool", [], [1]):
        return op.take(x, indices, axis)
    holds = g.operand_of(fails, "relax.logical_not")
    reason = g.node.label.removeprefix(_CHECK)
    g.require(op.logical_not(fails) if holds is None else g.stated(holds), reason)
    return g.reshape(x, [])


@converts("GatherElements")
def gather_elements(g: Emitter, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return op.gather_elements(x, indices, axis)


@converts("GatherND")
def gather_nd(g: Emitter, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return op.gather_nd(x, indices, batch_dims)


def _scattered(
    g: Emitter, scatter: Callable[..., Value], x: Value, updates: Value, reduction: str
) -> Value:
    if reduction != "mean":
        return scatter(x, updates=updates, reduction="update" if reduction == "none" else reduction)
    exact = "int64" if g.dtype(x).is_int else "float64"
    wide, updates = g.cast(x, exact), g.cast(updates, exact)
    total = scatter(wide, updates=updates, reduction="add")
    count = scatter(op.ones_like(wide), updates=op.ones_like(updates), reduction="add")
    return g.like(total // count if exact == "int64" else total / count, x)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    g: Emitter, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    scatter = partial(op.scatter_elements, indices=indices, axis=axis)
    return _scattered(g, scatter, x, updates, reduction)


@converts("ScatterND")
def scatter_nd(
    g: Emitter, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return _scattered(g, partial(op.scatter_nd, indices=indices), x, updates, reduction)


@converts("TensorScatter")
def tensor_scatter(
    g: Emitter,
    cache: Value,
    update: Value,
    starts: Value = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis, dims = g.axis(cache, axis), g.dims(update)
    places = g.along(op.arange(dims[axis]), axis, len(dims))
    if starts is not None:
        g.require_equal(g.dims(starts), dims[:1], "the shape of the write indices")
        g.require_each(starts >= 0, f"`{g.node.name}` has a negative write index")
        places = places + g.along(starts, 0, len(dims))
    places = places % g.tensor(g.dims(cache)[axis]) if mode == "circular" else places
    return op.scatter_elements(cache, op.broadcast_to(places, dims), update, axis)


@converts("Compress")
def compress(g: Emitter, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = op.flatten(op.nonzero(g.reshape(condition, [product(g.dims(condition))])))
    return op.take(op.flatten(x), places, 0) if axis is None else op.take(x, places, axis)


@converts("NonZero")
def nonzero(g: Emitter, x: Value) -> Value:
    return op.nonzero(x)


@converts("Unique")
def unique(g: Emitter, x: Value, *, axis: int | None = None, sorted: Flag = 1) -> Value:
    wanted = [g.node.output_count > i for i in (1, 2, 3)]
    found = g.emit(op.unique(x, bool(sorted), *wanted, axis=axis))  # type: ignore[misc]
    if not any(wanted):
        return found
    return found[0], *(op.flatten(found[i]) for i in range(1, g.node.output_count))


@converts("TopK")
def top_k(
    g: Emitter, x: Value, k: Value, *, axis: int = -1, largest: Flag = 1, sorted: int = 1
) -> Value:
    """The results are in order, which every value of `sorted` allows."""
    (count,) = g.sizes(k)
    g.require(to_expr(count) <= g.dims(x)[g.axis(x, axis)], "`k` is more than the axis has")
    if isinstance(count, int) and count > 0:
        found = g.emit(op.topk(x, count, axis, largest=bool(largest), dtype="int64"))
        return found[0], found[1]
    order = op.argsort(x, axis, bool(largest), "int64")
    indices = op.strided_slice(order, [axis], [0], [count], assume_inbound=True)
    return op.gather_elements(x, indices, axis), indices


@converts("Trilu")
def trilu(g: Emitter, x: Value, k: Value = None, *, upper: Flag = 1) -> Value:
    k = g.reshape(g.cast(0 if k is None else k, "int64"), [])
    if (known := g.contents(k)) is not None:
        return (op.triu if upper else op.tril)(x, known[0])
    rows, columns = g.dims(x)[-2:]
    diagonal = op.arange(columns) - g.along(op.arange(rows), 0, 2)
    return op.where(diagonal >= k if upper else diagonal <= k, x, g.like(0, x))


def checked_lengths(g: Emitter, lengths: Value, batch: Dim, steps: Dim) -> Value:
    """The length of each sequence of a batch, in int64."""
    g.require_equal(g.dims(lengths), [batch], "the shape of the lengths")
    lengths = g.cast(lengths, "int64")
    fits = op.logical_and(lengths >= 0, lengths <= g.tensor(steps))
    g.require_each(fits, f"the lengths of `{g.node.name}` must be from 0 to {steps}")
    return lengths


@converts("ReverseSequence")
def reverse_sequence(
    g: Emitter,
    x: Value,
    lengths: Value,
    *,
    batch_axis: Literal[0, 1] = 1,
    time_axis: Literal[0, 1] = 0,
) -> Value:
    if batch_axis == time_axis:
        raise BoundsError("`batch_axis` and `time_axis` must differ")
    dims = g.dims(x)
    times = g.along(op.arange(dims[time_axis]), time_axis, len(dims))
    ends = g.along(
        checked_lengths(g, lengths, dims[batch_axis], dims[time_axis]), batch_axis, len(dims)
    )
    sources = op.where(times < ends, ends - 1 - times, times)
    return op.gather_elements(x, op.broadcast_to(sources, dims), time_axis)
