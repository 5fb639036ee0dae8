"""Loss functions."""

from __future__ import annotations

from rx import topi
from rx.arith import Dim
from rx.core import Call, Expr, StructInfo
from rx.ir import ShapeError, choice
from rx.op._definition import Trait, composite, make_call, operator
from rx.op._rule import Context, Tensor

__all__ = ["cross_entropy_with_logits", "nll_loss"]


def _infer_cross_entropy(ctx: Context, predictions: Tensor, labels: Tensor) -> StructInfo:
    dtype = ctx.same_dtype(predictions, labels)
    if predictions.dims is not None:
        ctx.same_dims(predictions.dims, predictions, labels)
    return ctx.tensor((), dtype)


@composite(
    "relax.nn.cross_entropy_with_logits",
    _infer_cross_entropy,
    lambda predictions, labels: topi.nn.cross_entropy_with_logits(predictions, labels),
)
def cross_entropy_with_logits(predictions: Expr, labels: Expr) -> Call:
    """`-sum(predictions * labels)` for log-probabilities, averaged over the batch if any."""
    return make_call(cross_entropy_with_logits, predictions, labels)


def _infer_nll_loss(
    ctx: Context,
    predictions: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
) -> StructInfo:
    targets.expect("int")
    dtype = predictions.dtype if weights is None else ctx.same_dtype(predictions, weights)
    weighted = None if weights is None else weights.ranked(1)[0]
    if predictions.ndim == 0:
        raise ShapeError(f"{predictions} is a scalar, but it needs an axis of classes")
    samples: list[Dim] | None = None
    if predictions.dims is not None or targets.dims is not None:
        ndim = targets.ndim + 1 if predictions.dims is None else predictions.ndim
        samples = list(predictions.ranked(ndim))
        classes = samples.pop(min(1, ndim - 1))
        for axis, dim in enumerate(targets.ranked(ndim - 1)):
            describe = f"axis {axis + (axis > 0)} of {predictions} and axis {axis} of {targets}"
            samples[axis] = ctx.same(samples[axis], dim, describe)
        if weighted is not None:
            ctx.same(classes, weighted, f"the classes of {predictions} and of {weights}")
    return ctx.tensor(samples if reduction == "none" else (), dtype)


@operator(
    "relax.nn.nll_loss",
    infer=_infer_nll_loss,
    lower=lambda x, targets, weights=None, **attrs: topi.nn.nll_loss(x, targets, weights, **attrs),
    traits=Trait.ACCUMULATES,
)
def nll_loss(
    predictions: Expr,
    targets: Expr,
    weights: Expr | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """Minus the log-probability that `predictions` gives each target class, weighted by class."""
    operands = [predictions, targets] if weights is None else [predictions, targets, weights]
    choice(reduction, "reduction", ("none", "mean", "sum"))
    return make_call(nll_loss, *operands, reduction=reduction, ignore_index=ignore_index)
