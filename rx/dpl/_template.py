"""A rewrite rule written as two functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count

from rx.analysis import call_groups, reachable, referenced_names, used_vars
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    OBJECT,
    BaseCheckResult,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    Id,
    If,
    MatchCast,
    PrimValue,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    bindings_of,
    copy_with_new_vars,
    definable_variables,
    struct_info_base_check,
)
from rx.dpl._pattern import (
    CallPattern,
    DFPattern,
    ExprPattern,
    TupleGetItemPattern,
    TuplePattern,
    WildcardPattern,
)
from rx.ir import (
    ArgumentError,
    BaseFunc,
    GlobalVar,
    IRModule,
    KindError,
    UnknownNameError,
    UnsupportedError,
    structural_equal,
)
from rx.rewrite import Redirector

_ROLES = ("pattern", "replacement")


class Template:
    """The functions "pattern" and "replacement" of a module, and the private ones they call."""

    def __init__(self, mod: IRModule) -> None:
        source, replacement = (_function(mod, role) for role in _ROLES)
        _check_signatures(source, replacement)
        for name, func in mod.by_name.items():
            if name not in _ROLES and "global_symbol" in func.attrs:
                remedy = "give it `private=True`, so that it can be renamed in the target module"
                raise ArgumentError(f"the rewriter's `{name}` is publicly exposed", remedy)
        self.module = mod
        self._replacement = replacement
        self._sizes = definable_variables(param.struct_info for param in source.params)

        translator = _Translator(source)
        self.pattern = translator.pattern_for(source.body.body)
        self.parameters = [translator.pattern_for(param) for param in source.params]
        for param in source.params:
            if param.vid not in _live_variables(source):
                raise ArgumentError(
                    f"the pattern does not use its parameter `{param}`", "remove it"
                )

    def instantiate(
        self, arguments: Sequence[Expr], sizes: Mapping[ScalarVar, PrimExpr], mod: IRModule | None
    ) -> Expr:
        """The replacement's body for one match. What it calls is added to `mod`."""
        func = copy_with_new_vars(self._replacement)
        inliner = Redirector(self._add_callees(mod))
        own_sizes = definable_variables(param.struct_info for param in func.params)
        inliner.sizes.update(zip(own_sizes, (sizes[size] for size in self._sizes), strict=True))
        for param, argument in zip(func.params, arguments, strict=True):
            inliner.set_var_remap(param.vid, argument)
        return inliner.visit_with_new_scope(func.body)

    def _add_callees(self, mod: IRModule | None) -> dict[str, GlobalVar]:
        needed = reachable(self.module, referenced_names(self._replacement)) - set(_ROLES)
        added: dict[str, GlobalVar] = {}
        kernels = sorted(name for name in needed if not isinstance(self.module[name], Function))
        callees_first = (name for group in call_groups(self.module) for name in group)
        for name in (*kernels, *(name for name in callees_first if name in needed)):
            if mod is None:
                remedy = "apply the rewriter to an IRModule"
                raise ArgumentError(f"there is no module to add the function `{name}` to", remedy)
            func = self.module[name]
            if isinstance(func, Function):
                func = Redirector(added).rewrite(func)
            added[name] = _add_function(mod, name, func)
        return added


def _add_function(mod: IRModule, name: str, func: BaseFunc) -> GlobalVar:
    names = (f"{name}_{number}" if number else name for number in count())
    name = next(n for n in names if n not in mod or structural_equal(mod[n], func))
    if name not in mod:
        mod[name] = func
    return mod.get_global_var(name)


def _function(mod: IRModule, role: str) -> Function:
    if role not in mod:
        raise UnknownNameError(f"a rewriter needs a function named `{role}`")
    if not isinstance(mod[role], Function):
        raise KindError(f"a rewriter's `{role}` must be an `R.function`, not a kernel")
    return mod[role]  # type: ignore[no-any-return]


def _check_signatures(pattern: Function, replacement: Function) -> None:
    a, b = (
        FuncStructInfo([param.struct_info for param in func.params], OBJECT)
        for func in (pattern, replacement)
    )
    returns = struct_info_base_check(pattern.ret_struct_info, replacement.ret_struct_info)
    if not structural_equal(a, b, map_free_vars=True) or returns is BaseCheckResult.FAIL_L0:
        raise ArgumentError(
            "`pattern` and `replacement` must have the same signature, "
            f"but one is {pattern.struct_info} and the other {replacement.struct_info}"
        )


def _live_variables(func: Function) -> set[Id]:
    live = {var.vid for var in used_vars(func.body.body)}
    for binding in reversed(bindings_of(func.body)):
        if binding.var.vid in live:
            live.update(var.vid for var in used_vars(binding.value))
    return live


class _Translator:
    """Makes the pattern that matches what a function computes."""

    def __init__(self, func: Function) -> None:
        self._patterns: dict[Id, DFPattern] = {
            param.vid: WildcardPattern().has_struct_info(param.struct_info) for param in func.params
        }
        for binding in bindings_of(func.body):
            pattern = self.pattern_for(binding.value)
            if isinstance(binding, MatchCast):
                pattern = pattern.has_struct_info(binding.struct_info)
            self._patterns[binding.var.vid] = pattern

    def pattern_for(self, expr: Expr) -> DFPattern:
        if isinstance(expr, Var):
            return self._patterns[expr.vid]
        if isinstance(expr, Tuple):
            return TuplePattern(map(self.pattern_for, expr.fields))
        if isinstance(expr, TupleGetItem):
            return TupleGetItemPattern(self.pattern_for(expr.tuple_value), expr.index)
        if isinstance(expr, (ShapeExpr, PrimValue)):
            return WildcardPattern().has_struct_info(expr.struct_info)
        if isinstance(expr, (If, Function)):
            raise UnsupportedError("a pattern cannot hold an `if` or a function", span=expr.span)
        if not isinstance(expr, Call):
            return ExprPattern(expr)
        arguments = map(self.pattern_for, expr.args)
        call: DFPattern = CallPattern(self.pattern_for(expr.op), arguments, add_constraint=False)
        call = call.has_attr(expr.attrs) if expr.attrs else call
        return call.has_struct_info(expr.struct_info) if expr.sinfo_args else call
