"""What is known about symbolic sizes at one point of a program."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rx.arith._condition import ALL, NON_NEGATIVE, ZERO, Claim, Condition, dims_equal, negate
from rx.arith._poly import (
    POSITIVE_PART,
    QUOTIENT,
    UNKNOWN,
    VARIABLE,
    Atom,
    Dim,
    Poly,
    atoms,
    linear_atoms,
    map_atoms,
    rebuilt,
    replace,
    size,
    terms_of,
    value_at,
)

_MOST_FACTS = 24  # Per query. Leaving facts out loses proofs, never soundness.
_MOST_CHOICES = 6
_SAMPLES = ((1, 1, 1), (64, 64, 64), (2, 37, 12), (31, 5, 96), (0, 0, 0))


class Facts:
    """Assumptions, and the questions that can be answered from them.

    `is_size(var)` tells which variables cannot be negative.
    """

    def __init__(self, is_size: Callable[[object], bool]) -> None:
        self._is_size = is_size
        self._assumed: list[Condition] = []
        self._by_atom: dict[Atom, list[Condition]] = {}
        self._answers: dict[tuple[Condition, int], bool] = {}
        self._simplified: dict[Poly, Dim] = {}

    def assume(self, claim: Claim) -> None:
        if isinstance(claim, Condition):
            for part in claim.parts if claim.kind == ALL else (claim,):
                self._assumed.append(part)
                for atom in part.atoms:
                    self._by_atom.setdefault(atom, []).append(part)
            self._forget_answers()

    def mark(self) -> int:
        return len(self._assumed)

    def roll_back(self, mark: int) -> None:
        """Drop what was assumed since `mark()`."""
        while len(self._assumed) > mark:
            for atom in self._assumed.pop().atoms:
                self._by_atom[atom].pop()
        self._forget_answers()

    def _forget_answers(self) -> None:
        self._answers.clear()
        self._simplified.clear()

    def proves(self, claim: Claim) -> bool:
        """Whether the claim holds wherever the assumptions do."""
        return claim is True or not self._possible(negate(claim), least_size=0)

    def proves_equal(self, a: Dim, b: Dim) -> bool:
        return a == b or self.proves(dims_equal(a, b))

    def refutes(self, claim: Claim) -> bool:
        """Whether the claim fails for every positive value of the sizes."""
        if not isinstance(claim, Condition):
            return not claim
        # Sizes that nobody named may well be 0, and so may those the assumptions force to be.
        if self._possible(claim, least_size=1):
            return False
        return not self._possible(claim, least_size=0) or not _contradictory(
            self._context(claim.atoms, least_size=1)
        )

    def bounds(self, dim: Dim) -> tuple[float, float]:
        from rx.arith._solver import Bounds

        context = self._context(atoms(dim), least_size=0)
        rows = [fact.parts[0] for fact in context if fact.kind in (NON_NEGATIVE, ZERO)]
        return Bounds(rows + [-fact.parts[0] for fact in context if fact.kind == ZERO]).of(dim)

    def _possible(self, claim: Claim, least_size: int) -> bool:
        if not isinstance(claim, Condition):
            return bool(claim)
        answer = self._answers.get((claim, least_size))
        if answer is None:
            claims = [claim, *self._context(claim.atoms, least_size)]
            answer = _has_witness(claims) or not _contradictory(claims)
            self._answers[claim, least_size] = answer
        return answer

    def _context(self, mentioned: Iterable[Atom], least_size: int) -> list[Condition]:
        """The assumptions that bear on some atoms, nearest and newest first."""
        reached = sorted(mentioned)
        seen = set(reached)
        found: dict[Condition, None] = {}
        for atom in reached:
            for fact in self._by_atom.get(atom, [])[: -_MOST_FACTS - 1 : -1]:
                if len(found) < _MOST_FACTS:
                    found[fact] = None
                    reached += sorted(fact.atoms - seen)
                    seen |= fact.atoms
        for atom in reached:
            if atom.kind == UNKNOWN:
                found[Condition(NON_NEGATIVE, (atom.poly,))] = None
            elif atom.kind == VARIABLE and self._is_size(atom.source):
                found[Condition(NON_NEGATIVE, (atom.poly - least_size,))] = None
        return list(found)

    def simplify(self, dim: Dim) -> Dim:
        """An equal dimension without the divisions, minima and maxima that are decided."""
        if not isinstance(dim, Poly) or not any(atom.args for atom in atoms(dim)):
            return dim
        result = self._simplified.get(dim)
        if result is None:
            result = self._respell_quotients(self._drop_choices(map_atoms(dim, self._decided)))
            self._simplified[dim] = result = dim if result == dim else result
        return result

    def _decided(self, atom: Atom, args: list[Dim]) -> Dim:
        if atom.kind == POSITIVE_PART:
            if self.proves(args[0] >= 0):
                return args[0]
            if self.proves(args[0] <= 0):
                return 0
        elif atom.kind == QUOTIENT:
            if args[1] == 0:
                return atom.poly
            low, high = self.bounds(args[0] // args[1])
            if low == high:
                return int(low)
            if isinstance(args[1], Poly) and self.proves((args[0] >= 0) & (args[0] < args[1])):
                return 0
        return rebuilt(atom, args)

    def _respell_quotients(self, dim: Dim) -> Dim:
        for atom, k in list(linear_atoms(dim)):
            if atom.kind == QUOTIENT and isinstance(divisor := atom.args[1], int):
                numerator, rest = atom.args[0], dim - atom.poly * k
                # x // c = -((c - 1 - x) // c), which may cancel against the rest.
                candidates = [dim, rest - (divisor - 1 - numerator) // divisor * k]
                # x // c * c = x, where the program has shown that c divides x.
                if k % divisor == 0 and self.proves_equal(numerator % divisor, 0):
                    candidates.append(rest + numerator * (k // divisor))
                dim = min(candidates, key=_length)
        return dim

    def _drop_choices(self, dim: Dim) -> Dim:
        """Remove each `max(x, 0)` that the others make redundant, as in min(min(n, 9), 4)."""
        choices = sorted(atom for atom in atoms(dim) if atom.kind == POSITIVE_PART)
        if not 2 <= len(choices) <= _MOST_CHOICES or _divides_by_symbols(dim):
            return dim
        for atom in choices:
            for value in (0, atom.args[0]):
                candidate = replace(dim, {atom: value})
                if size(candidate) < size(dim) and self.proves_equal(candidate, dim):
                    return self._drop_choices(map_atoms(candidate, self._decided))
        return dim


def _contradictory(claims: list[Condition]) -> bool:
    from rx.arith._solver import contradictory  # A program of constant shapes never needs it.

    return contradictory(claims)


def _length(dim: Dim) -> tuple[int, int]:
    return len(terms_of(dim)), size(dim)


def _divides_by_symbols(dim: Dim) -> bool:
    return any(atom.kind == QUOTIENT and isinstance(atom.args[1], Poly) for atom in atoms(dim))


def _has_witness(claims: list[Condition]) -> bool:
    """Whether the claims hold at one of a few sample points, which is cheaper than a search."""
    leaves = sorted({atom for claim in claims for atom in claim.atoms})
    for sample in _SAMPLES:
        point = {atom: sample[index % len(sample)] for index, atom in enumerate(leaves)}
        if all(claim.map(lambda d: value_at(d, point.__getitem__)) for claim in claims):  # noqa: B023
            return True
    return False
