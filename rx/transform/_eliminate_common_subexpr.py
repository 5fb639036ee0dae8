"""Computing equal values once."""

from __future__ import annotations

from rx.analysis import Aliases
from rx.core import Function
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo
from rx.rewrite import eliminate_common_subexpr
from rx.transform._pass import alias_aware_pass


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Bind a repeated pure value to the variable that has it already, and use that one.

    With `call_only`, only calls count. `CanonicalizeBindings` removes the aliases that are left.
    """

    def eliminate(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        return eliminate_common_subexpr(func, aliases, mod, call_only)

    return alias_aware_pass(eliminate, PassInfo(1, "EliminateCommonSubexpr"))
