"""Margin losses. PyTorch's kernels count no margin that is NaN, but its decompositions would."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._precision import computes
from rx.frontend.torch._tensors import cast, dims_of, positions, reshape, with_trailing_axes

_NONE, _MEAN = 0, 1


def _rows(g: Importer, x: Expr) -> Any:
    return g.emit(reshape(x, [1, 1, *dims_of(x)][-2:]))


def _reduced(g: Importer, losses: Expr, reduction: int) -> Expr:
    if reduction == _NONE:
        return reshape(losses, g.dims)
    return op.mean(losses) if reduction == _MEAN else op.sum(losses)


@computes("multi_margin_loss")
def _multi_margin(
    g: Importer, x: Expr, target: Expr, power: int, margin: float, weight: Any, reduction: int
) -> Expr:
    rows = _rows(g, x)
    count, classes = dims_of(rows)
    target = reshape(g.unless(target, op.less(target, 0), "a class is negative"), [count, 1])
    gaps = g.emit(margin - op.gather_elements(rows, target, 1) + rows)
    counts = op.logical_and(op.greater(gaps, 0), op.not_equal(positions(classes), target))
    terms = gaps if power == 1 else op.square(gaps)
    terms = terms if weight is None else op.multiply(terms, op.take(op.flatten(weight), target, 0))
    return _reduced(g, op.mean(op.where(counts, terms, 0), [1]), reduction)


@computes("multilabel_margin_loss_forward")
def _multilabel_margin(g: Importer, x: Expr, target: Expr, reduction: int) -> tuple[Expr, Expr]:
    rows, labels = _rows(g, x), _rows(g, target)
    # A row's labels end at its first negative one.
    is_label = g.emit(op.equal(op.cumsum(op.less(labels, 0), 1), 0))
    labels = g.emit(op.where(is_label, labels, -1))
    hits = op.equal(with_trailing_axes(labels, 1), positions(dims_of(rows)[1]))
    is_target = g.emit(op.greater(op.sum(hits, [1]), 0))
    scores: Any = with_trailing_axes(op.gather_elements(rows, op.maximum(labels, 0), 1), 1)
    gaps = g.emit(1 - scores + op.expand_dims(rows, 1))
    is_pair = op.logical_and(
        with_trailing_axes(is_label, 1), op.expand_dims(op.logical_not(is_target), 1)
    )
    terms = op.where(op.logical_and(is_pair, op.greater(gaps, 0)), gaps, 0)
    losses = _reduced(g, op.mean(op.sum(terms, [1]), [1]), reduction)
    return losses, reshape(cast(is_target, g.working), dims_of(target))
