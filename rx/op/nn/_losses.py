"""Loss functions."""

from __future__ import annotations

from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith._poly import Dim
from rx.core._expr import Call, Expr
from rx.core._struct_info import StructInfo
from rx.ir._errors import BoundsError, ShapeError
from rx.ir._tensor import Array
from rx.op._attributes import choice, integer
from rx.op._define import Fusion, make_call, operator
from rx.op._numeric import widened
from rx.op._rule import Context, Tensor

__all__ = ["cross_entropy_with_logits", "nll_loss"]


def _infer_cross_entropy(ctx: Context, predictions: Tensor, labels: Tensor) -> StructInfo:
    dtype = ctx.same_dtype(predictions, labels)
    if predictions.dims is not None:
        pairs = zip(predictions.dims, labels.ranked(predictions.ndim), strict=True)
        for axis, (predicted, labelled) in enumerate(pairs):
            ctx.same(predicted, labelled, f"axis {axis} of {predictions} and of {labels}")
    return ctx.tensor((), dtype)


def _cross_entropy(predictions: Array, labels: Array) -> Any:
    batch = len(predictions) if predictions.ndim > 1 else 1
    return -np.sum(widened(predictions) * widened(labels)) / batch


@operator(
    "relax.nn.cross_entropy_with_logits",
    infer=_infer_cross_entropy,
    run=_cross_entropy,
    lower=lambda predictions, labels: topi.nn.cross_entropy_with_logits(predictions, labels),
    fusion=Fusion.REDUCTION,
)
def cross_entropy_with_logits(predictions: Expr, labels: Expr) -> Call:
    """`-sum(predictions * labels)` for log-probabilities, averaged over the batch if any."""
    return make_call(cross_entropy_with_logits, predictions, labels)


def _class_axis(ndim: int) -> int:
    return min(1, ndim - 1)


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
        classes = samples.pop(_class_axis(ndim))
        for axis, dim in enumerate(targets.ranked(ndim - 1)):
            describe = f"axis {axis + (axis > 0)} of {predictions} and axis {axis} of {targets}"
            samples[axis] = ctx.same(samples[axis], dim, describe)
        if weighted is not None:
            ctx.same(classes, weighted, f"the classes of {predictions} and of {weights}")
    return ctx.tensor(samples if reduction == "none" else (), dtype)


def _nll_loss(
    predictions: Array,
    targets: Array,
    weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int,
) -> Any:
    by_class = np.moveaxis(widened(predictions), _class_axis(predictions.ndim), -1)
    classes = by_class.shape[-1]
    is_counted = targets.astype(np.int64) != ignore_index
    chosen = targets[is_counted].astype(np.int64)
    if (stray := chosen[(chosen < 0) | (chosen >= classes)]).size:
        raise BoundsError(f"the target {stray[0]} is not one of the {classes} classes")
    scales = np.ones(len(chosen), by_class.dtype) if weights is None else widened(weights)[chosen]
    losses = np.zeros(targets.shape, by_class.dtype)
    losses[is_counted] = -by_class[is_counted][np.arange(len(chosen)), chosen] * scales
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / scales.sum()


def _lower_nll_loss(predictions: Any, targets: Any, weights: Any = None, **attrs: Any) -> Any:
    return topi.nn.nll_loss(predictions, targets, weights, **attrs)


@operator(
    "relax.nn.nll_loss",
    infer=_infer_nll_loss,
    run=_nll_loss,
    lower=_lower_nll_loss,
    fusion=Fusion.REDUCTION,
)
def nll_loss(
    predictions: Expr,
    targets: Expr,
    weights: Expr | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """Minus the log-probability that `predictions` gives each target class, weighted by class."""
    return make_call(
        nll_loss,
        *(predictions, targets),
        *(() if weights is None else (weights,)),
        reduction=choice(reduction, "reduction", ("none", "mean", "sum")),
        ignore_index=integer(ignore_index, "ignore_index"),
    )
