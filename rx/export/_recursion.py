"""Recognising the functions that are loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rx.core import Binding, Call, Expr, Function, If, SeqExpr, Var, bindings_of


class TailRecursion(NamedTuple):
    """A function that ends in a branch, one arm of which ends by calling the function again."""

    before: Sequence[Binding]
    condition: Expr
    repeats_if: bool
    step: Sequence[Binding]
    arguments: Sequence[Expr]
    otherwise: SeqExpr


def tail_recursion(function: Function, is_itself: Callable[[Expr], bool]) -> TailRecursion | None:
    before, branch = _split_at_result(function.body)
    if not isinstance(branch, If):
        return None
    arms = {True: branch.true_branch, False: branch.false_branch}
    for taken, arm in arms.items():
        step, call = _split_at_result(arm)
        if isinstance(call, Call) and is_itself(call.op):
            return TailRecursion(before, branch.cond, taken, step, call.args, arms[not taken])
    return None


def _split_at_result(seq: SeqExpr) -> tuple[Sequence[Binding], Any]:
    """The value that a sequence ends with, under whatever names, and the bindings before it."""
    bindings, result = list(bindings_of(seq)), seq.body
    while bindings and isinstance(result, Var) and bindings[-1].var.vid is result.vid:
        result = bindings.pop().value
    return bindings, result
