"""Reductions over a symbolic range, which the solver lacks.

Each is an opaque function of the indices that it depends on. A maximum is pinned down by a place
where it is taken. Sums are compared by multiplying them out, and moving each index so that terms
which should cancel stand at the same point. So are products, by their factors.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import count, product
from math import prod
from typing import Any, NamedTuple

import z3

from rx.arith import nodes
from rx.ir import DataType
from rx.verify._reals import INFINITY, Z3, opaque
from rx.verify._scalars import NoMeaning, Term, absorbed, both, compared

_MOST_MONOMIALS, _INDEX_STEPS = 200, 30_000
_FINITE = "input ", "sqrt", "inverse"  # How the names of such opaque terms start.
Ranges = list[tuple[Z3, Z3]]  # Variables, each from 0 up to an extent.


def subterms(*roots: Z3) -> list[Z3]:
    """Each distinct term outside quantifiers, left to right."""
    found: dict[int, Z3] = {}
    pending = [root for root in reversed(roots) if root is not True]
    while pending:
        term = pending.pop()
        if term.get_id() not in found and z3.is_app(term):
            found[term.get_id()] = term
            pending += reversed(term.children())
    return list(found.values())


def is_opaque(term: Z3) -> bool:
    return bool(term.decl().kind() == z3.Z3_OP_UNINTERPRETED)


def _mentions(term: Z3, variable: Z3) -> bool:
    return any(part.eq(variable) for part in subterms(term))


def _is_count(term: Z3) -> bool:
    return z3.is_app_of(term, z3.Z3_OP_ITE) and all(map(z3.is_rational_value, term.children()[1:]))


def unwrapped(terms: Sequence[Z3], holds: Callable[[Z3], bool]) -> list[Z3]:
    """The terms without each `i % m` and `i // m` of an `i` below `m`, which reshapes leave."""
    pairs = []
    for term in subterms(*terms):
        if (kind := term.decl().kind()) in (z3.Z3_OP_IDIV, z3.Z3_OP_MOD):
            i, m = term.children()
            if is_opaque(i := z3.simplify(i)) and holds(z3.And(i >= 0, i < m)):
                pairs.append((term, i if kind == z3.Z3_OP_MOD else z3.IntVal(0)))
    return [z3.substitute(term, *pairs) if pairs else term for term in terms]


def inside(ranges: Ranges) -> Z3:
    return z3.And([z3.And(k >= 0, k < extent) for k, extent in ranges])


def _place_of(extreme: Z3, axis: int) -> Z3:
    return opaque(f"place {axis} of {extreme.decl().name()}", z3.IntSort(), *extreme.children())


class Reduction(NamedTuple):
    kind: type
    ranges: Ranges
    body: Z3
    empty: Z3
    dtype: DataType

    def moved(self, pairs: list[tuple[Z3, Z3]]) -> Reduction:
        def new(term: Z3) -> Z3:
            return z3.substitute(term, *pairs) if pairs else term

        return self._replace(ranges=[(new(k), new(n)) for k, n in self.ranges], body=new(self.body))


class Monomial(NamedTuple):
    """The sum (or product) of `factor` over all values of `variables` for which `guard` holds."""

    variables: list[Z3]
    guard: Z3
    factor: Z3
    is_sum: bool = True

    def moved(self, variables: list[Z3], *pairs: tuple[Z3, Z3]) -> Monomial:
        guard, factor = (z3.substitute(x, *pairs) for x in (self.guard, self.factor))
        return Monomial(variables, guard, factor, self.is_sum)


class Reductions:
    def __init__(self) -> None:
        self._numbers = count()
        self._by_name: dict[str, Reduction] = {}
        self._names: dict[Any, tuple[str, Any]] = {}  # By the ids of a definition, which it keeps.
        self._extents: dict[str, Z3] = {}

    def variable(self, extent: Z3 = None) -> Z3:
        """extent: Terms that mention the variable count only where it lies from 0 up to this."""
        name = f"index {next(self._numbers)}"
        if extent is not None:
            self._extents[name] = extent
        return z3.Int(name)

    def plain(self, place: Z3) -> Z3:
        """An index as 0 or as one of its variables, where a reshape only takes it apart again."""
        parts = subterms(place)
        divisors = (t.arg(1) for t in parts if t.decl().kind() in (z3.Z3_OP_IDIV, z3.Z3_OP_MOD))
        if all(map(z3.is_int_value, divisors)):
            return place
        variables = [k for k in self.variables_in(place) if str(k) in self._extents]
        in_range = inside([(k, self._extents[str(k)]) for k in variables])
        for guess in (z3.IntVal(0), *variables):
            solver = z3.SimpleSolver()
            solver.set(rlimit=_INDEX_STEPS, timeout=200)
            if solver.check(in_range, place != guess) == z3.unsat:
                return guess
        return place

    def variables_in(self, *terms: Z3) -> list[Z3]:
        found = (term for term in subterms(*terms) if not term.num_args() and is_opaque(term))
        return [term for term in found if term.decl().name().startswith("index ")]

    def for_all(self, claim: Z3) -> Z3:
        variables = self.variables_in(claim)
        return z3.ForAll(variables, claim) if variables else claim

    def of(self, kind: type, ranges: Ranges, term: Term, empty: Z3, dtype: DataType) -> Term:
        if kind is nodes.Add and z3.is_sub(term.value) and _is_count(term.value.arg(1)):
            # As in `log_softmax`, which leaves its largest terms out of a sum and counts them.
            sides = (term._replace(value=x) for x in term.value.children())
            total, left_out = (self.of(kind, ranges, side, empty, dtype) for side in sides)
            return total._replace(value=total.value - left_out.value)
        bound = [k for k, _ in ranges]
        used = self.variables_in(term.value, *(extent for _, extent in ranges))
        free = [k for k in used if not any(map(k.eq, bound))]
        slots = [(k, z3.Int(f"slot {i}")) for i, k in enumerate(free)]
        slots += [(k, z3.Int(f"bound {i}")) for i, k in enumerate(bound)]
        own = Reduction(kind, ranges, term.value, empty, dtype).moved(slots)
        parts = (
            z3.simplify(own.body, som=True, sort_sums=True),
            empty,
            *(extent for _, extent in own.ranges),
        )
        key = kind, dtype.is_unsigned, *(part.get_id() for part in parts)
        name, _ = self._names.setdefault(key, (f"reduction {len(self._names)}", parts))
        self._by_name.setdefault(name, own)
        value = z3.Function(name, *(k.sort() for k in free), term.value.sort())(*free)
        if term.is_real is True:
            return Term(value)
        # As a count, it is compared like any other sum.
        faults = Term(z3.If(term.is_real, z3.RealVal(0), z3.RealVal(1)))
        count = self.of(nodes.Add, ranges, faults, z3.RealVal(0), DataType("float64"))
        whole = Term(value, count.value == 0)
        return whole if kind in (nodes.Add, nodes.Mul) else absorbed(Term(value), whole)

    def opened(self, term: Z3) -> Reduction | None:
        """The reduction that a term is, with new variables."""
        own = self._by_name.get(term.decl().name()) if is_opaque(term) else None
        if own is None:
            return None
        pairs = [(z3.Int(f"slot {i}"), arg) for i, arg in enumerate(term.children())]
        return own.moved(pairs + [(k, self.variable()) for k, _ in own.ranges])

    def among(self, *terms: Z3) -> list[Z3]:
        return [t for t in subterms(*terms) if is_opaque(t) and t.decl().name() in self._by_name]

    def _kind(self, term: Z3) -> type | None:
        own = self._by_name.get(term.decl().name()) if is_opaque(term) else None
        return own.kind if own else None

    def is_sum(self, term: Z3) -> bool:
        return self._kind(term) is nodes.Add

    # Maxima and minima

    def extreme_facts(self, terms: Sequence[Z3]) -> list[Z3]:
        facts: list[Z3] = []
        places: list[Z3] = []
        found: dict[int, tuple[Z3, Reduction]] = {}
        for _ in range(2):  # The second round takes those inside the first.
            for term in self.among(*terms, *facts):
                if (
                    term.get_id() not in found
                    and self._kind(term) in (nodes.Max, nodes.Min)
                    and (own := self.opened(term))
                ):
                    found[term.get_id()] = term, own
                    best = [_place_of(term, axis) for axis in range(len(own.ranges))]
                    there = own.moved(
                        [(k, at) for (k, _), at in zip(own.ranges, best, strict=True)]
                    )
                    has_terms = z3.And([extent > 0 for _, extent in own.ranges])
                    facts.append(
                        z3.If(
                            has_terms,
                            z3.And(inside(there.ranges), term == there.body),
                            term == own.empty,
                        )
                    )
                    if z3.is_real(term) and self._is_finite(term):
                        facts.append(z3.Implies(has_terms, z3.Abs(term) < INFINITY))
                    places += best
            for term, own in found.values():
                order = nodes.GE if own.kind is nodes.Max else nodes.LE
                bound = z3.Implies(inside(own.ranges), compared(order, term, own.body, own.dtype))
                variables = [k for k, _ in own.ranges]
                choices = [self._places_for(extent, places[:6], found) for _, extent in own.ranges]
                facts += (
                    z3.substitute(bound, *zip(variables, at, strict=True))
                    for at in product(*choices)
                )
        return facts

    def _is_finite(self, term: Z3) -> bool:
        """Whether a reduction's terms are made of inputs, in which no infinity can hide."""
        parts = subterms(self._by_name[term.decl().name()].body)
        return all(
            self._is_finite(x) if self.is_sum(x) else x.decl().name().startswith(_FINITE)
            for x in parts
            if is_opaque(x) and z3.is_real(x)
        )

    @staticmethod
    def _places_for(
        extent: Z3, places: list[Z3], found: dict[int, tuple[Z3, Reduction]]
    ) -> list[Z3]:
        """Where another reduction's best place may lie in this one: also after a flip or a join."""
        if any(own.ranges[1:] for _, own in found.values()):
            return places
        lengths = {n.get_id(): n for _, own in found.values() for _, n in own.ranges}.values()
        shifted = (place + extent - n for place in places for n in lengths)
        return [*shifted, *(extent - 1 - place for place in places)]

    def peaks_in(self, own: Reduction) -> tuple[list[Z3], list[Z3]]:
        """Facts on the maxima that a sum's terms share, and its terms at the places of those."""
        (k, extent), *others = own.ranges
        shared = [x for x in self.among(own.body) if self._kind(x) is nodes.Max]
        shared = [x for x in shared if not (others or _mentions(x, k))]
        places = (_place_of(x, 0) for x in shared)
        terms = [
            z3.If(inside([(at, extent)]), z3.substitute(own.body, (k, at)), 0) for at in places
        ]
        return self.extreme_facts(shared), terms

    # Sums and products

    def factors(self, term: Z3) -> list[Monomial]:
        """Products that multiply to a term."""
        if self._kind(term) is nodes.Mul and (own := self.opened(term)):
            variables, guard, parts = [k for k, _ in own.ranges], inside(own.ranges), [own.body]
        elif term.decl().kind() in (z3.Z3_OP_MUL, z3.Z3_OP_BMUL):
            variables, guard, parts = [], z3.BoolVal(True), term.children()
        elif term.decl().kind() == z3.Z3_OP_ITE:
            test, *arms = term.children()
            sides = zip((test, z3.Not(test)), arms, strict=True)
            return [m._replace(guard=z3.And(m.guard, c)) for c, x in sides for m in self.factors(x)]
        else:
            return [Monomial([], z3.BoolVal(True), term, is_sum=False)]
        return [
            m._replace(variables=variables + m.variables, guard=z3.And(guard, m.guard))
            for part in parts
            for m in self.factors(part)
        ]

    def monomials(self, term: Z3) -> list[Monomial]:
        """Terms that add up to a term, with no sum left in a place where it could be opened."""
        return self._expanded(term, is_inside=False)

    def _expanded(self, term: Z3, is_inside: bool) -> list[Monomial]:
        kind, whole = term.decl().kind(), [Monomial([], z3.BoolVal(True), term)]
        if self.is_sum(term) and (own := self.opened(term)):
            outer = Monomial([k for k, _ in own.ranges], inside(own.ranges), term.sort().cast(1))
            return [_times(outer, part) for part in self._expanded(own.body, is_inside=True)]
        if kind not in _LINEAR or not (is_inside or any(map(self.is_sum, subterms(term)))):
            return whole
        if kind == z3.Z3_OP_ITE:
            test, *arms = term.children()
            if self.among(test) and not is_inside:
                return whole
            sides = zip((test, z3.Not(test)), arms, strict=True)
            return [
                m._replace(guard=z3.And(m.guard, c))
                for c, x in sides
                for m in self._expanded(x, is_inside)
            ]
        parts = [self._expanded(child, is_inside) for child in term.children()]
        if kind in (z3.Z3_OP_MUL, z3.Z3_OP_BMUL):
            if prod(map(len, parts)) > _MOST_MONOMIALS:
                raise NoMeaning("a sum of too many products")
            return [reduce(_times, factors) for factors in product(*parts)]
        kept = len(parts) if kind in (z3.Z3_OP_ADD, z3.Z3_OP_BADD) else len(parts) > 1
        return [
            m if i < kept else m._replace(factor=-m.factor) for i, x in enumerate(parts) for m in x
        ]

    def aligned(self, monomial: Monomial, holds: Callable[[Z3], bool]) -> Monomial:
        """The same sum, over variables that are plain indices of the tensors that it reads."""
        while split := next(self._splits(monomial, holds), None):
            (factor,) = unwrapped(
                [split.factor], lambda claim: holds(z3.Implies(split.guard, claim))
            )
            monomial = split._replace(factor=factor)
        pending, done = list(monomial.variables), []
        while pending:
            reads = sorted(_reads(monomial, pending), key=operator.itemgetter(0))
            if not reads:
                break
            _, k, sign, rest = reads[0]
            pending = [other for other in pending if not other.eq(k)]
            done.append(new := self.variable())
            monomial = monomial.moved([], (k, sign * (new - rest)))
        for k in pending:
            if counted := monomial.is_sum and _counted(monomial, k):
                monomial = counted
            else:
                done.append(k)
        return monomial._replace(variables=done)

    def _splits(self, monomial: Monomial, holds: Callable[[Z3], bool]) -> Iterator[Monomial]:
        """`k` as `high * m + low`, where a reshape reads at `k // m` and `k % m`."""
        for term in subterms(monomial.factor):
            if term.decl().kind() in (z3.Z3_OP_IDIV, z3.Z3_OP_MOD):
                (dividend, m), variables = term.children(), monomial.variables
                k = next((k for k in variables if z3.simplify(dividend).eq(k)), None)
                if (
                    k is not None
                    and not self.variables_in(m)
                    and holds(z3.Implies(monomial.guard, m > 0))
                ):
                    high, low = self.variable(), self.variable()
                    kept = [other for other in variables if not other.eq(k)]
                    split = monomial.moved([], (dividend / m, high), (dividend % m, low))
                    split = split.moved([*kept, high, low], (k, high * m + low))
                    yield split._replace(guard=z3.And(split.guard, low >= 0, low < m))


