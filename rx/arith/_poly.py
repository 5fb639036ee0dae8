"""The normal form of integer expressions: polynomials over atoms.

An atom is what a polynomial cannot take apart: a variable, a floor division, `max(x, 0)`, or an
opaque expression. Remainders, minima and maxima are all written with those, which makes
`min(a, b) + max(a, b)` and `a + b` the same object. Every rewrite here holds for all integers;
what depends on bounds is left to the prover.
"""

from __future__ import annotations

from _thread import allocate_lock  # `threading` would slow the start.
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count
from math import gcd, prod
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from rx.ir import ArgumentError

if TYPE_CHECKING:
    from rx.arith._condition import Condition

__all__ = ["Dim", "Poly", "ceil_div", "dim_max", "dim_min", "unknown_dim"]

VARIABLE, UNKNOWN, OPAQUE, QUOTIENT, POSITIVE_PART = range(5)
MOST_TERMS = 4096
HIGHEST_DEGREE = 256

_NO_ATOMS: frozenset[Atom] = frozenset()
_serials = count()
_compound_atoms: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()
_compound_atoms_lock = allocate_lock()


class Atom:
    """An indivisible factor. Equal atoms are one object, so they compare by identity."""

    __slots__ = ("__weakref__", "args", "inner", "kind", "serial", "source")

    def __init__(self, kind: int, args: tuple[Dim, ...] = (), source: Any = None) -> None:
        self.kind = kind
        self.args = args
        self.source = source  # The expression, for a variable or an opaque atom.
        self.serial = next(_serials)  # An atom is younger than all that it contains.
        self.inner: frozenset[Atom] = _NO_ATOMS.union(*map(atoms, args)) if args else _NO_ATOMS

    @staticmethod
    def compound(
        kind: int, args: tuple[Dim, ...], key: Hashable = None, source: Any = None
    ) -> Atom:
        with _compound_atoms_lock:
            atom = _compound_atoms.get((kind, args, key))
            if atom is None:
                atom = _compound_atoms[kind, args, key] = Atom(kind, args, source)
            return atom

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    @property
    def poly(self) -> Poly:
        return Poly({(self,): 1})


Monomial: TypeAlias = tuple[Atom, ...]  # Sorted, with repeats; () is the constant term.
Terms: TypeAlias = dict[Monomial, int]


