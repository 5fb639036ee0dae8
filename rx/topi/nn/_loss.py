"""Loss functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx import tir
from rx.arith.builders import cast, div, if_then_else, not_equal
from rx.arith.nodes import PrimExpr
from rx.ir import INT64
from rx.te import Tensor
from rx.topi._algebra import Algebra, composite
from rx.topi._precision import widened
from rx.topi._reduction import reduce_over
from rx.topi._shape import Index, tabulate

__all__ = ["cross_entropy_with_logits", "nll_loss"]


def _total(shape: Sequence[PrimExpr], term: Callable[[Index], PrimExpr], name: str) -> PrimExpr:
    if not shape:
        return term(())
    return reduce_over(shape, None, lambda i, axes: tir.sum(term(i), axes), name)()  # type: ignore[no-any-return]


@composite()
def cross_entropy_with_logits(ops: Algebra, predictions: Any, labels: Any) -> Any:
    """`-sum(predictions * labels)`, averaged over the first axis if there are several."""
    total = -ops.sum(predictions * labels, list(range(labels.ndim)))
    return total / ops.full((), labels.shape[0], labels.dtype) if labels.ndim > 1 else total


def nll_loss(
    predictions: Tensor, targets: Tensor, weights: Tensor | None, reduction: str, ignore_index: int
) -> Tensor:
    """Minus each target's log-probability. `reduction` is "none", "sum" or "mean"."""
    dtype = predictions.dtype

    def if_counted(index: Index, term: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
        target = cast(INT64, targets[index])
        return if_then_else(not_equal(target, ignore_index), term(target), 0)

    def scale(target: PrimExpr) -> Any:
        return widened(cast(dtype, 1) if weights is None else weights[target])

    def loss(i: Index) -> PrimExpr:
        return if_counted(i, lambda t: -widened(predictions[(*i[:1], t, *i[1:])]) * scale(t))

    if reduction == "none":
        return tabulate(targets.shape, lambda i: cast(dtype, loss(i)), "nll_loss")
    total = _total(targets.shape, loss, "total")
    if reduction == "mean":
        total = div(total, _total(targets.shape, lambda i: if_counted(i, scale), "weight"))
    return tabulate((), lambda _: cast(dtype, total), "nll_loss")
