"""What is known, while a kernel compiles, of the lanes of the vectorized loops around a point."""

from __future__ import annotations

from collections.abc import Collection
from math import gcd
from typing import NamedTuple

from rx.arith import (
    OPAQUE,
    QUOTIENT,
    Atom,
    Dim,
    atoms,
    from_terms,
    map_atoms,
    rebuilt,
    terms_of,
    value_at,
    without,
)


class Spread(NamedTuple):
    """A dimension as `base + steps[lane] + strides[lane] + rest`, where only `base` is uniform."""

    base: Dim
    steps: list[int]
    strides: list[Dim]  # Multiples of sizes that only a run tells.
    rest: Dim  # What must be computed in each lane.

    @property
    def is_known(self) -> bool:
        return self.rest == 0 and not any(stride != 0 for stride in self.strides)


class Lanes:
    """The value of each counter in each lane, and which lanes may be running."""

    def __init__(self, counters: dict[Atom, list[int]], active: list[bool]) -> None:
        self.counters, self.active = counters, active

    def __len__(self) -> int:
        return len(self.active)

    def times(self, counter: Atom, length: int) -> Lanes:
        """With a loop inside, so that each lane becomes several."""
        outer = {
            a: [v for v in values for _ in range(length)] for a, values in self.counters.items()
        }
        active = [is_active for is_active in self.active for _ in range(length)]
        return Lanes(outer | {counter: list(range(length)) * len(self)}, active)

    def only(self, chosen: list[bool]) -> Lanes:
        return Lanes(self.counters, [a and b for a, b in zip(self.active, chosen, strict=True)])

    def spread(self, dim: Dim, others: Collection[Atom] = ()) -> Spread:
        """`others` are the atoms beside the counters that differ between lanes."""
        varying = {*self.counters, *others}
        base: Dim = 0
        rest: Dim = 0
        known: Dim = 0
        strides: list[Dim] = [0] * len(self)
        for monomial, coefficient in terms_of(self._settled(dim)).items():
            moving = tuple(a for a in monomial if a in varying or not a.inner.isdisjoint(varying))
            term = from_terms({monomial: coefficient})
            if not moving:
                base += term
            elif not all(map(self._is_known, moving)):
                rest += term
            elif moving == monomial:
                known += term
            else:
                stride = from_terms({without(monomial, moving) or (): coefficient})
                counts = self._values(from_terms({moving: 1}))
                multiples = {n: stride * n for n in set(counts)}
                strides = [old + multiples[n] for old, n in zip(strides, counts, strict=True)]
        return Spread(base, self._values(known), strides, rest)

    def _is_known(self, atom: Atom) -> bool:
        parts = (atom, *atom.inner)
        return all(p in self.counters or (p.args and p.kind != OPAQUE) for p in parts)

    def _values(self, dim: Dim) -> list[int]:
        counters = self.counters
        return [value_at(dim, lambda atom: counters[atom][n]) for n in range(len(self))]  # noqa: B023

    def _settled(self, dim: Dim) -> Dim:
        """Without the lanes in a quotient that they cannot change: (32 * k + lane) // 128."""

        def settle(atom: Atom, args: list[Dim]) -> Dim:
            if atom.kind != QUOTIENT or not isinstance(divisor := args[1], int) or not divisor:
                return rebuilt(atom, args) if atom.args and atom.kind != QUOTIENT else atom.poly
            terms = terms_of(args[0]).items()
            own = from_terms({m: c for m, c in terms if all(map(self._is_known, m))})
            outer = args[0] - own
            unit = gcd(divisor, *terms_of(outer).values())
            values = self._values(own)
            is_settled = outer != 0 and len({value // unit for value in values}) == 1
            return (outer + values[0] if is_settled else args[0]) // divisor

        has_lanes = any(a.kind == QUOTIENT and a.inner & self.counters.keys() for a in atoms(dim))
        return map_atoms(dim, settle) if has_lanes else dim


class Run(NamedTuple):
    """Neighbouring elements that one instruction can move."""

    start: Dim
    places: dict[int, int]  # By lane, how far from the start.

    @property
    def length(self) -> int:
        return max(self.places.values()) + 1


def runs_of(spread: Spread, active: list[bool], gap: int) -> list[Run]:
    """The elements of the active lanes, in runs whose members are at most `gap` apart."""
    by_stride: dict[Dim, list[int]] = {}
    for lane in sorted(range(len(active)), key=spread.steps.__getitem__):
        if active[lane]:
            by_stride.setdefault(spread.strides[lane], []).append(lane)
    runs = []
    for stride, lanes in by_stride.items():
        first = last = None
        for lane in lanes:
            step = spread.steps[lane]
            if first is None or last is None or step - last > gap:
                runs.append(Run(stride + (first := step), {}))
            runs[-1].places[lane], last = step - first, step
    return runs
