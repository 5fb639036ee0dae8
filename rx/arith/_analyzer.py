"""The prover, for scalar expressions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from math import gcd
from typing import Any, NamedTuple

from rx.arith import builders
from rx.arith._condition import Claim, all_of, any_of, dims_equal, negate
from rx.arith._evaluate import BINARY, substitute
from rx.arith._facts import Facts
from rx.arith._normal import normal_form, to_expr
from rx.arith._poly import Dim, terms_of
from rx.arith.nodes import (
    EQ,
    GE,
    GT,
    NE,
    And,
    BinaryOpExpr,
    Call,
    Cast,
    CmpExpr,
    IntImm,
    Not,
    Or,
    PrimExpr,
    Range,
    ScalarLike,
    Select,
    SizeVar,
    Var,
)
from rx.ir import ArgumentError, UnsupportedError, children, rewrite

__all__ = ["Analyzer", "CompareResult", "ConstIntBound", "ModularSet", "ProofStrength"]

_INFINITY = 2**63 - 1


class ProofStrength(IntEnum):
    """Accepted for TVM's sake: rx always tries its hardest."""

    DEFAULT = 0
    SYMBOLIC_BOUND = 1


class CompareResult(IntEnum):
    """The strongest relation that could be proved."""

    INCONSISTENT = 0
    EQ = 1
    LT = 2
    LE = 3
    GT = 4
    GE = 5
    NE = 6
    UNKNOWN = 7


class ConstIntBound:
    """The least and greatest value of an expression."""

    POS_INF = _INFINITY
    NEG_INF = -_INFINITY

    def __init__(self, min_value: int, max_value: int) -> None:
        self.min_value = min_value
        self.max_value = max_value

    def __repr__(self) -> str:
        return f"ConstIntBound({self.min_value}, {self.max_value})"


class ModularSet(NamedTuple):
    """The integers `coeff * k + base`."""

    coeff: int
    base: int


def as_claim(expr: PrimExpr) -> Claim:
    """A boolean expression as a claim about normal forms."""
    if isinstance(expr, IntImm):
        return bool(expr.value)
    if isinstance(expr, Not):
        return negate(as_claim(expr.a))
    if isinstance(expr, (And, Or)):
        parts, pending = [], [expr.b, expr.a]
        while pending:
            part = pending.pop()
            if isinstance(part, type(expr)):
                pending += part.b, part.a
            else:
                parts.append(as_claim(part))
        return all_of(parts) if isinstance(expr, And) else any_of(parts)
    if isinstance(expr, CmpExpr) and expr.a.dtype.is_int:
        a, b = normal_form(expr.a), normal_form(expr.b)
        if isinstance(expr, (EQ, NE)):
            return dims_equal(a, b) if isinstance(expr, EQ) else negate(dims_equal(a, b))
        return BINARY[type(expr)][1](a, b)  # type: ignore[no-any-return]
    return normal_form(expr) >= 1  # Opaque, but the same wherever it appears.


