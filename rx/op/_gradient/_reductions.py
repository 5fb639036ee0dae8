"""Rules for operators that combine or order the elements along some axes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx.op._binary import equal, greater, logical_and
from rx.op._cast import astype
from rx.op._create import zeros_like
from rx.op._gradient._rules import RULES, Partials, dims, first, info, number, rule
from rx.op._indexing import scatter_elements
from rx.op._reshape import broadcast_to, expand_dims, flatten, flip, permute_dims, reshape
from rx.op._search import argsort, topk
from rx.op._statistics import cumprod, cumsum, mean, sum
from rx.op._ternary import where
from rx.op._unary import exp

Axes = Sequence[int] | None


def _axes(x: Any, axis: Axes) -> list[int]:
    rank = len(dims(x))
    return list(range(rank)) if axis is None else [each % rank for each in axis]


def _count(x: Any, axis: Axes) -> Any:
    return prod(dims(x)[each] for each in _axes(x, axis))


def _kept(reduced: Any, axis: Axes, keepdims: bool) -> Any:
    """A reduction's result, in a shape that broadcasts to its operand's."""
    return reduced if keepdims or not axis else expand_dims(reduced, axis)


def _over(g: Any, count: Any) -> Any:
    """`g / count`, where a narrow float may not hold the count."""
    dtype = info(g).dtype
    if dtype.working == dtype or (isinstance(count, int) and count <= 256):
        return g / number(count, g)
    return astype(_over(astype(g, dtype.working), count), dtype)


@rule("sum")
def _sum(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    return [broadcast_to(_kept(g, axis, keepdims), dims(x))]


@rule("mean")
def _mean(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials | None:
    return _sum(_over(g, _count(x, axis)), y, x, axis=axis, keepdims=keepdims)


@rule("variance")
def _variance(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    count, dtype = _count(x, axis), info(x).dtype
    if isinstance(count, int) and count and dtype.working == dtype:
        slope = number(2 / count, x) * x - number(2 / count**2, x) * sum(x, axis, True)
        return [_kept(g, axis, keepdims) * slope]
    wide: Any = x if dtype.working == dtype else astype(x, dtype.working)
    slope = _over((wide - mean(wide, axis, True)) * 2, count)
    return [_kept(g, axis, keepdims) * (slope if wide is x else astype(slope, dtype))]


@rule("std")
def _std(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials | None:
    """Equal elements have no spread to divide by, and get 0."""
    root = where(equal(y, number(0, y)), number(float("inf"), y), y)
    return _variance(number(0.5, g) * g / root, y, x, axis=axis, keepdims=keepdims)


@rule("max min median")
def _selected(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    """Elements that tie share the gradient. None equals a NaN, which thus passes back to all."""
    working = info(x).dtype.working
    chosen: Any = astype(equal(x, _kept(first(y), axis, keepdims)), working)
    return [astype(_kept(first(g), axis, keepdims), working) / sum(chosen, axis, True) * chosen]


@rule("prod")
def _prod(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    """The product of the others, without dividing by an element that may be 0."""
    reduced = _axes(x, axis)
    order = [*(each for each in _axes(x, None) if each not in reduced), *reduced]
    moved = permute_dims(x, order)
    rows = reshape(moved, [*dims(moved)[: len(order) - len(reduced)], _count(x, axis)])
    after = flip(cumprod(flip(rows, -1), -1, exclusive=True), -1)
    others = reshape(cumprod(rows, -1, exclusive=True) * after, dims(moved))
    return [_kept(g, axis, keepdims) * permute_dims(others, list(map(order.index, sorted(order))))]


def _from_here_on(terms: Any, axis: int, exclusive: bool) -> Any:
    return flip(cumsum(flip(terms, axis), axis, exclusive=exclusive), axis)


@rule("cumsum")
def _cumsum(g: Any, y: Any, x: Any, *, axis: int | None, exclusive: bool) -> Partials:
    if exclusive or info(g).dtype.working != info(g).dtype:
        later: Any = _from_here_on(g, axis or 0, exclusive)
    else:  # TVM's formula, whose subtraction would leave nothing of a narrow float's last sums.
        later = sum(g, axis, True) - cumsum(g, axis) + (flatten(g) if axis is None else g)
    return [astype(reshape(later, dims(x)) if axis is None else later, info(x).dtype)]


@rule("cumprod")
def _cumprod(g: Any, y: Any, x: Any, *, axis: int | None, exclusive: bool) -> Partials:
    """A row's first zero is left out of the products. The elements after it have no say."""
    values: Any = astype(flatten(x) if axis is None else x, info(g).dtype)
    along, zero, one = axis or 0, number(0, g), number(1, g)
    is_zero = equal(values, zero)
    is_late = greater(cumsum(astype(is_zero, "int64"), along, exclusive=True), 0)
    is_first = logical_and(is_zero, ~is_late)
    without = cumprod(where(is_first, one, values), along, exclusive=exclusive)
    early = _from_here_on(g * y, along, exclusive) / where(is_zero, one, values)
    at_zero = _from_here_on(g * without, along, exclusive)
    partial = where(is_first, at_zero, where(is_late, zero, early))
    return [reshape(partial, dims(x))]


@rule("sort")
def _sort(g: Any, y: Any, x: Any, *, axis: int, descending: bool) -> Partials:
    return [scatter_elements(zeros_like(x), argsort(x, axis, descending, "int64"), g, axis)]


@rule("topk")
def _topk(g: Any, y: Any, x: Any, *, k: int, axis: int, largest: bool) -> Partials:
    places = topk(x, k, axis, "indices", largest, "int64")
    return [scatter_elements(zeros_like(x), places, first(g), axis)]


@rule("nn.cross_entropy_with_logits")
def _cross_entropy(g: Any, y: Any, predictions: Any, labels: Any) -> Partials:
    g = _over(g, dims(labels)[0]) if len(dims(labels)) > 1 else g
    return [-g * labels, -g * predictions]


RULES["relax.nn.softmax"] = lambda g, y, x, *, axis: [(g - sum(g * y, axis, True)) * y]
RULES["relax.nn.log_softmax"] = lambda g, y, x, *, axis: [g - sum(g, axis, True) * exp(y)]
