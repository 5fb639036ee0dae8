"""Sums of products, and the subscripts of `einsum` that describe them."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from rx import tir
from rx.arith.builders import cast
from rx.arith.nodes import PrimExpr
from rx.ir import ArgumentError, count
from rx.te import Tensor, reduce_axis
from rx.topi._elementwise import broadcast_index, broadcast_shape
from rx.topi._shape import Index, axes_of, dropped, replaced, require_same, tabulate

__all__ = ["einsum", "matmul", "tensordot"]


def matmul(
    a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False, out_dtype: str = ""
) -> Tensor:
    """NumPy's `a @ b`, after swapping the last two axes of those operands that ask for it."""

    def ordered(items: Sequence[Any], swap: bool) -> tuple[Any, ...]:
        return (*items[:-2], *reversed(items[-2:])) if swap else tuple(items)

    a_shape, b_shape = ordered(a.shape, transp_a), ordered(b.shape, transp_b)
    require_same(a_shape[-1:], b_shape[-2:][:1], "the inner dimensions of a product")
    batch = broadcast_shape(a_shape[:-2], b_shape[:-2])
    rows, columns = a_shape[-2:-1], b_shape[1:][-1:]
    k = reduce_axis((0, a_shape[-1]), "k")

    def element(index: Index) -> Any:
        outer, own = index[: len(batch)], index[len(batch) :]
        left = (*broadcast_index(a_shape[:-2], batch, outer), *own[: len(rows)], k)
        right = (*broadcast_index(b_shape[:-2], batch, outer), k, *own[len(rows) :])
        x, y = a[ordered(left, transp_a)], b[ordered(right, transp_b)]
        return tir.sum(cast(out_dtype, x) * cast(out_dtype, y) if out_dtype else x * y, k)

    return tabulate([*batch, *rows, *columns], element, "matmul")


def tensordot(a: Tensor, b: Tensor, axes: int | Sequence[Any]) -> Tensor:
    """The sum of products over a pair of lists of axes, or over that many of the adjacent ones."""
    if isinstance(axes, int):
        axes = list(range(a.ndim - axes, a.ndim)), list(range(axes))
    a_axes, b_axes = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    sizes = [a.shape[axis] for axis in a_axes]
    require_same(sizes, [b.shape[axis] for axis in b_axes], "the inner dimensions of a product")
    inner = [reduce_axis((0, size), f"k{n}") for n, size in enumerate(sizes)]

    def load(x: Tensor, summed: list[int], outer: Index) -> Any:
        return x[replaced(x.shape, [*dropped(range(x.ndim), summed), *summed], [*outer, *inner])]

    def element(index: Index) -> Any:
        cut = a.ndim - len(inner)
        return tir.sum(load(a, a_axes, index[:cut]) * load(b, b_axes, index[cut:]), inner)

    return tabulate([*dropped(a.shape, a_axes), *dropped(b.shape, b_axes)], element, "T_tensordot")


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    """NumPy's `einsum`, as one loop nest."""
    terms, kept = einsum_labels(subscripts, [x.ndim for x in operand])
    sizes: dict[str, PrimExpr] = {}
    for term, x in zip(terms, operand, strict=True):
        for label, extent in zip(term, x.shape, strict=True):
            sizes[label] = broadcast_shape([sizes.get(label, extent)], [extent])[0]
    inner = {c: reduce_axis((0, size), f"k_{c}") for c, size in sizes.items() if c not in kept}

    def element(index: Index) -> Any:
        at = dict(zip(kept, index, strict=True)) | inner
        factors = (
            x[broadcast_index(x.shape, [sizes[c] for c in term], tuple(at[c] for c in term))]
            for term, x in zip(terms, operand, strict=True)
        )
        value = reduce(operator.mul, factors)
        return tir.sum(value, list(inner.values())) if inner else value

    return tabulate([sizes[label] for label in kept], element, "T_einsum")


Labels = list[str]  # One for each axis. The axes of "..." are "0", "1" and so on from the right.
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def einsum_terms(subscripts: str, operands: int) -> tuple[list[str], str]:
    """The term of each operand and of the output, with "." for an ellipsis."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    for term in (*inputs, output):
        if not _TERM.fullmatch(term):
            raise ArgumentError(f"{term!r} in {subscripts!r} must be letters and at most one '...'")
    if len(inputs) != operands:
        raise ArgumentError(
            f"{subscripts!r} is for {count(len(inputs), 'operand')}, but is given {operands}"
        )
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        output = "..." + "".join(once)
    for label in filter(str.isalpha, output):
        if label not in left or output.count(label) > 1:
            raise ArgumentError(
                f"the output's {label!r} in {subscripts!r} is repeated or in no input"
            )
    return [term.replace("...", ".") for term in inputs], output.replace("...", ".")


def _expanded(term: str, ndim: int) -> Labels:
    before, ellipsis, after = term.partition(".")
    hidden = ndim - len(before) - len(after) if ellipsis else 0
    return [*before, *map(str, reversed(range(hidden))), *after]


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    terms, output = einsum_terms(subscripts, len(ranks))
    inputs = list(map(_expanded, terms, ranks))
    hidden = {label for labels in inputs for label in labels if label.isdigit()}
    return inputs, _expanded(output, len(output) - 1 + len(hidden))


def einsum_steps(inputs: Sequence[Labels], output: Labels) -> Iterator[tuple[int, set[str]]]:
    """Each operand to multiply the first by, in turn, and the labels that are needed after it.

    The order decides where an infinity meets a zero or its opposite.
    """
    held, pending = set(inputs[0]), dict(enumerate(inputs[1:], 1))
    while pending:
        # The operand that shares the most axes comes next, which avoids outer products.
        chosen = max(pending, key=lambda i: len(held.intersection(pending[i])))
        held.update(pending.pop(chosen))
        held &= set(output).union(*pending.values())
        yield chosen, set(held)