_LINEAR = {
    getattr(z3, f"Z3_OP_{name}") for name in "ADD SUB MUL UMINUS BADD BSUB BMUL BNEG ITE".split()
}


def _times(a: Monomial, b: Monomial) -> Monomial:
    return Monomial(a.variables + b.variables, z3.And(a.guard, b.guard), a.factor * b.factor)


def _reads(monomial: Monomial, variables: list[Z3]) -> Iterator[tuple[Any, Z3, int, Z3]]:
    """Each index of a tensor that is `sign * k + rest`, under a key that both sides share."""
    for term in filter(is_opaque, subterms(monomial.factor, monomial.guard)):
        for axis, index in enumerate(term.children()):
            for k, sign in product(variables, (1, -1)) if z3.is_int(index) else ():
                rest = z3.simplify(index - sign * k, som=True)
                if not _mentions(rest, k):
                    is_mixed = any(_mentions(rest, other) for other in variables)
                    yield (is_mixed, term.decl().name(), axis), k, sign, rest


def _counted(monomial: Monomial, k: Z3) -> Monomial | None:
    """The monomial times the number of values of `k`, if only its own range mentions it."""
    claims: list[Z3] = []
    pending = [monomial.guard]
    while pending:
        claim = pending.pop()
        pending += claim.children() if z3.is_and(claim) else ()
        claims += () if z3.is_and(claim) else [claim]
    own = [claim for claim in claims if _mentions(claim, k)]
    above = [claim.arg(1) for claim in own if z3.is_lt(claim) and claim.arg(0).eq(k)]
    is_range = len(own) == 2 and above and any(claim.eq(k >= 0) for claim in own)
    if not is_range or _mentions(monomial.factor, k) or _mentions(above[0], k):
        return None
    times = (
        z3.Int2BV(above[0], monomial.factor.size())
        if z3.is_bv(monomial.factor)
        else z3.ToReal(above[0])
    )
    guard = both(above[0] > 0, *(claim for claim in claims if not _mentions(claim, k)))
    return Monomial([], guard, monomial.factor * times)
