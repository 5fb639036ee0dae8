"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith import Dim
from rx.core import Call, Expr, StructInfo
from rx.ir import ShapeError, as_text
from rx.op._definition import Trait, make_call, operator
from rx.op._numeric import accumulator, matrix_product, widened
from rx.op._rule import Context, Tensor, show
from rx.topi import Labels, einsum_labels, einsum_steps, einsum_terms

__all__ = ["einsum"]


def _infer_einsum(ctx: Context, operands: list[Tensor], *, subscripts: str) -> StructInfo:
    dtype = ctx.same_dtype(*operands) if operands else ""
    terms, output_term = einsum_terms(subscripts, len(operands))
    if "." in output_term and any(
        x.dims is None and "." in term for x, term in zip(operands, terms, strict=True)
    ):
        return ctx.tensor(None, dtype)
    inputs, output = einsum_labels(subscripts, [x.ndim for x in operands])
    sizes: dict[str, Dim] = {}
    for x, labels in zip(operands, inputs, strict=True):
        if x.dims is not None and x.ndim != len(labels):
            raise ShapeError(f"{subscripts!r} does not fit {x}, whose shape is {show(x.dims)}")
        own: dict[str, Dim] = {}
        for label, dim in zip(labels, x.ranked(len(labels)), strict=True):
            own[label] = ctx.same(own.get(label, dim), dim, f"the axes {label!r} of {x}")
        for label, dim in own.items():
            describe = partial("axis {!r} of {} with the other operands".format, label, x)
            (sizes[label],) = ctx.broadcast([sizes.get(label, 1)], [dim], describe)
    return ctx.tensor([sizes[label] for label in output], dtype)


def _arranged(array: Any, labels: Labels, wanted: Labels) -> Any:
    """Take diagonals, sum over the labels that are not wanted, and put the rest in order."""
    number = list(dict.fromkeys(labels)).index
    return np.einsum(array, list(map(number, labels)), list(map(number, wanted)))


def _contract(
    left: tuple[Any, Labels], right: tuple[Any, Labels], needed: set[str], sizes: dict[str, int]
) -> tuple[Any, Labels]:
    ours, theirs = dict.fromkeys(left[1]), dict.fromkeys(right[1])
    batch = [label for label in ours if label in theirs and label in needed]
    summed = [label for label in ours if label in theirs and label not in needed]
    rows = [label for label in ours if label not in theirs and label in needed]
    columns = [label for label in theirs if label not in ours and label in needed]

    def matrices(operand: tuple[Any, Labels], *groups: Labels) -> Any:
        arranged = _arranged(*operand, [label for group in groups for label in group])
        return arranged.reshape([prod(sizes[label] for label in group) for group in groups])

    product = matrix_product(
        matrices(left, batch, rows, summed), matrices(right, batch, summed, columns)
    )
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), labels


def _einsum(operands: Sequence[Any], *, subscripts: str) -> Any:
    inputs, output = einsum_labels(subscripts, [x.ndim for x in operands])
    sizes: dict[str, int] = {}
    for x, labels in zip(operands, inputs, strict=True):
        sizes |= {k: n for k, n in zip(labels, x.shape, strict=True) if n != 1 or k not in sizes}
    factors = [
        (np.broadcast_to(widened(x), [sizes[label] for label in labels]), labels)
        for x, labels in zip(operands, inputs, strict=True)
    ]
    result = factors[0]
    for position, needed in einsum_steps(inputs, output):
        result = _contract(result, factors[position], needed, sizes)
    return _arranged(*result, output)


def _lower_einsum(operands: Sequence[Any], *, subscripts: str) -> Any:
    if len(operands) > 2:  # One loop nest over all the axes would be far slower than the chain.
        return None
    return topi.einsum(subscripts, *(topi.cast_to(x, accumulator(x.dtype)) for x in operands))


@operator(
    "relax.einsum",
    infer=_infer_einsum,
    run=_einsum,
    lower=_lower_einsum,
    traits=Trait.ACCUMULATES | Trait.ON_BLAS,
)
def einsum(operands: Expr | Sequence[Expr], subscripts: str) -> Call:
    """Sums of products in NumPy's notation, such as "bij,bjk->bik"."""
    return make_call(einsum, operands, subscripts=as_text(subscripts, "`subscripts`"))
