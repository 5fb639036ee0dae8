"""Stating what a program assumes."""

from __future__ import annotations

from typing import Any

from rx.arith import as_claim, negate
from rx.core import Call, Expr, PrimStructInfo, StringImm, StructInfo, TensorStructInfo
from rx.ir import KindError, RunError, ShapeError
from rx.op._definition import Spelling, Trait, make_call, operator
from rx.op._rule import Context

__all__ = ["require"]


def _infer(ctx: Context, value: Expr, condition: Expr, message: Expr) -> StructInfo:
    sinfo: Any = condition.struct_info
    is_one = isinstance(sinfo, PrimStructInfo) or (
        isinstance(sinfo, TensorStructInfo) and sinfo.ndim == 0
    )
    if not is_one or sinfo.dtype != "bool":
        raise KindError(f"the condition must be one boolean, but `{condition}` is {sinfo}")
    if not isinstance(message, StringImm):
        raise KindError(f"the message must be a string, not `{message}`")
    if isinstance(sinfo, PrimStructInfo) and sinfo.value is not None:
        claim, scope = as_claim(sinfo.value), ctx.builder.scope
        # Not `ctx.require`, to which a claim that holds only for empty tensors is a mistake.
        if ctx.proves(negate(claim)):
            what = "the condition" if claim is False else f"`{claim}`"
            reason = f"{message.value}: " * bool(message.value)
            raise ShapeError(f"{reason}{what} can never hold{scope.explain(claim)}")
        if not ctx.proves(claim):
            scope.assume(claim)
    return value.struct_info


def _run(value: Any, condition: Any, message: str) -> Any:
    if not condition:
        raise RunError(message)  # The interpreter, which knows the sizes, adds what they are.
    return value


def _spell(call: Call) -> Spelling | None:
    if len(call.args) != 3 or not isinstance(message := call.args[2], StringImm):
        return None
    return "require", list(call.args[:2]), {"message": message.value} if message.value else {}


@operator(
    "relax.require",
    infer=_infer,
    run=_run,
    contents=lambda value, *_: value,
    spell=_spell,
    traits=Trait.VIEW | Trait.ALIAS | Trait.CHECKS,
)
def require(value: Any, condition: Any, message: str | Expr = "") -> Call:
    """The value, once the condition is checked. Later shapes may rely on it."""
    return make_call(require, value, condition, message)
