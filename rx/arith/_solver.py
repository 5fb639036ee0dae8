"""Showing that conditions on integers cannot all hold.

The method is Fourier-Motzkin elimination with each monomial as a variable, rounded to integers,
under case splits for disjunctions, `max(x, 0)` and small remainders. It is sound but not
complete: when its budget runs out, the answer is "they may hold".
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import gcd, inf

from rx.arith._condition import ALL, ANY, ZERO, Claim, Condition, all_of
from rx.arith._poly import (
    POSITIVE_PART,
    QUOTIENT,
    UNKNOWN,
    VARIABLE,
    Atom,
    Dim,
    Monomial,
    Poly,
    atoms,
    from_terms,
    linear_atoms,
    replace,
    terms_of,
    without,
)
from rx.ir import ArgumentError

_MOST_CASES = 120
_MOST_ROWS = 200
_MOST_ATOMS = 64
_LARGEST_MODULUS = 8

_Row = tuple[frozenset[tuple[Monomial, int]], int]  # sum of terms + constant >= 0
Interval = tuple[float, float]  # Ends are ints, or infinite.


def contradictory(claims: Iterable[Claim]) -> bool:
    return _Search().refutes(all_of(claims))


class _Search:
    def __init__(self) -> None:
        self._cases_left = _MOST_CASES

    def refutes(self, claim: Claim, residue_splits: int = 2) -> bool:
        self._cases_left -= 1
        try:
            claim = _solve_equalities(claim)
        except ArgumentError:  # A divisor became zero, or a polynomial too large.
            return False
        if not isinstance(claim, Condition):
            return not claim
        # Splitting multiplies products out, so a case costs in proportion to its polynomials.
        nested = (arg for atom in claim.atoms for arg in atom.args if isinstance(arg, Poly))
        self._cases_left -= sum(len(m) for arg in nested for m in arg.terms if len(m) > 1)
        if self._cases_left < 0 or len(claim.atoms) > _MOST_ATOMS:
            return False
        parts = claim.parts if claim.kind == ALL else (claim,)
        rows = [p.parts[0] for p in parts if p.kind != ANY]
        rows += [-p.parts[0] for p in parts if p.kind == ZERO]
        if _infeasible([*rows, *_axioms(rows, claim.atoms)]):
            return True
        for part in parts:
            if part.kind == ANY:
                rest = all_of(p for p in parts if p is not part)
                return all(self.refutes(rest & case, residue_splits) for case in part.parts)
        for atom in sorted(claim.atoms):
            if atom.kind == POSITIVE_PART:
                (inside,) = atom.args
                return all(
                    self._refutes_with(claim, atom, value, case, residue_splits)
                    for value, case in ((inside, inside >= 0), (0, inside < 0))
                )
        return residue_splits > 0 and self._refutes_each_residue(claim, residue_splits - 1)

    def _refutes_with(
        self, claim: Condition, atom: Atom, value: Dim, case: Claim, residue_splits: int
    ) -> bool:
        try:
            specialised = claim.map(lambda dim: replace(dim, {atom: value}))
        except ArgumentError:
            return False
        return self.refutes(all_of((specialised, case)), residue_splits)

    def _refutes_each_residue(self, claim: Condition, residue_splits: int) -> bool:
        """Try x = c * k + r for each remainder r, where some quotient divides x by c."""
        for quotient in sorted(claim.atoms):
            modulus = quotient.args[1] if quotient.kind == QUOTIENT else None
            if isinstance(modulus, int) and modulus <= _LARGEST_MODULUS:
                for variable in sorted(quotient.inner):
                    if variable.kind in (VARIABLE, UNKNOWN):
                        multiple = Atom(UNKNOWN).poly * modulus
                        return all(
                            self._refutes_with(claim, variable, multiple + r, True, residue_splits)
                            for r in range(modulus)
                        )
        return False


def _solve_equalities(claim: Claim) -> Claim:
    """Substitute each variable that an equality gives outright, so that products see it too."""
    while isinstance(claim, Condition):
        parts = claim.parts if claim.kind == ALL else (claim,)
        solution = next((s for p in parts if p.kind == ZERO for s in _solutions(p.parts[0])), None)
        if solution is None:
            break
        claim = claim.map(lambda dim: replace(dim, solution))  # noqa: B023
    return claim


def _solutions(zero: Poly) -> Iterator[dict[Atom, Dim]]:
    for atom, coefficient in linear_atoms(zero):
        if atom.kind in (VARIABLE, UNKNOWN) and abs(coefficient) == 1:
            value = atom.poly - zero * coefficient
            if atom not in atoms(value):
                yield {atom: value}


def _axioms(rows: list[Poly], mentioned: frozenset[Atom]) -> Iterator[Dim]:
    """Polynomials that cannot be negative, by the meaning of the atoms and products in `rows`."""
    bounds = Bounds(rows)
    defining: list[Dim] = []
    for atom in sorted(mentioned):
        if atom.kind == POSITIVE_PART:
            defining += atom.poly, atom.poly - atom.args[0]
        elif atom.kind == QUOTIENT and bounds.of(atom.args[1])[0] >= 0:
            numerator, divisor = atom.args
            remainder = numerator - atom.poly * divisor
            defining += remainder, divisor - 1 - remainder
    yield from defining
    polys = [row for row in (*rows, *defining) if isinstance(row, Poly)]
    for monomial in dict.fromkeys(m for row in polys for m in row.terms):
        if (len(monomial) == 1 and monomial[0].kind != QUOTIENT) or not monomial:
            continue
        term = Poly({monomial: 1})
        low, high = bounds.of_monomial(monomial)
        if low > -inf:
            yield term - int(low)
        if high < inf:
            yield int(high) - term
        # low(a) * rest <= a * rest <= high(a) * rest, if the rest is not negative.
        for atom in monomial if len(monomial) > 1 else ():
            rest = without(monomial, (atom,)) or ()
            if bounds.of_monomial(rest)[0] >= 0:
                low, high = bounds.of_atom(atom)
                if low > -inf and low != 0:
                    yield term - from_terms({rest: int(low)})
                if high < inf:
                    yield from_terms({rest: int(high)}) - term


def _infeasible(non_negative: list[Dim]) -> bool:
    rows: dict[frozenset[tuple[Monomial, int]], int] = {}

    def add(terms: dict[Monomial, int], constant: int) -> bool:
        """Keep a row, divided by its common factor. Return whether it is false."""
        terms = {monomial: c for monomial, c in terms.items() if c and monomial}
        if not terms:
            return constant < 0
        common = gcd(*terms.values())
        key = frozenset((monomial, c // common) for monomial, c in terms.items())
        rows[key] = min(constant // common, rows.get(key, constant // common))
        return False

    for dim in non_negative:
        if add(dim.terms, dim.terms.get((), 0)) if isinstance(dim, Poly) else dim < 0:
            return True
    while rows:
        sides: dict[Monomial, tuple[list[_Row], list[_Row]]] = {}
        for row in rows.items():
            for monomial, c in row[0]:
                sides.setdefault(monomial, ([], []))[c < 0].append(row)
        target = min(sides, key=lambda m: (len(sides[m][0]) * len(sides[m][1]), m))
        lower, upper = sides[target]
        if len(rows) + len(lower) * len(upper) > _MOST_ROWS:
            return False
        for key, _ in (*lower, *upper):
            del rows[key]
        for low_terms, low_constant in lower:
            low = dict(low_terms)
            for high_terms, high_constant in upper:
                high = dict(high_terms)
                a, b = -high[target], low[target]
                combined = {m: a * low.get(m, 0) + b * high.get(m, 0) for m in low | high}
                if add(combined, a * low_constant + b * high_constant):
                    return True
    return False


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
