"""Giving parameters other StructInfo, and following that through results and callers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rx.analysis import call_groups, referenced_names, well_formed
from rx.core import Function, Rewriter, StructInfo, Var, VarBinding, as_struct_info
from rx.ir import GlobalVar, IRModule, check_callback
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.transform._pass import StandardModulePass


@makes_pass
def UpdateParamStructInfo(sinfo_func: Callable[[Var], StructInfo | None]) -> Pass:
    """Give each parameter the StructInfo `sinfo_func(param)`, unless that is None.

    Bindings, results and callers are inferred again. It is an error if they no longer fit.
    """
    check_callback(sinfo_func, "`sinfo_func`", "param")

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


class Reinferrer(Rewriter):
    """Follows a function's new parameters, and its callees' new signatures, to its result."""

    def __init__(self, mod: IRModule, params: Sequence[Var]) -> None:
        super().__init__(mod)
        self.replacements.update({param.vid: param for param in params})

    def visit_global_var_(self, op: GlobalVar) -> GlobalVar:
        current = self.builder_.get().get_global_var(op.name_hint)
        return op if current.struct_info_ == op.struct_info_ else current

    def visit_var_binding_(self, binding: VarBinding) -> None:
        self.rebind(binding, self.new_value(binding))


def update_callees_first(mod: IRModule, update: Callable[[Function], Function]) -> IRModule:
    """Update each function after those that it calls, and have every mention see the result."""
    for group in call_groups(mod):
        for name in group:
            mod[name] = update(mod[name])
        for name in group:
            if not set(group).isdisjoint(referenced_names(mod[name])):
                mod[name] = Reinferrer(mod, ()).rewrite(mod[name])
    return mod


def refresh_callers(mod: IRModule) -> IRModule:
    """Infer calls again after their callees' StructInfo changed. A misfit is an error."""
    return update_callees_first(
        mod, lambda func: Reinferrer(mod, ()).rewrite(func) if referenced_names(func) else func
    )
