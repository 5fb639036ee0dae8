"""Lowering operators to kernels."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from rx.analysis import Aliases
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    Expr,
    ExternFunc,
    Function,
    Id,
    Rewriter,
    Tuple,
    Var,
    VarBinding,
)
from rx.ir import Error, IRModule, KindError, Op, Trait, check_callback, register_op_attr, set_field
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.op import display_name
from rx.rewrite import mere_checks
from rx.runtime import Origin
from rx.transform._pass import StandardModulePass, as_names, graph_functions

Legalizer = Callable[[BlockBuilder, Call], Expr]
Sparing = Callable[[Function], Callable[[Binding], bool]]  # Which bindings of a function stay.


@makes_pass
def LegalizeOps(
    customize_legalize_map: Mapping[str, Legalizer] | None = None,
    skip_ops: Iterable[str] | None = None,
    enable_warning: bool = False,
) -> Pass:
    """Replace operators by calls of kernels. Those that are not loops stay as they are.

    customize_legalize_map: For an operator's name, a function `(builder, call)` to use in place
        of its own lowering. Operators in what it returns are lowered in turn.
    skip_ops: The names of operators to leave.
    enable_warning: Whether to warn of each operator that stays.
    """
    rules: dict[Op, Legalizer | None] = {}
    for name, rule in (customize_legalize_map or {}).items():
        check_callback(rule, f"the lowering of {name}", "builder", "call")
        rules[Op.get(name)] = rule
    rules |= {Op.get(name): None for name in as_names(skip_ops)}
    return _legalizer(lambda mod: _Lowerer(mod, rules, enable_warning, _none_spared))


def _none_spared(func: Function) -> Callable[[Binding], bool]:
    return lambda binding: False


def legalizer_for_build(spared: Sparing = _none_spared) -> Pass:
    """`LegalizeOps`, which leaves some bindings as they are, and keeps every check of sizes."""

    def make(mod: IRModule) -> _Lowerer:
        lowerer = _Lowerer(mod, {}, False, spared)
        lowerer.builder_.asserts_inequalities = True
        return lowerer

    return _legalizer(make)


def _legalizer(make: Callable[[IRModule], _Lowerer]) -> Pass:
    def legalize(mod: IRModule, context: PassContext) -> IRModule:
        lowerer = make(mod)
        for name, function in graph_functions(mod):
            # Another compiler owns a function with "Codegen", and needs its operators.
            if "Codegen" not in function.attrs:
                mod[name] = lowerer.rewrite(function)
        return mod

    return StandardModulePass(legalize, PassInfo(0, "LegalizeOps"))


def register_legalize(op_name: str, legal_func: Legalizer | None = None) -> Any:
    """Register how `LegalizeOps` lowers an operator. Also a decorator."""
    if legal_func is None:
        return partial(register_legalize, op_name)
    check_callback(legal_func, f"the lowering of {op_name}", "builder", "call")
    return register_op_attr(op_name, "FLegalize", legal_func)


class _Lowerer(Rewriter):
    def __init__(
        self, mod: IRModule, rules: dict[Op, Legalizer | None], warn: bool, spared: Sparing
    ) -> None:
        super().__init__(mod)
        self._rules = rules
        self._warn = warn
        self._sparing = spared
        self._in_progress: set[Op] = set()
        self._aliases = Aliases(mod.by_name)
        self._mere_checks: set[Id] = set()
        self._origin: Origin | None = None  # Of the outermost operator in progress.

    def rewrite(self, func: Function) -> Function:
        # An unused kernel call would be dropped, and its operator's check with it.
        self._mere_checks = mere_checks(func, self._aliases)
        self._is_spared = self._sparing(func)
        return super().rewrite(func)

    def new_value(self, binding: Binding) -> Any:
        value = super().new_value(binding)
        if (
            type(value) is not Call
            or binding.var.vid in self._mere_checks
            or self._is_spared(binding)
        ):
            return value
        if type(value.op) is Op and not self._in_progress:
            self._origin = Origin(display_name(value.op), value.span or binding.span)
        lowered = self._lowered(value)
        if type(lowered) is Call and lowered is not value and lowered.span is None:
            set_field(lowered, "span", self._origin)
        elif isinstance(lowered, (Var, Tuple)) and (
            self._aliases.touched_by(binding.var) or self._aliases.touched_by(value)
        ):
            return value  # It may be an operand under another name, which a write would reach.
        return lowered

    def _lowered(self, call: Call) -> Expr:
        callee = call.op
        # A rule may fall back on the operator that it is lowering.
        if not isinstance(callee, Op) or callee in self._in_progress:
            return call
        rule = self._rules.get(callee, callee.get_attr("FLegalize"))
        lowered = call if rule is None else self._apply(rule, callee, call)
        stays = isinstance(lowered, Call) and lowered.op is callee and callee not in self._rules
        if self._warn and stays and not callee.has_trait(Trait.CALLS):
            warnings.warn(f"LegalizeOps leaves `{callee.name}` as it is", stacklevel=1)
        return lowered

    def _apply(self, rule: Legalizer, callee: Op, call: Call) -> Expr:
        builder = self.builder_
        is_dataflow = builder.current_block_is_dataflow()
        builder.begin_block(is_dataflow)
        try:
            result = rule(builder, call)
            if not isinstance(result, Expr):
                raise KindError(f"the lowering of `{callee.name}` returned {result!r}, no Expr")
            result = builder.normalize(result)
        except Error as error:
            raise error.at(call.span) from None
        emitted = builder.end_block().bindings
        self._in_progress.add(callee)
        for binding in emitted:
            if type(binding.value) is Call and binding.value.span is None:
                set_field(binding.value, "span", self._origin)
            if isinstance(binding, VarBinding):
                self.visit_binding(binding)
            else:
                builder.emit_normalized(binding)
        if emitted or type(result) is not Call:
            result = self.visit_expr(result)
        if type(result) is Call:
            result = self._lowered(result)
        self._in_progress.remove(callee)
        return _keeping_purity(callee, result)


def _keeping_purity(callee: Op, result: Expr) -> Expr:
    """A pure operator stays pure when it becomes the call of a registered function."""
    if (
        callee.get_attr("FPurity")
        and isinstance(result, Call)
        and isinstance(result.op, ExternFunc)
    ):
        operands = [result.op, *result.args]
        return Call(Op.get("relax.call_pure_packed"), operands, None, result.sinfo_args)
    return result
