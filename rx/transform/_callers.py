"""Keeping calls in step with the functions whose signatures a pass changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from rx.analysis import call_groups, referenced_names
from rx.core import Call, Expr, Function, Rewriter, Var, VarBinding
from rx.ir import ArgumentError, GlobalVar, IRModule
from rx.transform._pass import graph_functions

Adapter: TypeAlias = Callable[[Sequence[Expr]], Sequence[Expr]]  # Old arguments to new ones.


def update_callers(mod: IRModule, adapters: Mapping[str, Adapter]) -> list[str]:
    """Rewrite the calls of functions that `mod` has in their new form. Name the callers."""
    callers = [n for n, f in graph_functions(mod) if adapters.keys() & referenced_names(f)]
    mod.update({name: _CallUpdater(mod, adapters).rewrite(mod[name]) for name in callers})
    return callers


class _CallUpdater(Rewriter):
    def __init__(self, mod: IRModule, adapters: Mapping[str, Adapter]) -> None:
        super().__init__(mod)
        self._adapters = adapters

    def visit_call_(self, op: Call) -> Any:
        if not (isinstance(op.op, GlobalVar) and op.op.name_hint in self._adapters):
            return super().visit_call_(op)
        args = self._adapters[op.op.name_hint]([self.visit_expr(arg) for arg in op.args])
        callee = self.builder_.get().get_global_var(op.op.name_hint)
        return Call(callee, args, op.attrs, op.sinfo_args, op.span)

    def visit_global_var_(self, op: GlobalVar) -> GlobalVar:
        if op.name_hint in self._adapters:
            raise ArgumentError(
                f"cannot change the parameters of `{op.name_hint}`, which is used as a value",
                "call it directly, or pass a function that calls it",
            )
        return op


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
