"""Interval arithmetic on normal forms."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import TypeAlias

from rx.arith._poly import POSITIVE_PART, QUOTIENT, Atom, Dim, Monomial, Poly, terms_of

Interval: TypeAlias = tuple[float, float]  # Ends are ints, or infinite.


class Bounds:
    """Intervals for dimensions, from those inequalities that mention a single atom."""

    def __init__(self, non_negative: Iterable[Poly]) -> None:
        self._given: dict[Atom, Interval] = {}
        self._known: dict[Atom, Interval] = {}
        for poly in non_negative:
            monomials = [monomial for monomial in poly.terms if monomial]
            if len(monomials) == 1 and len(monomials[0]) == 1:
                atom = monomials[0][0]
                slope, offset = poly.terms[monomials[0]], poly.terms.get((), 0)
                low, high = self._given.get(atom, (-inf, inf))
                if slope > 0:
                    self._given[atom] = max(low, -(offset // slope)), high
                else:
                    self._given[atom] = low, min(high, offset // -slope)

    def of(self, dim: Dim) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in terms_of(dim).items():
            term_low, term_high = _times(self.of_monomial(monomial), (coefficient, coefficient))
            low, high = low + term_low, high + term_high
        return low, high

    def of_monomial(self, monomial: Monomial) -> Interval:
        result: Interval = (1, 1)
        for atom in monomial:
            result = _times(result, self.of_atom(atom))
        if all(monomial.count(atom) % 2 == 0 for atom in monomial):
            return max(result[0], 0), result[1]
        return result

    def of_atom(self, atom: Atom) -> Interval:
        if atom not in self._known:
            # Oldest first, so that the recursion is never more than one atom deep.
            for pending in (*sorted(atom.inner.difference(self._known)), atom):
                low, high = self._computed(pending)
                given_low, given_high = self._given.get(pending, (-inf, inf))
                self._known[pending] = max(low, given_low), min(high, given_high)
        return self._known[atom]

    def _computed(self, atom: Atom) -> Interval:
        if atom.kind == POSITIVE_PART:
            low, high = self.of(atom.args[0])
            return max(low, 0), max(high, 0)
        if atom.kind == QUOTIENT:
            (low, high), (least, most) = map(self.of, atom.args)
            if least >= 0:  # A program that divides by zero does not run.
                least, most = max(least, 1), max(most, 1)
                return (
                    _floor_div(low, most if low >= 0 else least),
                    _floor_div(high, least if high >= 0 else most),
                )
        return -inf, inf


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _floor_div(a: float, b: float) -> float:
    if a in (inf, -inf):
        return a
    return (0 if a >= 0 else -1) if b == inf else a // b
