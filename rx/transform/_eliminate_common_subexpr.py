"""Computing equal values once."""

from __future__ import annotations

from rx.core._expr import Function
from rx.ir._module import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.rewrite._common_subexpr import eliminate_common_subexpr
from rx.transform._pass import StandardFunctionPass

__all__ = ["EliminateCommonSubexpr"]


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Bind a repeated pure value to the variable that has it already, and use that one.

    With `call_only`, only calls count. `CanonicalizeBindings` removes the aliases that are left.
    """

    def eliminate(func: Function, mod: IRModule, context: PassContext) -> Function:
        return eliminate_common_subexpr(func, mod, call_only)

    return StandardFunctionPass(eliminate, PassInfo(1, "EliminateCommonSubexpr"))
