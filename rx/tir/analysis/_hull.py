"""Bounds on a dimension while some of its atoms run over ranges."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rx.arith import (
    POSITIVE_PART,
    QUOTIENT,
    Atom,
    Dim,
    atoms,
    ceil_div,
    dim_max,
    dim_min,
    from_terms,
    replace,
    terms_of,
    value_at,
    without,
)

Interval = tuple[Dim, Dim]  # Both ends belong to it.

_MOST_CHOICES = 6  # Each minimum or maximum may double the work.


def is_usually_non_negative(dim: Dim) -> bool:
    """Whether it is so for large sizes. That is enough for a declaration, but is no proof."""
    return value_at(dim, lambda atom: 1 << 20) >= 0


class Ranges:
    """Atoms that move, each by itself, over an interval, or anywhere if that is None."""

    def __init__(
        self, intervals: Mapping[Atom, Interval | None], is_non_negative: Callable[[Dim], bool]
    ) -> None:
        self._intervals, self._is_non_negative = intervals, is_non_negative

    def hull(self, dim: Dim) -> Interval | None:
        """The least and greatest value, or bounds beyond them, in terms of the other atoms."""
        fixed: Dim = 0
        factors: dict[Atom, Dim] = {}
        for monomial, coefficient in terms_of(dim).items():
            moving = tuple(atom for atom in monomial if self._moving_in(atom))
            factor = from_terms({without(monomial, moving) or (): coefficient})
            if len(moving) > 1:
                return None
            if moving:
                factors[moving[0]] = factors.get(moving[0], 0) + factor
            else:
                fixed += factor
        rising = {atom: self._is_non_negative(factor) for atom, factor in factors.items()}
        if not all(rising[atom] or self._is_non_negative(-factors[atom]) for atom in factors):
            return None
        for atom in sorted(factors, reverse=True):  # Outermost first.
            tied = [other for other in factors if self._moving_in(atom) & self._moving_in(other)]
            if atom.args and any(rising[other] != rising[atom] for other in tied):
                if (ends := self._atom_hull(atom)) and ends[0] == ends[1]:
                    return self.hull(replace(dim, {atom: ends[0]}))
                undo = self._by_remainder if atom.kind == QUOTIENT else self._by_cases
                return undo(dim - atom.poly * factors[atom], factors[atom], atom, rising[atom])
        low = high = fixed
        for atom, factor in factors.items():
            if (ends := self._atom_hull(atom)) is None:
                return None
            low, high = low + ends[not rising[atom]] * factor, high + ends[rising[atom]] * factor
        return low, high

    def _moving_in(self, atom: Atom) -> set[Atom]:
        return {part for part in (atom, *atom.inner) if part in self._intervals}

    def _is_fixed_divisor(self, dim: Dim) -> bool:
        return atoms(dim).isdisjoint(self._intervals) and self._is_non_negative(dim)

    def _atom_hull(self, atom: Atom) -> Interval | None:
        if atom in self._intervals:
            return self._intervals[atom]
        if atom.kind == POSITIVE_PART and (ends := self.hull(atom.args[0])):
            return dim_max(ends[0], 0), dim_max(ends[1], 0)
        if atom.kind == QUOTIENT and self._is_fixed_divisor(divisor := atom.args[1]):
            ends = self.hull(atom.args[0])
            return ends and (ends[0] // divisor, ends[1] // divisor)
        return None

    # Terms that move against each other, as in `x - 4 * (x // 4)`, are bounded together.

    def _by_remainder(self, rest: Dim, k: Dim, quotient: Atom, rises: bool) -> Interval | None:
        """d * (rest + k * (x // d)) = d * rest + k * x - k * r, for an r in range(d)"""
        if (ends := self._atom_hull(quotient)) and ends[0] == ends[1]:
            return self.hull(rest + k * ends[0])
        x, d = quotient.args
        scale, k = (1, k // d) if k % d == 0 else (d, k)
        if not self._is_fixed_divisor(d) or (ends := self.hull(rest * scale + x * k)) is None:
            return None
        slack = k * (d - 1)
        low, high = (ends[0] - slack, ends[1]) if rises else (ends[0], ends[1] - slack)
        return ceil_div(low, scale), high // scale

    def _by_cases(self, rest: Dim, k: Dim, part: Atom, rises: bool) -> Interval | None:
        """rest + k * max(x, 0) is the greater of rest and rest + k * x, or for k < 0 the less."""
        choices = [a for a in atoms(rest + part.poly) if a.kind == POSITIVE_PART]
        if (
            part.kind != POSITIVE_PART
            or len(list(filter(self._moving_in, choices))) > _MOST_CHOICES
        ):
            return None
        a, b = self.hull(rest), self.hull(rest + part.args[0] * k)
        choose = dim_max if rises else dim_min
        return a and b and (choose(a[0], b[0]), choose(a[1], b[1]))
