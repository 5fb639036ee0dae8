"""The values that some indices take as loops run, with splits and fusions undone.

Each rewrite here renames the iterations one to one, so the result is exact:

    a in range(A), b in range(B), used only as a * B + b    ->  t in range(A * B)
    t in range(Q * D), used as t // D                       ->  q in range(Q), r in range(D)
    t in range(T), where t < N                              ->  t in range(min(T, N))

What is left are the digits. In a scheduled block, each axis is one digit again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

from rx.arith import (
    QUOTIENT,
    VARIABLE,
    Atom,
    Dim,
    Facts,
    all_of,
    as_atom,
    atoms,
    dim_min,
    is_unknown,
    replace,
    unknown_dim,
    value_at,
)
from rx.tir.analysis._hull import Interval as Interval
from rx.tir.analysis._hull import Ranges


class Loop(NamedTuple):
    """A counter from 0. The extent is an unknown dimension if it depends on data."""

    counter: Atom
    extent: Dim


def facts_of(loops: Iterable[Loop], non_negative: Iterable[Dim]) -> Facts:
    facts = Facts(lambda var: False)
    facts.assume(all_of(dim >= 0 for dim in non_negative))
    for counter, extent in loops:
        facts.assume(all_of([counter.poly >= 0, counter.poly < extent]))
    return facts


def new_atom() -> Atom:
    return Atom(VARIABLE)


class Sweep:
    """`values`, as the `inner` loops run, and wherever no guard is negative.

    `counters` has the inner loops' counters in terms of the digits, which are `extents`' keys.
    """

    def __init__(
        self,
        outer: Sequence[Loop],
        inner: Sequence[Loop],
        values: Iterable[Dim],
        guards: Iterable[Dim],
        sizes: Sequence[Dim],
    ) -> None:
        self.values, self.guards = list(values), list(guards)
        self.extents: dict[Atom, Dim] = {}
        self.counters: dict[Atom, Dim] = {loop.counter: loop.counter.poly for loop in inner}
        self._outer, self._sizes = outer, sizes
        self._facts = facts_of(outer, sizes)
        for counter, extent in inner:
            if self.digits_in(extent):  # A triangle is part of a box.
                self.guards.append(extent - 1 - counter.poly)
                extent = unknown_dim()
            self.extents[counter] = extent
        while self._drop_unit() or self._absorb_guard() or self._unsplit() or self._unfuse():
            pass

    def digits_in(self, *dims: Dim) -> list[Atom]:
        """The digits that the dimensions use, in order of first use."""
        found = (digit for dim in dims for digit in self.extents if digit in atoms(dim))
        return list(dict.fromkeys(found))

    def facts(self) -> Facts:
        """What holds in each iteration."""
        loops = [*self._outer, *(Loop(*digit) for digit in self.extents.items())]
        return facts_of(loops, [*self._sizes, *self.guards])

    def _rename(self, change: dict[Atom, Dim]) -> None:
        self.values = [replace(value, change) for value in self.values]
        self.guards = [replace(guard, change) for guard in self.guards]
        self.counters = {atom: replace(dim, change) for atom, dim in self.counters.items()}

    def _drop_unit(self) -> bool:
        units = {
            digit: self.extents.pop(digit) - 1 for digit, n in [*self.extents.items()] if n == 1
        }
        self._rename(units)
        return bool(units)

    def _absorb_guard(self) -> bool:
        counters = {*self.extents, *(loop.counter for loop in self._outer)}
        for guard in self.guards:
            if isinstance(guard, int) and guard >= 0:
                self.guards.remove(guard)
                return True
            for digit in self.digits_in(guard)[:1]:
                if counters.isdisjoint(atoms(bound := guard + digit.poly + 1)):
                    self.extents[digit] = self._least(bound, self.extents[digit])
                    self.guards.remove(guard)
                    return True
        return False

    def _least(self, a: Dim, b: Dim) -> Dim:
        return a if self._facts.proves(a <= b) else self._facts.simplify(dim_min(a, b))

    def _unsplit(self) -> bool:
        dims = [*self.values, *self.guards]
        users = {digit: [dim for dim in dims if digit in atoms(dim)] for digit in self.extents}
        for high, low in permutations(self.extents, 2):
            if not users[high] or any(dim not in users[low] for dim in users[high]):
                continue
            length = self.extents[low]
            change = {low: low.poly - high.poly * length}
            if any(high in atoms(replace(dim, change)) for dim in users[low]):
                continue
            if self._facts.proves(length >= 0) and length != 0:
                self._rename(change)
                self._rename({high: low.poly // length})  # Only the counters still have it.
                self.extents[low] *= self.extents.pop(high)
                return True
        return False

    def _unfuse(self) -> bool:
        quotients = [
            (digit, atom)
            for atom in sorted({a for dim in (*self.values, *self.guards) for a in atoms(dim)})
            if atom.kind == QUOTIENT
            and (digit := as_atom(atom.args[0])) in self.extents
            and not self.digits_in(atom.args[1])
        ]
        # The greatest divisor first: it is a multiple of the others, which then cancel.
        quotients.sort(key=lambda pair: -value_at(pair[1].args[1], lambda atom: 1 << 10))
        for digit, quotient in quotients:
            extent, divisor = self.extents[digit], quotient.args[1]
            if self._facts.proves(extent <= divisor):
                self._rename({quotient: 0})
                return True
            if extent % divisor == 0 and self._facts.proves(divisor >= 0):
                high = new_atom()
                # The normal form would not take whole multiples out of a division by a sum.
                parts = {
                    other: high.poly * (divisor // other.args[1]) + other.poly
                    for same, other in quotients
                    if same is digit and divisor % other.args[1] == 0
                }
                self._rename(parts | {quotient: high.poly, digit: high.poly * divisor + digit.poly})
                self.extents |= {high: extent // divisor, digit: divisor}
                return True
        return False

    def hull(self, dim: Dim) -> Interval | None:
        """Bounds on a dimension over all digits, whatever the guards say."""
        digits = {digit: (0, extent - 1) for digit, extent in self.extents.items()}
        ends = Ranges(digits, lambda factor: self._facts.proves(factor >= 0)).hull(dim)
        return None if ends is None or any(map(is_unknown, ends)) else ends

    def solve(self, point: Sequence[Dim]) -> dict[Atom, Dim]:
        """The digits that can be told from the values being `point`."""
        solved: dict[Atom, Dim] = {}
        pending = list(zip(self.values, point, strict=True))
        while found := next(filter(None, (self._leading(*pair) for pair in pending)), None):
            solved |= found
            pending = [(replace(value, found), given) for value, given in pending]
        return solved

    def _leading(self, value: Dim, given: Dim) -> dict[Atom, Dim]:
        """A digit whose step is more than all the others can add: x = t * c + r, t = x // c."""
        for digit in self.digits_in(value):
            rest = replace(value, {digit: 0})
            step = replace(value - rest, {digit: 1})
            if value != rest + digit.poly * step or self.digits_in(step):
                continue
            sign = -1 if isinstance(step, int) and step < 0 else 1
            ends = self.hull(rest * sign)
            if ends and self._facts.proves(ends[1] - ends[0] < step * sign):
                return {digit: (given * sign - ends[0]) // (step * sign)}
        return {}

    def box(self, point: Sequence[Dim]) -> list[Dim] | None:
        """What must not be negative for the values to reach `point`, if each follows one digit.

        Digits that no value uses are taken to run at least once.
        """
        offsets: dict[Atom, Dim] = {}
        limits: list[Dim] = []
        for value, given in zip(self.values, point, strict=True):
            digit = next(iter(self.digits_in(value)), None)
            offset = given - value + (digit.poly if digit else 0)
            if is_unknown(value) or self.digits_in(offset) or digit in offsets:
                return None
            limits += offset, (self.extents[digit] - 1 if digit else 0) - offset
            offsets |= {digit: offset} if digit else {}
        guards = [replace(guard, offsets) for guard in self.guards]
        return None if self.digits_in(*guards) else [*limits, *guards]

    def unused(self) -> list[Dim]:
        """The extents of the digits that only repeat the values."""
        used = self.digits_in(*self.values)
        return [extent for digit, extent in self.extents.items() if digit not in used]

    def reaches(self, domain: Sequence[Interval]) -> bool:
        """Whether the values take every point of a box, and no other."""
        point = [new_atom().poly for _ in domain]
        limits = self.box(point)
        if limits is None:
            return False
        ends = [
            d for x, (low, high) in zip(point, domain, strict=True) for d in (x - low, high - x)
        ]
        return all(
            facts_of(self._outer, [*self._sizes, *given]).proves(all_of(d >= 0 for d in wanted))
            for given, wanted in ((ends, limits), (limits, ends))
        )
