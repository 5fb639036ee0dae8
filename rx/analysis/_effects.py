"""What a value does besides giving its result, and when it can be computed."""

from __future__ import annotations

from rx.analysis._interface import inputs_and_weights
from rx.analysis._symbolic import mentioned_symbolic_vars
from rx.analysis._variables import bindings_in, free_vars, walk
from rx.core import (
    Binding,
    Call,
    Expr,
    Function,
    MatchCast,
    Var,
    definable_variables,
    is_impure_call,
)
from rx.ir import GlobalVar, KindError, Op, Trait

__all__ = ["computable_at_compile_time", "contains_impure_call"]


def contains_impure_call(expr: Expr, own_name: Var | GlobalVar | None = None) -> bool:
    """Whether running an expression, or a function's body, may have a side effect.

    Calls of `own_name` do not count, nor do the bodies of functions that are only defined.
    """
    if own_name is not None and not isinstance(own_name, (Var, GlobalVar)):
        raise KindError(f"`own_name` must be a Var or a GlobalVar, not {type(own_name).__name__}")
    return any(
        type(node) is Call and is_impure_call(node) and not _is_named(node.op, own_name)
        for node in walk(expr.body if isinstance(expr, Function) else expr, into_functions=False)
    )


def _is_named(callee: Expr, name: Var | GlobalVar | None) -> bool:
    if isinstance(callee, Var):
        return isinstance(name, Var) and callee.vid is name.vid
    return isinstance(callee, GlobalVar) and callee == name


def has_effect(value: Expr) -> bool:
    """Whether binding a value in normal form may have a side effect."""
    if type(value) is Call:
        return is_impure_call(value)
    return type(value) is not Function and contains_impure_call(value)


def calls_operator_with(trait: Trait, value: Expr) -> bool:
    return type(value) is Call and type(value.op) is Op and value.op.has_trait(trait)


class KnownEarly:
    """The variables, of both kinds, that a function's weights determine."""

    def __init__(self, func: Function) -> None:
        _, self.weights = inputs_and_weights(func)
        self._known: set[object] = {weight.vid for weight in self.weights}
        self._known.update(definable_variables(weight.struct_info for weight in self.weights))
        self._late = set(definable_variables(p.struct_info for p in func.params)) - self._known

    def admit(self, binding: Binding) -> bool:
        """Whether a binding needs only what is known. If so, what it defines is known too."""
        patterns = [binding.struct_info] if isinstance(binding, MatchCast) else []
        sizes = set(definable_variables(patterns)) - self._late
        is_known = (
            all(var.vid in self._known for var in free_vars(binding.value))
            and all(v in self._known or v in sizes for v in mentioned_symbolic_vars(binding))
            and not has_effect(binding.value)
        )
        if is_known:
            self._known |= {binding.var.vid, *sizes}
        else:
            self.refuse(binding)
        return is_known

    def refuse(self, binding: Binding) -> None:
        """Note that a binding stays at run time, with the symbolic variables that it defines."""
        if isinstance(binding, MatchCast):
            self._late |= set(definable_variables([binding.struct_info])) - self._known


def computable_at_compile_time(func: Function) -> list[Var]:
    """The parameters after the first "num_input", and the variables that need only those."""
    known = KnownEarly(func)
    return [*known.weights, *(binding.var for binding in bindings_in(func) if known.admit(binding))]
