"""What the algebraic passes share: rules, and what a rule may ask about its function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from rx.analysis import KnownEarly, uses
from rx.core import Binding, Expr, Function, Id, Var, VarBinding, bounds_of
from rx.dpl import DFPattern, Matcher, is_op, rewrite_until_settled, wildcard
from rx.ir import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardFunctionPass

Found: TypeAlias = Mapping[DFPattern, Any]
Rule: TypeAlias = Callable[[Found, "Known"], Expr | None]  # None declines.


class Known:
    """The bounds of a function, its weights, and the values that a rule may look through."""

    def __init__(self, func: Function) -> None:
        self.bounds = bounds_of(func)
        self._weights = KnownEarly(func)
        self._early = {weight.vid for weight in self._weights.weights}
        self._matcher = Matcher({})

    def enter(self, run: Sequence[Binding]) -> None:
        self._early |= {binding.var.vid for binding in run if self._weights.admit(binding)}
        self._matcher = Matcher({b.var.vid: b.value for b in run if isinstance(b, VarBinding)})

    def match(self, pattern: DFPattern, value: Expr) -> Found | None:
        found = self._matcher.first(pattern, value)
        return None if found is None else found.exprs

    def value_of(self, expr: Expr) -> Any:
        return self._matcher.resolve(expr)

    def is_early(self, *values: Expr) -> bool:
        """Whether the weights and constants determine all of these."""
        return all(var.vid in self._early for value in values for var in uses(value))


def rule_pass(name: str, rules: Mapping[DFPattern, Rule]) -> Pass:
    """A pass that applies the first rule that accepts each value, until none does."""

    def rewrite(func: Function, mod: IRModule, context: PassContext) -> Function:
        known = Known(func)

        def replacement(value: Expr) -> Expr | None:
            for pattern, rule in () if isinstance(value, Var) else rules.items():
                found = known.match(pattern, value)
                if found is not None and (new := rule(found, known)) is not None:
                    return new
            return None

        def propose(run: Sequence[Binding]) -> dict[Id, Expr]:
            known.enter(run)
            return {b.var.vid: new for b in run if (new := replacement(b.value)) is not None}

        return rewrite_until_settled(func, propose, mod)

    return StandardFunctionPass(rewrite, PassInfo(0, name))


def is_matmul(lhs: DFPattern | None = None, rhs: DFPattern | None = None) -> DFPattern:
    return is_op("relax.matmul")(lhs or wildcard(), rhs or wildcard())


def is_permutation(source: DFPattern | None = None) -> DFPattern:
    return is_op("relax.permute_dims")(source or wildcard())


def permutation_of(call: Any) -> list[int] | None:
    """The axes of a `permute_dims`, counted from the front, if its rank is known."""
    ndim, axes = call.struct_info.ndim, call.attrs.axes
    if ndim < 0:
        return None
    return list(reversed(range(ndim))) if axes is None else [axis % ndim for axis in axes]


def transposition(ndim: int) -> list[int]:
    """The permutation that transposes each matrix of a batch."""
    return [*range(ndim - 2), ndim - 1, ndim - 2]


def is_transposition(call: Any) -> bool:
    return permutation_of(call) == transposition(call.struct_info.ndim)


def may_regroup(*calls: Any) -> bool:
    """Whether these sums and products are of one dtype, in which their grouping is free.

    It is not in float16, where another grouping overflows for ordinary values.
    """
    dtype, *others = {x.struct_info.dtype for call in calls for x in (call, *call.args)}
    return not others and dtype not in ("bool", "float16") and not dtype.startswith("float8")
