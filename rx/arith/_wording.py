"""Conditions as a person would write them: `n <= 512`, where the normal form has `max(n - 512, 0)`.

Each step keeps the meaning for all integers, since a condition does not know which are sizes.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd

from rx.arith._condition import (
    ALL,
    ANY,
    NON_NEGATIVE,
    ZERO,
    Claim,
    Condition,
    all_of,
    any_of,
    dims_equal,
    negate,
)
from rx.arith._facts import Facts
from rx.arith._poly import (
    POSITIVE_PART,
    QUOTIENT,
    Dim,
    Poly,
    as_atom,
    from_terms,
    is_unknown,
    linear_atoms,
    replace,
    terms_of,
)

_MOST_COMPOUND_ATOMS = 4  # Each one multiplies the guesses.
_MIRRORED = {">=": "<=", ">": "<", "==": "==", "!=": "!="}


def wording(condition: Condition) -> str:
    """The text of a condition."""
    compound = sum(atom.kind in (POSITIVE_PART, QUOTIENT) for atom in condition.atoms)
    plain = _plain(condition) if 0 < compound <= _MOST_COMPOUND_ATOMS else condition
    return _text(plain if isinstance(plain, Condition) else condition)


def _plain(claim: Claim) -> Claim:
    """An equivalent claim with fewer minima, maxima and quotients, if there is an obvious one."""
    if not isinstance(claim, Condition):
        return claim
    if claim.kind in (ALL, ANY):
        join = all_of if claim.kind == ALL else any_of
        joined = join(map(_plain, claim.parts))
        return claim if joined == claim else _without_redundant_parts(joined)
    for guess in _guesses(claim):
        if isinstance(guess, Condition) and _equivalent(guess, claim):
            return guess
    return claim


def _guesses(claim: Condition) -> Iterator[Claim]:
    (poly,) = _in_lowest_terms(claim).parts
    for atom, coefficient in sorted(linear_atoms(poly), reverse=True):
        if atom.kind == POSITIVE_PART:
            above, below = (
                _plain(claim.map(lambda dim: replace(dim, {atom: value})))  # noqa: B023
                for value in (atom.args[0], 0)
            )
            is_above, is_below = _plain(atom.args[0] >= 0), _plain(atom.args[0] <= 0)
            yield from (above, below, is_above, is_below, above & below, above | below)
            yield from (is_below | above, is_above | below)
        elif atom.kind == QUOTIENT and isinstance(divisor := atom.args[1], int):
            numerator, rest = atom.args[0], poly - atom.poly * coefficient
            if claim.kind == ZERO:
                varying = numerator - terms_of(numerator).get((), 0)
                yield dims_equal(varying % divisor, 0)
            elif isinstance(rest, int) and coefficient == 1:  # x // c >= k is x >= k * c
                yield _plain(numerator >= -rest * divisor)
            elif isinstance(rest, int) and coefficient == -1:  # x // c <= k is x < (k + 1) * c
                yield _plain(numerator < (rest + 1) * divisor)


def _equivalent(a: Claim, b: Claim) -> bool:
    facts = Facts(is_size=lambda var: False)
    return facts.proves(negate(a) | b) and facts.proves(negate(b) | a)


def _without_redundant_parts(claim: Claim) -> Claim:
    if isinstance(claim, Condition) and claim.kind in (ALL, ANY):
        for part in reversed(claim.parts):
            others = (all_of if claim.kind == ALL else any_of)(p for p in claim.parts if p != part)
            if _equivalent(others, claim):
                return _without_redundant_parts(others)
    return claim


def _in_lowest_terms(claim: Condition) -> Condition:
    terms = claim.parts[0].terms
    common = gcd(*(c for monomial, c in terms.items() if monomial))
    if claim.kind == ZERO and terms.get((), 0) % common:
        return claim
    return Condition(claim.kind, (from_terms({m: c // common for m, c in terms.items()}),))


def _text(claim: Condition, is_nested: bool = False) -> str:
    if claim.kind in (NON_NEGATIVE, ZERO):
        (poly,) = _in_lowest_terms(claim).parts
        return _truth(poly, claim.kind) or _comparison(poly, "==" if claim.kind == ZERO else ">=")
    texts, pending = [], list(claim.parts)
    while pending:
        part = pending.pop(0)
        # x >= 1 or x <= -1 is x != 0
        other = part.kind == NON_NEGATIVE and claim.kind == ANY and part.parts[0] <= -2
        if other in pending:
            pending.remove(other)
            (poly,) = _in_lowest_terms(Condition(ZERO, (-1 - part.parts[0],))).parts
            texts.append(_comparison(poly, "!="))
        else:
            texts.append(_text(part, is_nested=True))
    text = (" and " if claim.kind == ALL else " or ").join(texts)
    return f"({text})" if is_nested and texts[1:] else text


def _truth(poly: Poly, kind: int) -> str:
    """A boolean that is not about integers stands in a claim as a number that is 0 or 1."""
    for atom, form in ((as_atom(poly + 1), "{}"), (as_atom(-poly), "not {}")):
        if kind == NON_NEGATIVE and atom and atom.source is not None and atom.source.dtype.is_bool:
            return form.format(atom.source.script(int_dtype="int64"))
    return ""


def _comparison(poly: Poly, relation: str) -> str:
    """The shortest way to compare a polynomial with 0."""
    left = from_terms({m: c for m, c in poly.terms.items() if c > 0})
    sides: list[tuple[Dim, str, Dim]] = [(left, relation, left - poly)]
    if relation == ">=" and isinstance(left, Poly) and isinstance(left - poly, Poly):
        sides.append((left, ">", left - poly - 1))
    # On one side, the terms can make up a remainder, a minimum or a maximum.
    if any(atom.args for atom, _ in linear_atoms(poly)) and not is_unknown(poly):
        varying = poly - (constant := poly.terms.get((), 0))
        sides += [(varying, relation, -constant), (constant, relation, -varying)]
    texts = (
        f"{b} {_MIRRORED[sign]} {a}" if isinstance(a, int) else f"{a} {sign} {b}"
        for a, sign, b in sides
    )
    return min(texts, key=len)
