"""Giving values to parameters and to symbolic variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from rx.analysis import defined_symbolic_vars
from rx.arith.builders import convert, fitted
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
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
from rx.ir import ArgumentError, IRModule, KindError, UnknownNameError, suggest
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.transform._pass import (
    StandardModulePass,
    find_function,
    graph_functions,
    require_no_callers,
)
from rx.transform._reinfer import refresh_callers

Key = TypeVar("Key")


@makes_pass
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
    given = _resolve_keys(binding_map, names, "parameter")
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


@makes_pass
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
    values = _resolve_keys(binding_map, names, "symbolic variable")
    rewriter = Rewriter()
    rewriter.sizes.update({var: _as_value_of(var, value) for var, value in values.items()})
    return rewriter.rewrite(func)


def _as_value_of(var: ScalarVar, value: Any) -> PrimExpr:
    if var.dtype.is_int and not convert(value).dtype.is_int:
        raise KindError(f"the value for `{var.name}` must be an integer, not `{value}`")
    return fitted(var.dtype, value.value if isinstance(value, IntImm) else value)


def _resolve_keys(values: Mapping[Any, Any], names: Mapping[Key, str], noun: str) -> dict[Key, Any]:
    """The values for a function's variables, each given either as itself or by its name."""
    if not hasattr(values, "items"):
        raise KindError(f"expected a mapping from each {noun} to its value, not {values!r}")
    by_name: dict[str, list[Key]] = {}
    for var, name in names.items():
        by_name.setdefault(name, []).append(var)
    resolved: dict[Key, Any] = {}
    for key, value in values.items():
        matches = by_name.get(key, []) if isinstance(key, str) else [key] * (key in names)
        if not matches:
            remedy = suggest(key, by_name) if isinstance(key, str) else ""
            known = f"it has {', '.join(list(by_name)[:10]) or 'none'}"
            raise UnknownNameError(f"the function has no {noun} `{key}`", remedy or known)
        if matches[1:]:
            remedy = "give the variable itself, not its name"
            raise ArgumentError(f"the function has {len(matches)} {noun}s named `{key}`", remedy)
        if matches[0] in resolved:
            raise ArgumentError(f"the {noun} `{key}` is given two values")
        resolved[matches[0]] = value
    return resolved