class Poly:
    """A symbolic integer in normal form. A constant is never a Poly, but a plain int.

    `==` tells whether two normal forms are the same. `<` and its kin build a `Condition`.
    """

    __slots__ = ("_atoms", "_expr", "_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._atoms: frozenset[Atom] | None = None
        self._expr: Any = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return _combine(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return _combine(self, other, -1)

    def __rsub__(self, other: int) -> Dim:
        return _combine(other, self, -1)

    def __neg__(self) -> Dim:
        return self * -1

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Poly):
            factor = other.__index__()
            if factor in (0, 1):
                return self if factor else 0
            return Poly({monomial: c * factor for monomial, c in self.terms.items()})
        if len(self.terms) * len(other.terms) > MOST_TERMS:
            raise ArgumentError(f"a dimension multiplies out to more than {MOST_TERMS} terms")
        if max(map(len, self.terms)) + max(map(len, other.terms)) > HIGHEST_DEGREE:
            raise ArgumentError(f"a dimension has a degree of more than {HIGHEST_DEGREE}")
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_div(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * floor_div(self, other)

    def __rmod__(self, other: int) -> Dim:
        return other - self * floor_div(other, self)

    def __ge__(self, other: Dim) -> Condition | bool:
        return _condition.non_negative(self - other)

    def __gt__(self, other: Dim) -> Condition | bool:
        return _condition.non_negative(self - other - 1)

    def __le__(self, other: Dim) -> Condition | bool:
        return _condition.non_negative(other - self)

    def __lt__(self, other: Dim) -> Condition | bool:
        return _condition.non_negative(other - self - 1)

    def __repr__(self) -> str:
        from rx.arith._normal import describe

        return describe(self)


Dim: TypeAlias = int | Poly


def terms_of(dim: Dim) -> Terms:
    if isinstance(dim, Poly):
        return dim.terms
    return {(): dim.__index__()} if dim else {}


def from_terms(terms: Terms) -> Dim:
    if 0 in terms.values():
        terms = {monomial: c for monomial, c in terms.items() if c}
    return terms.get((), 0) if len(terms) <= (() in terms) else Poly(terms)


def _combine(a: Dim, b: Dim, sign: int) -> Dim:
    terms = dict(terms_of(a))
    for monomial, c in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * c
    return from_terms(terms)


def atoms(dim: Dim) -> frozenset[Atom]:
    """Every atom in a dimension, also those inside others."""
    if not isinstance(dim, Poly):
        return _NO_ATOMS
    if dim._atoms is None:
        outer = {atom for monomial in dim.terms for atom in monomial}
        dim._atoms = frozenset(outer.union(*(atom.inner for atom in outer)))
    return dim._atoms


def as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Poly) and len(dim.terms) == 1:
        ((monomial, coefficient),) = dim.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def linear_atoms(dim: Dim) -> Iterator[tuple[Atom, int]]:
    """The atoms that make a term on their own, each with its coefficient."""
    return ((m[0], c) for m, c in terms_of(dim).items() if len(m) == 1)


def size(dim: Dim) -> int:
    """How long a dimension is to write, for choosing between equal ones."""
    nested = sum(len(terms_of(arg)) + 1 for atom in atoms(dim) for arg in atom.args)
    return sum(map(len, terms_of(dim))) + (() in terms_of(dim)) + nested


def unknown_dim() -> Dim:
    """A size that nothing is known about, except that it is not negative. It prints as "?"."""
    return Atom(UNKNOWN).poly


def is_unknown(dim: Dim) -> bool:
    return isinstance(dim, Poly) and any(atom.kind == UNKNOWN for atom in atoms(dim))


def _leading(terms: Terms) -> Monomial:
    return max(terms, key=lambda monomial: (len(monomial), monomial[::-1]))


def floor_div(numerator: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Poly):
        return _divide_by_polynomial(numerator, divisor)
    divisor = divisor.__index__()
    if divisor == 0:
        raise ArgumentError(f"the dimension `{numerator}` is divided by zero")
    if not isinstance(numerator, Poly):
        return numerator // divisor
    if divisor < 0:
        return floor_div(-numerator, -divisor)
    # (q * c + r) // c = q + r // c
    whole = from_terms({m: c // divisor for m, c in numerator.terms.items()})
    rest = numerator - whole * divisor
    if not isinstance(rest, Poly):
        return whole
    # (g * x + k) // (g * c) = (x + k // g) // c
    common = gcd(divisor, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        reduced = from_terms({m: c // common for m, c in rest.terms.items()})
        return whole + floor_div(reduced, divisor // common)
    # x // c = -((c - 1 - x) // c); take the side with the smaller leading coefficient.
    if 2 * rest.terms[_leading(rest.terms)] > divisor:
        return whole - floor_div(divisor - 1 - rest, divisor)
    # (x // a + y) // c = (x + y * a) // (a * c)
    for atom, coefficient in linear_atoms(rest):
        if coefficient == 1 and atom.kind == QUOTIENT and isinstance(atom.args[1], int):
            others = rest - atom.poly
            if not any(a.kind == QUOTIENT for a in atoms(others)):
                inner, factor = atom.args
                return whole + floor_div(inner + others * factor, factor * divisor)
    return whole + Atom.compound(QUOTIENT, (rest, divisor)).poly


def _divide_by_polynomial(numerator: Dim, divisor: Poly) -> Dim:
    """Long division as far as it goes: (q * d + r) // d = q + r // d."""
    lead = _leading(divisor.terms)
    whole: Dim = 0
    rest = numerator
    for _ in range(len(terms_of(numerator)) + 8):
        for monomial, coefficient in terms_of(rest).items():
            factors = without(monomial, lead)
            if factors is not None and coefficient % divisor.terms[lead] == 0:
                step = from_terms({factors: coefficient // divisor.terms[lead]})
                whole, rest = whole + step, rest - step * divisor
                break
        else:
            break
    if rest == 0:
        return whole
    if len(divisor.terms) > 1:  # A partial quotient would only lengthen the remainder.
        whole, rest = 0, numerator
    # (g * x) // (g * d) = x // d, for a number or an atom g.
    both = [*terms_of(rest).items(), *divisor.terms.items()]
    number = gcd(*(c for _, c in both))
    factor = next(((a,) for a in lead if all(a in m for m, _ in both)), ())
    if number > 1 or factor:
        top, bottom = (
            from_terms({without(m, factor) or (): c // number for m, c in terms_of(side).items()})
            for side in (rest, divisor)
        )
        return whole + floor_div(top, bottom)
    return whole + Atom.compound(QUOTIENT, (rest, divisor)).poly


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """The quotient of two monomials, or None if it is not one."""
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def ceil_div(numerator: Dim, divisor: Dim) -> Dim:
    """The quotient rounded up, for a positive divisor."""
    return (numerator + divisor - 1) // divisor


def positive_part(dim: Dim) -> Dim:
    """`max(dim, 0)`"""
    if not isinstance(dim, Poly):
        return max(dim, 0)
    # max(-x, 0) = max(x, 0) - x, and max(g * x, 0) = g * max(x, 0)
    if dim.terms[_leading(dim.terms)] < 0:
        return positive_part(-dim) + dim
    common = gcd(*dim.terms.values())
    reduced = from_terms({m: c // common for m, c in dim.terms.items()})
    constant = terms_of(reduced).get((), 0)
    inner = as_atom(reduced - constant)
    if inner is not None and inner.kind == POSITIVE_PART:
        # max(max(x, 0) + k, 0) is max(x, 0) + k if k >= 0, and max(x + k, 0) if not.
        return dim if constant >= 0 else positive_part(inner.args[0] + constant) * common
    return Atom.compound(POSITIVE_PART, (reduced,)).poly * common


def dim_max(a: Dim, b: Dim) -> Dim:
    """The larger of two dimensions."""
    return b + positive_part(a - b)


def dim_min(a: Dim, b: Dim) -> Dim:
    """The smaller of two dimensions."""
    return a - positive_part(a - b)


def product(dims: Iterable[Dim]) -> Dim:
    return prod(dims)


def rebuilt(atom: Atom, args: list[Dim]) -> Dim:
    """A compound atom with other arguments. An opaque one cannot be rebuilt, and stays."""
    if atom.kind == QUOTIENT:
        return floor_div(args[0], args[1])
    return positive_part(args[0]) if atom.kind == POSITIVE_PART else atom.poly


def map_atoms(dim: Dim, value_of: Callable[[Atom, list[Dim]], Dim]) -> Dim:
    """Replace each atom, innermost first, by `value_of(atom, its mapped arguments)`."""
    values: dict[Atom, Dim] = {}

    def mapped(dim: Dim) -> Dim:
        total: Terms = {}
        for monomial, coefficient in terms_of(dim).items():
            for term, c in terms_of(product(map(values.__getitem__, monomial))).items():
                total[term] = total.get(term, 0) + c * coefficient
        return from_terms(total)

    for atom in sorted(atoms(dim)):
        values[atom] = value_of(atom, [mapped(arg) for arg in atom.args])
    return mapped(dim)


def replace(dim: Dim, values: dict[Atom, Dim]) -> Dim:
    if atoms(dim).isdisjoint(values):
        return dim
    return map_atoms(
        dim, lambda atom, args: values[atom] if atom in values else rebuilt(atom, args)
    )


def value_at(dim: Dim, point: Callable[[Atom], int]) -> int:
    """The value where each variable, unknown and opaque atom is `point(atom)`, and x // 0 is 0."""
    values: dict[Atom, int] = {}

    def total(dim: Dim) -> int:
        result = 0
        for monomial, term in terms_of(dim).items():
            for atom in monomial:
                term *= values[atom]
            result += term
        return result

    for atom in sorted(atoms(dim)):
        if atom.kind == QUOTIENT:
            divisor = total(atom.args[1])
            values[atom] = total(atom.args[0]) // divisor if divisor else 0
        else:
            values[atom] = (
                max(total(atom.args[0]), 0) if atom.kind == POSITIVE_PART else point(atom)
            )
    return total(dim)


from rx.arith import _condition  # noqa: E402  (it builds on Poly)