class Analyzer:
    """Proves and simplifies, given bound variables and constraints.

    Integers are taken not to overflow. A `Var` may have any value, and a `SizeVar` any from 0.
    """

    def __init__(self) -> None:
        self._facts = Facts(lambda var: isinstance(var, SizeVar))
        self._values: dict[Var, PrimExpr] = {}
        self._bounded: dict[Var, Claim] = {}  # The latest bounds of each.

    def _resolved(self, expr: ScalarLike) -> PrimExpr:
        return substitute(builders.convert(expr), self._values)  # type: ignore[no-any-return]

    def _dim(self, expr: ScalarLike) -> Dim:
        return normal_form(self._resolved(expr))

    def bind(self, var: Var, expr: ScalarLike | Range, allow_override: bool = False) -> None:
        """Give a variable a value, or the range that it lies in. A range can only narrow."""
        if isinstance(expr, Range):
            offset = normal_form(var) - self._dim(expr.min)
            self._bound(var, (offset >= 0) & (offset < self._dim(expr.extent)), allow_override)
            return
        value = self._resolved(builders.cast(var.dtype, expr))
        known = self._values.get(var, value)
        if not allow_override and not self.can_prove_equal(known, value):
            raise ArgumentError(
                f"`{var}` is bound to `{known}` already", "pass allow_override=True"
            )
        self._values = {v: substitute(old, {var: value}) for v, old in self._values.items()}
        self._values[var] = value

    def update(self, var: Var, info: ConstIntBound, override: bool = False) -> None:
        """Give a variable constant bounds. They add to earlier ones, which cannot be replaced."""
        above = info.min_value <= -_INFINITY or normal_form(var) >= info.min_value
        below = info.max_value >= _INFINITY or normal_form(var) <= info.max_value
        self._bound(var, all_of((above, below)), override)

    def _bound(self, var: Var, claim: Claim, override: bool) -> None:
        remedy = "use a new Analyzer, or `constraint_scope` for bounds that hold for a while"
        if (earlier := self._bounded.get(var, claim)) != claim:
            (alone := Facts(lambda var: False)).assume(claim)
            if override and not alone.proves(earlier):
                raise UnsupportedError(
                    f"the bounds of `{var}` cannot be replaced by wider ones", remedy
                )
            # From bounds that contradict each other, anything could be proved.
            if self._facts.proves(negate(claim)):
                raise ArgumentError(f"`{var}` has bounds already that rule these out", remedy)
        if override:
            self._values.pop(var, None)
        self._facts.assume(claim)
        self._bounded[var] = claim

    @contextmanager
    def constraint_scope(self, constraint: ScalarLike) -> Iterator[None]:
        """Take a condition as true inside a `with` block."""
        mark = self._facts.mark()
        self._facts.assume(as_claim(self._resolved(constraint)))
        try:
            yield
        finally:
            self._facts.roll_back(mark)

    def can_prove(self, expr: ScalarLike, strength: ProofStrength = ProofStrength.DEFAULT) -> bool:
        """Whether a condition always holds. False means that it is false or too hard.

        Every `strength` gets the prover's full effort.
        """
        return self._facts.proves(as_claim(self._resolved(expr)))

    def can_prove_equal(self, lhs: ScalarLike, rhs: ScalarLike) -> bool:
        return self._facts.proves_equal(*map(self._dim, builders.unify(lhs, rhs)))

    def try_compare(
        self, lhs: ScalarLike, rhs: ScalarLike, propagate_inequalities: bool = True
    ) -> CompareResult:
        """The strongest relation between two integers that can be proved.

        Known inequalities are used whatever `propagate_inequalities` says.
        """
        difference = self._dim(lhs) - self._dim(rhs)
        # Each relation is the set of the outcomes 1 (equal), 2 (less) and 4 (greater).
        outcomes = {1: dims_equal(difference, 0), 2: difference < 0, 4: difference > 0}
        possible = (bit for bit, claim in outcomes.items() if not self._facts.proves(negate(claim)))
        return CompareResult(sum(possible))

    def const_int_bound(self, expr: ScalarLike) -> ConstIntBound:
        low, high = self._facts.bounds(self._facts.simplify(self._dim(expr)))
        resolved = self._resolved(expr)
        if isinstance(resolved, BinaryOpExpr):
            low, high = self._tightened(resolved, low, high)
        return ConstIntBound(int(max(low, -_INFINITY)), int(min(high, _INFINITY)))

    def _tightened(self, expr: BinaryOpExpr, low: float, high: float) -> tuple[float, float]:
        """Intervals miss that x and x // c move together, so try the operands' bounds too."""
        dim = normal_form(expr)
        for operand in (expr.a, expr.b):
            for end in (0, *self._facts.bounds(normal_form(operand))):
                for candidate in (int(end), int(end) - 1) if abs(end) < _INFINITY else ():
                    if candidate > low and self._facts.proves(dim >= candidate):
                        low = candidate
                    if candidate < high and self._facts.proves(dim <= candidate):
                        high = candidate
        return low, high

    def const_int_bound_is_bound(self, var: Var) -> bool:
        return var in self._bounded or var in self._values

    def modular_set(self, expr: ScalarLike) -> ModularSet:
        terms = terms_of(self._dim(expr))
        coeff = gcd(*(c for monomial, c in terms.items() if monomial))
        return ModularSet(coeff, terms.get((), 0) % coeff if coeff else terms.get((), 0))

    def simplify(self, expr: ScalarLike, steps: int = 2) -> PrimExpr:
        """An equal expression, with its integer parts in their short normal form.

        One step reaches that form, so more `steps` change nothing.
        """
        return rewrite(self._resolved(expr), lambda _, node: self._simplified(node))  # type: ignore[no-any-return]

    canonical_simplify = rewrite_simplify = simplify

    def _simplified(self, node: Any) -> Any:
        if isinstance(node, Select) or (
            isinstance(node, Call) and node.op.name == "tirx.if_then_else"
        ):
            condition, *arms = children(node)[-3:]
            return arms[not condition.value] if isinstance(condition, IntImm) else node
        if not isinstance(node, (BinaryOpExpr, Not, Cast)):
            return node
        if node.dtype.is_int and not node.dtype.is_unsigned:
            return to_expr(self._facts.simplify(normal_form(node)), node.dtype)
        if node.dtype.is_bool:
            claim = as_claim(node)
            if self._facts.proves(claim) or self._facts.proves(negate(claim)):
                return builders.const(self._facts.proves(claim))
        if isinstance(node, (GT, GE)):  # As in TVM, comparisons point one way.
            return (builders.less if isinstance(node, GT) else builders.less_equal)(node.b, node.a)
        return BINARY[type(node)][0](node.a, node.b) if isinstance(node, BinaryOpExpr) else node
