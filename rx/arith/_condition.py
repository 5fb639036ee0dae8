"""Statements about dimensions. One that is already decided is a plain bool."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias

from rx._late import late
from rx.arith import _poly
from rx.ir import KindError

__all__ = ["Condition", "all_of", "any_of", "dims_equal", "negate"]

NON_NEGATIVE, ZERO, ALL, ANY = range(4)


class Condition:
    """`poly >= 0`, `poly == 0`, or all or any of several conditions. Combine with `&` and `|`."""

    __slots__ = ("atoms", "kind", "parts")

    def __init__(self, kind: int, parts: tuple[Any, ...]) -> None:
        self.kind = kind
        self.parts = parts
        self.atoms: frozenset[_poly.Atom] = (
            frozenset().union(*(part.atoms for part in parts))
            if kind in (ALL, ANY)
            else _poly.atoms(parts[0])
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and (self.kind, self.parts) == (other.kind, other.parts)

    def __hash__(self) -> int:
        return hash((self.kind, self.parts))

    def __and__(self, other: Claim) -> Claim:
        return all_of((self, other))

    def __or__(self, other: Claim) -> Claim:
        return any_of((self, other))

    __rand__, __ror__ = __and__, __or__

    def __bool__(self) -> NoReturn:
        raise KindError(
            f"`{self}` depends on symbolic sizes", "ask `ctx.proves(...)` or `ctx.require(...)`"
        )

    def map(self, change: Callable[[_poly.Dim], _poly.Dim]) -> Claim:
        """The same statement about changed polynomials."""
        if self.kind in (ALL, ANY):
            return _join(self.kind, (part.map(change) for part in self.parts))
        changed = change(self.parts[0])
        return non_negative(changed) if self.kind == NON_NEGATIVE else dims_equal(changed, 0)

    def __repr__(self) -> str:
        return str(late.wording(self))


Claim: TypeAlias = Condition | bool


def non_negative(dim: _poly.Dim) -> Claim:
    return Condition(NON_NEGATIVE, (dim,)) if isinstance(dim, _poly.Poly) else dim >= 0


def dims_equal(a: _poly.Dim, b: _poly.Dim) -> Claim:
    """The claim that two dimensions have the same value."""
    difference = a - b
    return Condition(ZERO, (difference,)) if isinstance(difference, _poly.Poly) else difference == 0


def _join(kind: int, claims: Iterable[Claim]) -> Claim:
    neutral = kind == ALL
    parts: list[Condition] = []
    for claim in claims:
        if isinstance(claim, Condition):
            parts += claim.parts if claim.kind == kind else [claim]
        elif bool(claim) != neutral:
            return not neutral
    unique = tuple(dict.fromkeys(parts))
    return Condition(kind, unique) if len(unique) > 1 else unique[0] if unique else neutral


def all_of(claims: Iterable[Claim]) -> Claim:
    """The claim that every one holds."""
    return _join(ALL, claims)


def any_of(claims: Iterable[Claim]) -> Claim:
    """The claim that at least one holds."""
    return _join(ANY, claims)


def negate(claim: Claim) -> Claim:
    """The opposite claim."""
    if not isinstance(claim, Condition):
        return not claim
    if claim.kind in (ALL, ANY):
        return _join(ALL if claim.kind == ANY else ANY, map(negate, claim.parts))
    (poly,) = claim.parts
    return poly < 0 if claim.kind == NON_NEGATIVE else any_of((poly < 0, poly > 0))
