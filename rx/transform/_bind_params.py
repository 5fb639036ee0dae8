"""Giving parameters values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rx.core import (
    LOWER_BOUND,
    OBJECT,
    UPPER_BOUND,
    BindingBlock,
    Expr,
    Function,
    MatchCast,
    Rewriter,
    SeqExpr,
    Var,
    bounds_of,
    convert_to_expr,
    definable_variables,
    sizes_given_by,
    with_bounds,
)
from rx.ir import IRModule, KindError
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardModulePass, find_function, require_no_callers, resolve_keys


def BindParams(func_name: str, params: Mapping[str | Var, Any]) -> Pass:
    """Replace parameters of one function, given by name or as variables, by constants."""

    def bind(mod: IRModule, context: PassContext) -> IRModule:
        name, func = find_function(mod, func_name)
        if params:
            require_no_callers(mod, name)
        mod[name] = bind_params(func, params)
        return mod

    return StandardModulePass(bind, PassInfo(0, "BindParams"))


def bind_params(func: Function, binding_map: Mapping[Any, Any]) -> Function:
    names = {param: param.name_hint for param in func.params}
    given = resolve_keys(binding_map, names, "parameter")
    bound = [param for param in func.params if param in given]
    values = [_as_value(given[param], names[param]) for param in bound]
    kept = [param for param in func.params if param not in given]

    rewriter = Rewriter()
    patterns = [param.struct_info for param in bound]
    rewriter.sizes.update(sizes_given_by(patterns, values, [names[param] for param in bound]))
    defined = {*rewriter.sizes, *definable_variables(param.struct_info for param in kept)}
    casts = []
    for param, value in zip(bound, values, strict=True):
        if defined.issuperset(definable_variables([param.struct_info])):
            rewriter.set_var_remap(param.vid, value)
        else:  # Only the value itself, at run time, can define these symbolic variables.
            casts.append(MatchCast(param, value, param.struct_info))

    attrs = {k: v for k, v in func.attrs.items() if k not in (LOWER_BOUND, UPPER_BOUND)}
    if attrs.get("num_input", 0) > len(kept):
        attrs["num_input"] = sum(param not in given for param in func.params[: attrs["num_input"]])
    body = SeqExpr([BindingBlock(casts), *func.body.blocks], func.body.body)
    result = OBJECT if casts else func.ret_struct_info  # The body's StructInfo will refine it.
    bounds = [b._replace(size=rewriter.visit_prim_expr(b.size)) for b in bounds_of(func)]
    func = rewriter.rewrite(Function(kept, body, result, func.is_pure, attrs, func.span))
    return with_bounds(func, bounds) if bounds else func


def _as_value(value: Any, name: str) -> Expr:
    expr = convert_to_expr(value)
    if expr.struct_info_ is None:
        raise KindError(f"the value for `{name}` has no StructInfo", "give a constant or a shape")
    return expr
