"""Losses. Call one on variables, or on their StructInfo, for the function that computes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx import op
from rx.arith import variables_in
from rx.core import BlockBuilder, Expr, Function, Rewriter, StructInfo, Var, as_struct_info
from rx.ir import ArgumentError, ShapeError

__all__ = ["CategoricalCrossEntropyLoss", "CrossEntropyLoss", "L1Loss", "Loss", "MSELoss"]

Described = Var | StructInfo


class Loss:
    """A subclass's `__call__` gives a function of the predictions and then the targets.

    num_backbone_outputs: How many of that function's parameters are predictions.
    reduction: "mean", "sum" or "none".
    """

    def __init__(self, loss_name: str, num_backbone_outputs: int, reduction: str = "mean") -> None:
        if reduction not in ("mean", "sum", "none"):
            raise ArgumentError(f"unknown reduction {reduction!r}", 'use "mean", "sum" or "none"')
        self._loss_name, self._reduction = loss_name, reduction
        self.num_backbone_outputs = num_backbone_outputs

    def _with_reduction(self, expr: Expr) -> Expr:
        if self._reduction == "none":
            return expr
        return op.mean(expr) if self._reduction == "mean" else op.sum(expr)

    def _function(self, formula: Callable[..., Expr], **described: Described | None) -> Function:
        given = {name: x for name, x in described.items() if x is not None}
        names = [x.name_hint if isinstance(x, Var) else name for name, x in given.items()]
        infos = [x.struct_info if isinstance(x, Var) else as_struct_info(x) for x in given.values()]
        # Sizes of one name are one size, as in a signature. Else a batch of 1 would broadcast.
        renamer, named = Rewriter(), dict[str, Any]()
        for size in (size for info in infos for size in variables_in(info)):
            renamer.sizes[size] = named.setdefault(size.name, size)
        params = list(map(Var, names, map(renamer.visit_struct_info, infos)))
        bb = BlockBuilder()
        with bb.function(self._loss_name, params):
            with bb.dataflow():
                loss = bb.emit_output(formula(*params))
            bb.emit_func_output(loss)
        return bb.get()[self._loss_name]  # type: ignore[no-any-return]


def _require_same_shape(predictions: Any, targets: Any) -> None:
    """A column and a row would broadcast to a matrix, and the loss would be of all pairs."""
    first, second = predictions.struct_info, targets.struct_info
    pairs = zip(first._normal_dims() or (), second._normal_dims() or (), strict=False)
    if first.ndim != second.ndim or any(type(a) is type(b) is int and a != b for a, b in pairs):
        message = f"the predictions are {first}, but the targets are {second}"
        raise ShapeError(message, "give them the same rank and shape")


class _Distance(Loss):
    def __call__(self, predictions: Described, targets: Described) -> Function:
        return self._function(self._formula, predictions=predictions, targets=targets)

    def _formula(self, predictions: Var, targets: Var) -> Expr:
        _require_same_shape(predictions, targets)
        return self._with_reduction(self._of(op.subtract(predictions, targets)))

    def _of(self, difference: Expr) -> Expr:
        raise NotImplementedError


class L1Loss(_Distance):
    """The absolute difference of each element."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("l1_loss", 1, reduction)

    def _of(self, difference: Expr) -> Expr:
        return op.abs(difference)


class MSELoss(_Distance):
    """The squared difference of each element."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("mse_loss", 1, reduction)

    def _of(self, difference: Expr) -> Expr:
        return op.multiply(difference, difference)


class _Classification(Loss):
    def __init__(self, loss_name: str, reduction: str, ignore_index: int) -> None:
        super().__init__(loss_name, 1, reduction)
        self.ignore_index = ignore_index

    def __call__(
        self, predictions: Described, targets: Described, weights: Described | None = None
    ) -> Function:
        """weights: One for each class."""
        return self._function(
            self._formula, predictions=predictions, targets=targets, weights=weights
        )

    def _formula(self, predictions: Any, targets: Any, weights: Var | None = None) -> Expr:
        logarithms = op.nn.log_softmax(predictions, 1 if predictions.struct_info.ndim > 2 else -1)
        return op.nn.nll_loss(logarithms, targets, weights, self._reduction, self.ignore_index)


class CrossEntropyLoss(_Classification):
    """Of logits and the numbers of their classes. The classes are the second axis, if there is one.

    ignore_index: A target that counts for nothing.
    """

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__("cross_entropy_loss", reduction, ignore_index)


class CategoricalCrossEntropyLoss(_Classification):
    """Of logits and probabilities of their shape. "mean" is over all elements, classes included.

    ignore_index: If it is a class, each row stands for its likeliest, as for `CrossEntropyLoss`.
    """

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__("categorical_cross_entropy_loss", reduction, ignore_index)

    def _formula(self, predictions: Any, targets: Any, weights: Var | None = None) -> Expr:
        _require_same_shape(predictions, targets)
        sinfo = predictions.struct_info
        if self.ignore_index >= 0:
            if sinfo.ndim != 2:
                raise ShapeError(f"`ignore_index` needs a matrix of predictions, not {sinfo}")
            classes = op.reshape(op.argmax(targets, 1), [sinfo.shape[0]])
            return super()._formula(predictions, classes, weights)
        surprise = op.negative(op.nn.log_softmax(predictions))
        terms = op.multiply(surprise, op.astype(targets, sinfo.dtype))
        return self._with_reduction(terms if weights is None else op.multiply(terms, weights))
