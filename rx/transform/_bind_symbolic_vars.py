"""Giving symbolic variables values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rx.analysis import defined_symbolic_vars
from rx.arith.builders import convert, fitted
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import Function, Rewriter
from rx.ir import IRModule, KindError, UnknownNameError
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._callers import refresh_callers
from rx.transform._pass import StandardModulePass, find_function, graph_functions, resolve_keys


def BindSymbolicVars(binding_map: Mapping[Any, Any], func_name: str | None = None) -> Pass:
    """Replace symbolic variables, given by name or as variables, in one function or in all."""

    def bind(mod: IRModule, context: PassContext) -> IRModule:
        if func_name is not None:
            name, func = find_function(mod, func_name)
            mod[name] = bind_symbolic_vars(func, binding_map)
            return refresh_callers(mod)
        unused = dict(binding_map)
        for name, func in graph_functions(mod):
            own = {key for var in defined_symbolic_vars(func) for key in (var, var.name)}
            mod[name] = bind_symbolic_vars(func, {k: v for k, v in binding_map.items() if k in own})
            unused = {key: value for key, value in unused.items() if key not in own}
        if unused:
            raise UnknownNameError(f"no function has the symbolic variable `{next(iter(unused))}`")
        return refresh_callers(mod)

    return StandardModulePass(bind, PassInfo(1, "BindSymbolicVars"))


def bind_symbolic_vars(func: Function, binding_map: Mapping[Any, Any]) -> Function:
    if not binding_map:
        return func
    names = {var: var.name for var in defined_symbolic_vars(func)}
    values = resolve_keys(binding_map, names, "symbolic variable")
    rewriter = Rewriter()
    rewriter.sizes.update({var: _as_value_of(var, value) for var, value in values.items()})
    return rewriter.rewrite(func)


def _as_value_of(var: ScalarVar, value: Any) -> PrimExpr:
    if var.dtype.is_int and not convert(value).dtype.is_int:
        raise KindError(f"the value for `{var.name}` must be an integer, not `{value}`")
    return fitted(var.dtype, value.value if isinstance(value, IntImm) else value)
