"""Rules for operators that move elements, where a gather from their definition would be slow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

from rx.arith.builders import maximum
from rx.core import Tuple, TupleStructInfo
from rx.op._basics import to_vdevice
from rx.op._binary import equal, less
from rx.op._cast import astype
from rx.op._create import arange, full_like, ones_like, tril, triu, zeros, zeros_like
from rx.op._definition import call_op
from rx.op._gradient._rules import RULES, Partials, dims, info, number, rule, same
from rx.op._indexing import (
    gather_elements,
    gather_nd,
    index_put,
    index_tensor,
    scatter_elements,
    scatter_nd,
)
from rx.op._join import concat, split
from rx.op._reshape import broadcast_to, collapse_sum_to, flatten, permute_dims, reshape, squeeze
from rx.op._rule import fields
from rx.op._slicing import dynamic_strided_slice, slice_scatter, strided_slice
from rx.op._statistics import sum
from rx.op._ternary import where

RULES["relax.expand_dims"] = lambda g, y, x, *, axis: [squeeze(g, axis)]
RULES["relax.broadcast_to"] = lambda g, y, x, shape: [collapsed(g, dims(x))]
RULES["relax.triu"] = lambda g, y, x, k: [triu(g, k)]
RULES["relax.tril"] = lambda g, y, x, k: [tril(g, k)]
RULES["relax.with_shape"] = lambda g, y, x, shape: fields(g)[:1]
RULES["relax.value_of"] = lambda g, y, pair: [Tuple([g, Tuple([])])]
RULES["relax.grad.no_grad"] = lambda g, y, x: [None]


def collapsed(g: Any, shape: Sequence[Any]) -> Any:
    """The sum of a gradient over the axes along which its operand was broadcast."""
    own = dims(g)
    padded = [*[1] * (len(own) - len(shape)), *shape]
    pairs = list(zip(own, padded, strict=True))
    if all(same(size, wanted) or same(wanted, 1) for size, wanted in pairs):
        return collapse_sum_to(g, shape)
    # Only the run tells whether such a size is 1, so the copies get an axis of their own.
    copies = [1 if same(size, wanted) else size // maximum(wanted, 1) for size, wanted in pairs]
    apart = reshape(g, [size for pair in zip(copies, padded, strict=True) for size in pair])
    return reshape(sum(apart, list(range(0, 2 * len(own), 2))), shape)


@rule("collapse_sum_to collapse_sum_like")
def _collapse(g: Any, y: Any, x: Any, target: Any) -> Partials:
    return [broadcast_to(g, dims(x))]


@rule("reshape flatten squeeze nn.batch_flatten")
def _reshape(g: Any, y: Any, x: Any, *shape: Any) -> Partials:
    return [reshape(g, dims(x))]


@rule(
    "require builtin.stop_lift_params hint_on_device memory.ensure_zero_offset"
    " grad.start_checkpoint grad.end_checkpoint"
)
def _unchanged(g: Any, y: Any, *operands: Any) -> Partials:
    return [g]


@rule("to_vdevice")
def _to_vdevice(g: Any, y: Any, x: Any) -> Partials:
    return [to_vdevice(g, info(x).vdevice) if info(x).vdevice else g]


@rule("permute_dims")
def _permute_dims(g: Any, y: Any, x: Any, *, axes: Sequence[int] | None) -> Partials:
    order = [axis % len(axes) for axis in axes] if axes else None
    return [permute_dims(g, order and list(map(order.index, sorted(order))))]


@rule("concat")
def _concat(g: Any, y: Any, tensors: Any, *, axis: int | None) -> Partials | None:
    if axis is None:
        return None
    *starts, _ = ends = list(accumulate(dims(part)[axis] for part in fields(tensors)))
    if starts and all(isinstance(start, int) for start in starts):
        return [split(g, starts, axis)]
    bounds = zip([0, *starts], ends, strict=True)
    return [Tuple([strided_slice(g, [axis], [a], [b], assume_inbound=True) for a, b in bounds])]


@rule("split")
def _split(g: Any, y: Any, x: Any, *, axis: int, indices_or_sections: Any) -> Partials:
    if not isinstance(info(y), TupleStructInfo):
        return [g]
    places = () if isinstance(indices_or_sections, int) else indices_or_sections
    if list(places) == sorted(places) and min(places, default=0) >= 0:
        return [concat(g, axis)]
    parts = fields(split(_positions(x), places, axis))  # They may overlap.
    return _put_back(concat(fields(g), axis), x, concat(parts, axis), accumulate=True)


def _positions(x: Any) -> Any:
    return reshape(arange(0, prod(dims(x)), dtype="int64"), dims(x))


def _put_back(g: Any, x: Any, positions: Any, accumulate: bool = False) -> Partials:
    """`positions` says where in `x` each element of the result is from."""
    empty = zeros([prod(dims(x))], info(g).dtype)
    return [reshape(index_put(empty, [flatten(positions)], flatten(g), accumulate), dims(x))]


@rule("strided_slice")
def _slice(g: Any, y: Any, x: Any, *bounds: Any, **attrs: Any) -> Partials:
    axes, begins, ends, *steps = map(fields, bounds)
    step = getattr(info(steps[0][0]).value, "value", 0) if steps and axes else 1
    if len(axes) == 1 and step > 0:
        return [slice_scatter(zeros_like(x), g, begins[0], ends[0], step, int(info(axes[0]).value))]
    return _put_back(g, x, call_op("relax.strided_slice", _positions(x), *bounds, **attrs))


@rule("dynamic_strided_slice")
def _dynamic_slice(g: Any, y: Any, x: Any, begin: Any, end: Any, strides: Any) -> Partials:
    return _put_back(g, x, dynamic_strided_slice(_positions(x), begin, end, strides))


@rule("slice_scatter")
def _slice_scatter(g: Any, y: Any, x: Any, part: Any, *bounds: Any, axis: int) -> Partials:
    start, end, step = bounds
    taken = strided_slice(g, [axis], [start], [end], [step])
    return [slice_scatter(g, zeros_like(part), start, end, step, axis), taken]


@rule("nn.pad")
def _pad(g: Any, y: Any, x: Any, *, pad_width: Sequence[int], pad_mode: str) -> Partials | None:
    if pad_mode != "constant" or min(pad_width, default=-1) < 0:
        return None
    begins = pad_width[::2]
    ends = [begin + size for begin, size in zip(begins, dims(x), strict=True)]
    return [strided_slice(g, list(range(len(ends))), begins, ends, assume_inbound=True)]


@rule("take")
def _take(g: Any, y: Any, x: Any, indices: Any, *, axis: int | None, mode: str) -> Partials | None:
    if mode != "fast":
        return None
    return [call_op("relax.grad.take_backward", g, x, indices, axis=axis, mode="")]


@rule("scatter_elements")
def _scatter_elements(
    g: Any, y: Any, x: Any, indices: Any, updates: Any, *, axis: int, reduction: str
) -> Partials:
    def scatter(data: Any, values: Any, how: str) -> Any:
        return scatter_elements(data, indices, values, axis, how)

    gather = partial(gather_elements, indices=indices, axis=axis)
    return _scattered(g, y, x, updates, reduction, scatter, gather)


@rule("scatter_nd")
def _scatter_nd(g: Any, y: Any, x: Any, indices: Any, updates: Any, *, reduction: str) -> Partials:
    def scatter(data: Any, values: Any, how: str) -> Any:
        return scatter_nd(data, indices, values, how)

    return _scattered(g, y, x, updates, reduction, scatter, partial(gather_nd, indices=indices))


@rule("index_put")
def _index_put(g: Any, y: Any, x: Any, indices: Any, updates: Any, *, accumulate: bool) -> Partials:
    def scatter(data: Any, values: Any, how: str) -> Any:
        return index_put(data, indices, values)

    gather = partial(index_tensor, indices=indices)
    return _scattered(g, y, x, updates, "add" if accumulate else "update", scatter, gather)


def _scattered(
    g: Any,
    y: Any,
    x: Any,
    updates: Any,
    reduction: str,
    scatter: Callable[[Any, Any, str], Any],
    gather: Callable[[Any], Any],
) -> Partials:
    """`gather` reads the places that `scatter` writes. Several updates may meet in one place."""
    zero, one, shape = number(0, g), number(1, g), dims(gather(g))
    is_whole = len(shape) == len(dims(updates)) and all(map(same, shape, dims(updates)))
    values: Any = updates if is_whole else broadcast_to(updates, shape)
    if reduction == "add":
        of_x, of_values = g, gather(g)
    elif reduction == "mean":
        of_x = g / scatter(ones_like(x), ones_like(values), "add")
        of_values = gather(of_x)
    elif reduction == "update":  # Only the update that stays has a say.
        numbers = _positions(values)
        winners = scatter(full_like(x, -1, "int64"), numbers, "update")
        of_x = where(less(winners, 0), g, zero)
        of_values = where(equal(gather(winners), numbers), gather(g), zero)
    elif reduction == "mul":  # The product of the others, of which any may be 0.
        zeros_x, zeros_v = (astype(equal(part, zero), "int64") for part in (x, values))
        safe_x, safe_v = (where(equal(part, zero), one, part) for part in (x, values))
        product, count = g * scatter(safe_x, safe_v, "mul"), scatter(zeros_x, zeros_v, "add")
        of_x = where(equal(count, zeros_x), product / safe_x, zero)
        of_values = where(equal(gather(count), zeros_v), gather(product) / safe_v, zero)
    else:  # Those that tie for the extreme share the gradient.
        won_x, won_v = (
            astype(equal(*pair), info(g).dtype) for pair in ((x, y), (values, gather(y)))
        )
        share = g / scatter(won_x, won_v, "add")
        of_x, of_values = share * won_x, gather(share) * won_v
    return [of_x, None, of_values if is_whole else collapsed(of_values, dims(updates))]
