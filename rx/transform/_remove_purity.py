"""Allowing later passes to put impure calls into pure functions."""

from __future__ import annotations

from typing import Any

from rx.analysis import FORCE_PURE
from rx.core import Binding, Call, Function, Rewriter
from rx.ir import Op
from rx.ir.transform import Pass, PassInfo
from rx.transform._pass import StandardFunctionPass


def RemovePurityChecking() -> Pass:
    """Mark pure functions "relax.force_pure", and unwrap the calls that promise purity.

    Calls inside dataflow blocks keep their wrappers, so run `ToNonDataflow` first.
    """
    return StandardFunctionPass(
        lambda func, mod, _: _Unwrapper(mod).rewrite(func), PassInfo(0, "RemovePurityChecking")
    )


class _Unwrapper(Rewriter):
    def visit_function_(self, op: Function) -> Any:
        return super().visit_function_(op.with_attr(FORCE_PURE, True) if op.is_pure else op)

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        is_operator = isinstance(call, Call) and isinstance(call.op, Op)
        if not is_operator or self.builder_.current_block_is_dataflow():
            return call
        if call.op.name in ("relax.call_pure_packed", "relax.call_inplace_packed"):
            call = Call(call.args[0], call.args[1:], None, call.sinfo_args, call.span)
        elif call.op.name == "relax.invoke_pure_closure":
            call = call._replace(op=Op.get("relax.invoke_closure"))
        return self.builder_.normalize(call)
