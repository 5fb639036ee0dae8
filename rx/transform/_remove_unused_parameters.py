"""Dropping the parameters that a private function never reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from rx.analysis import (
    bindings_in,
    mentioned_symbolic_vars,
    needs,
    only_called_directly,
    operand_checks,
    shape_vars_in,
    uses,
)
from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Call,
    Function,
    PrimStructInfo,
    PrimValue,
    Rewriter,
    Var,
    bounds_of,
    definable_variables,
    sizes_given_by,
)
from rx.ir import GlobalVar, IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardModulePass, graph_functions


class _Signature(NamedTuple):
    original: Function
    kept: list[int]  # The positions of the parameters that stay.
    sizes: list[ScalarVar]  # What only the others defined. Each becomes a parameter.

    def sizes_in(self, call: Call) -> dict[ScalarVar, PrimExpr]:
        params = self.original.params
        patterns, names = [p.struct_info for p in params], [p.name_hint for p in params]
        return sizes_given_by(patterns, call.args, names)

    def function(self) -> Function:
        kept = [self.original.params[index] for index in self.kept]
        sizes = [Var(f"param_{size.name}", PrimStructInfo(value=size)) for size in self.sizes]
        return self.original._replace(params=(*kept, *sizes))


def RemoveUnusedParameters() -> Pass:
    """Remove unused parameters of private functions, and the arguments for them.

    A symbolic variable that only such a parameter defined is passed as a scalar.
    """

    def remove(mod: IRModule, context: PassContext) -> IRModule:
        changed = {}
        for name, calls in only_called_directly(mod).items():
            signature = _reduced(mod[name])
            can_pass = all(signature.sizes_in(c).keys() >= set(signature.sizes) for c in calls)
            is_shorter = can_pass and len(signature.kept) < len(mod[name].params)
            if is_shorter and not any(operand_checks(call, mod.by_name) for call in calls):
                changed[name] = signature
        mod.update({name: signature.function() for name, signature in changed.items()})
        for name, func in graph_functions(mod) if changed else ():
            mod[name] = _CallUpdater(mod, changed).rewrite(func)
        return mod

    return StandardModulePass(remove, PassInfo(0, "RemoveUnusedParameters"))


def _reduced(func: Function) -> _Signature:
    used = {var.vid for binding in bindings_in(func) for var in needs(binding)}
    used.update(var.vid for var in (*uses(func.body.body), *shape_vars_in(func.ret_struct_info)))
    used.update(v.vid for p in func.params if p.vid in used for v in shape_vars_in(p.struct_info))
    kept = [index for index, param in enumerate(func.params) if param.vid in used]
    params = tuple(func.params[index] for index in kept)
    lost = set(definable_variables(param.struct_info for param in func.params))
    lost -= set(definable_variables(param.struct_info for param in params))
    mentioned = [*mentioned_symbolic_vars(func._replace(params=params))]
    mentioned += (size for bound in bounds_of(func) for size in variables_in(bound.size))
    # The last to be mentioned comes first, as in TVM.
    return _Signature(
        func, kept, [size for size in reversed(dict.fromkeys(mentioned)) if size in lost]
    )


class _CallUpdater(Rewriter):
    def __init__(self, mod: IRModule, changed: Mapping[str, _Signature]) -> None:
        super().__init__(mod)
        self._changed = changed

    def visit_call_(self, op: Call) -> Any:
        signature = self._changed.get(op.op.name_hint) if isinstance(op.op, GlobalVar) else None
        if signature is None:
            return super().visit_call_(op)
        values = signature.sizes_in(op)
        args = [self.visit_expr(op.args[index]) for index in signature.kept]
        args += (PrimValue(values[size]) for size in signature.sizes)
        callee = self.builder_.get().get_global_var(op.op.name_hint)
        return Call(callee, args, op.attrs, op.sinfo_args, op.span)
