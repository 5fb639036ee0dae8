"""Giving parameters other StructInfo."""

from __future__ import annotations

from collections.abc import Callable

from rx.analysis import well_formed
from rx.core import Function, StructInfo, Var, as_struct_info
from rx.ir import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._callers import Reinferrer, update_callees_first
from rx.transform._pass import StandardModulePass


def UpdateParamStructInfo(sinfo_func: Callable[[Var], StructInfo | None]) -> Pass:
    """Give each parameter the StructInfo `sinfo_func(param)`, unless that is None.

    Bindings, results and callers are inferred again. It is an error if they no longer fit.
    """

    def update(mod: IRModule, context: PassContext) -> IRModule:
        def updated(func: Function) -> Function:
            wanted = ((param, sinfo_func(param)) for param in func.params)
            params = [Var(p.vid, as_struct_info(s), p.span) for p, s in wanted if s is not None]
            new = Reinferrer(mod, params).rewrite(func)
            if not params:
                return new
            return Function(new.params, new.body, None, new.is_pure, new.attrs, new.span)

        # A body may still mention a size that only the old parameters defined.
        well_formed(update_callees_first(mod, updated))
        return mod

    return StandardModulePass(update, PassInfo(1, "UpdateParamStructInfo"))
