"""Asking the solver whether two functions are equal, and for inputs on which they are not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import combinations
from math import prod
from threading import RLock
from time import monotonic
from typing import Any

import numpy as np
import z3

from rx import core as graph
from rx.arith import nodes, variables_in
from rx.core import PrimStructInfo, ShapeStructInfo, TensorStructInfo, TupleStructInfo
from rx.ir import Error, post_order
from rx.op import display_name
from rx.runtime import ANY_SIZE
from rx.verify import _reals
from rx.verify._formulas import Tensor, World
from rx.verify._inputs import Inputs, filled
from rx.verify._integers import divides_vectors, in_whole_numbers
from rx.verify._meaning import Meaning
from rx.verify._programs import Program
from rx.verify._reals import Z3
from rx.verify._scalars import EXTENT, NoMeaning, Term, sort_of
from rx.verify._sums import Monomial, inside, is_opaque, subterms, unwrapped

LOCK = RLock()  # The solver's terms belong to one context, which one thread may use at a time.
_QUICK_STEPS = 300_000  # of the solver. Unlike a time, this gives the same answer everywhere.
_LEMMA_SECONDS, _DEEPEST_SUM, _MOST_ELEMENTS = 1.0, 4, 2_000_000
_GLANCE_SECONDS = 0.1


class OutOfTime(Exception):
    pass


class Problem:
    """Two functions on the same unknown inputs. With a `size`, all symbolic sizes are known."""

    def __init__(
        self, before: Program, after: Program, signature: graph.Function, size: int | None = None
    ) -> None:
        self._world, self._signature, self._size = World(), signature, size
        self._sizes: dict[Any, Z3] = {}
        self._inputs: list[Z3] = []  # The function for each array that the arguments are made of.
        self._assumed: list[Z3] = []
        infos = (part for param in signature.params for part in post_order(param.struct_info))
        dims = (dim for sinfo in infos for dim in getattr(sinfo, "dims", None) or ())
        self._extents = {dim for dim in dims if isinstance(dim, nodes.Var)}
        args = [self._unknown(param.name_hint, param.struct_info) for param in signature.params]
        modules: Any = before.code, after.code
        sides = [Meaning(self._world, module, is_first=not i) for i, module in enumerate(modules)]
        results = [side.call(side.module[before.entry], args) for side in sides]
        self._assumed += sides[0].needs
        self._side, self._deadline = sides[0], float("inf")
        # Each goal has a subject, the circumstances, and two terms that must be equal in them.
        self._goals = [
            ("`after` runs wherever `before` does", True, need, z3.BoolVal(True))
            for need in sides[1].needs
        ]
        for twin, operands in sides[1].borrowed:
            subject = f"`{display_name(twin.call.op)}` gets the same operands"
            goals = self._equalities(twin.operands, operands, may_be_odd=False)
            self._goals += ((subject, *goal[1:]) for goal in goals)
        self._goals += self._equalities(*results)

    def _size_named(self, var: Any, is_unnamed: bool = False) -> Any:
        if var not in self._world.values:
            is_extent = is_unnamed or var in self._extents
            name = f"{EXTENT if is_extent else 'size '}{len(self._sizes)}"
            size = z3.Int(name) if self._size is None else z3.IntVal(self._size)
            self._sizes[var], self._world.values[var] = size, Term(size)
        return var

    def _unknown(self, name: str, sinfo: Any) -> Any:
        if isinstance(sinfo, TupleStructInfo):
            return tuple(self._unknown(name, field) for field in sinfo.fields)
        for var in variables_in(sinfo):
            if var.dtype != "int64":
                raise NoMeaning(f"the variable `{var.name}`, which is no size")
            self._size_named(var)
        if isinstance(sinfo, PrimStructInfo):
            if sinfo.value is not None:
                return graph.PrimValue(sinfo.value)
            self._inputs.append(z3.Function(f"input {len(self._inputs)}", sort_of(sinfo.dtype)))
            self._world.values[var := nodes.Var(name, sinfo.dtype)] = Term(self._inputs[-1]())
            return graph.PrimValue(var)
        if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) or sinfo.dims is None:
            raise NoMeaning(f"the parameter `{name}`, which is {sinfo}")
        dims = [
            self._size_named(nodes.Var(ANY_SIZE, "int64"), True) if d is None else d
            for d in sinfo.dims
        ]
        self._assumed += (self._world.index(dim) >= 0 for dim in dims)
        if isinstance(sinfo, ShapeStructInfo):
            return graph.ShapeExpr(dims)
        sorts = *[z3.IntSort()] * len(dims), sort_of(sinfo.dtype)
        self._inputs.append(function := z3.Function(f"input {len(self._inputs)}", *sorts))
        return Tensor(dims, sinfo.dtype, lambda index: Term(function(*index)))

    def _equalities(
        self, a: Any, b: Any, may_be_odd: bool = True
    ) -> Iterator[tuple[str, Z3, Z3, Z3]]:
        """`may_be_odd`: Whether it will do that both are no real numbers, of whichever kind."""
        if isinstance(a, graph.ShapeExpr) and isinstance(b, graph.ShapeExpr):
            a, b = (tuple(map(graph.PrimValue, shape.values)) for shape in (a, b))
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            for pair in zip(a, b, strict=True):
                yield from self._equalities(*pair, may_be_odd=may_be_odd)
            return
        a, b = self._side.as_tensor(a), self._side.as_tensor(b)
        if (a.dtype, len(a.dims)) != (b.dtype, len(b.dims)):
            raise NoMeaning("results of different dtypes or ranks")
        for pair in zip(a.dims, b.dims, strict=True):
            yield "the shapes are equal", True, *map(self._world.index, pair)  # type: ignore[misc]
        index, is_inside = self._world.somewhere_in(a.dims)
        was, now = a.at(index), b.at(index)
        if not (may_be_odd or was.is_real is True):
            yield "it is a real number", is_inside, was.is_real, z3.BoolVal(True)
        are_real = (z3.And(term.is_real) for term in (was, now))
        yield "both are real numbers at the same inputs", is_inside, *are_real  # type: ignore[misc]
        yield (
            "the elements are equal",
            z3.And(is_inside, was.is_real, now.is_real),
            was.value,
            now.value,
        )

    def has_reductions(self) -> bool:
        return bool(self._world.reductions.among(*(x for goal in self._goals for x in goal[2:])))

    # Proving

    def open_goal(self, deadline: float) -> str | None:
        """The first goal that is not proved."""
        self._deadline = deadline
        for subject, where, a, b in self._goals:
            given = [*self._assumed, where]
            terms = unwrapped([a, b], partial(self._holds, given=given))
            if not self._are_equal(terms[0], terms[1], given, 0):
                names = {f"`{display_name(x.call.op)}`" for x in self._world.opaque_calls}
                return subject + f" (it has no formula for {', '.join(sorted(names))})" * bool(
                    names
                )
        return None

    def _solver(self, claims: Sequence[Z3], with_facts: bool = True) -> Z3:
        solver, terms = z3.Solver(), subterms(*claims)
        solver.add(*claims, *_reals.facts_about(filter(is_opaque, terms if with_facts else ())))
        if any(term.eq(_reals.INFINITY) for term in terms):
            reads = (
                t for t in terms if z3.is_real(t) and any(t.decl().eq(f) for f in self._inputs)
            )
            solver.add(_reals.INFINITY > 10**30, *(z3.Abs(x) < _reals.INFINITY for x in reads))
        return solver

    def _holds(self, claim: Z3, given: Sequence[Z3], seconds: float = _LEMMA_SECONDS) -> bool:
        if z3.is_true(z3.simplify(claim, som=True)):
            return True
        claims = [*given, z3.Not(claim)]
        if divides_vectors(claim) and self._contradict(in_whole_numbers(claims), _LEMMA_SECONDS):
            return True
        # Facts about `exp` and the like are not linear, and drown what follows without them.
        return self._contradict(claims, _GLANCE_SECONDS, False) or self._contradict(claims, seconds)

    def _contradict(self, claims: Sequence[Z3], seconds: float, with_facts: bool = True) -> bool:
        if (left := self._deadline - monotonic()) <= 0:
            raise OutOfTime
        solver = self._solver(claims, with_facts)
        solver.set(timeout=int(1000 * min(left, seconds)) + 1)
        return bool(solver.check() == z3.unsat)

    def _are_equal(self, a: Z3, b: Z3, given: list[Z3], depth: int) -> bool:
        reductions = self._world.reductions
        if a.eq(b):
            return True
        if not reductions.among(a, b):
            return self._holds(a == b, given, float("inf") if depth == 0 else 3 * _LEMMA_SECONDS)
        if self._holds(a == b, given):
            return True
        if depth > _DEEPEST_SUM:
            return False
        given = given + reductions.extreme_facts([a, b])
        if not z3.is_bool(a) and self._cancels(a - b, given, depth):
            return True
        if self._multiply_alike(a, b, given, depth):
            return True
        known = len(given)
        found = reductions.among(a, b, *given[len(self._assumed) :])
        for term in filter(reductions.is_sum, found):
            given += self._sign_facts(term, given)
        if len(given) > known and self._holds(a == b, given):
            return True
        found = [x for x in found if not (z3.is_real(x) and _is_among(x == 0, given))]
        for x, y in combinations(found, 2):
            is_whole = {x.get_id(), y.get_id()} == {a.get_id(), b.get_id()} and reductions.is_sum(x)
            if x.sort() == y.sort() and not is_whole and self._are_same(x, y, given, depth):
                given.append(x == y)
        if self._holds(a == b, given, 3 * _LEMMA_SECONDS):
            return True
        return len(given) > known and not z3.is_bool(a) and self._cancels(a - b, given, depth)

    def _are_same(self, x: Z3, y: Z3, given: list[Z3], depth: int) -> bool:
        sums = self._world.reductions.is_sum(x), self._world.reductions.is_sum(y)
        if _is_among(x == y, given):
            return True
        if all(sums):
            return self._cancels(x - y, given, depth)
        return not any(sums) and (
            self._multiply_alike(x, y, given, depth) or self._holds(x == y, given)
        )

    def _sign_facts(self, term: Z3, given: list[Z3]) -> list[Z3]:
        reductions = self._world.reductions
        own = reductions.opened(term)
        if own is None or not z3.is_real(term) or _is_among(term >= 0, given):
            return []
        given = [*given, inside(own.ranges)]
        for inner in filter(reductions.is_sum, reductions.among(own.body)):
            given += self._sign_facts(inner, given)
        if not self._holds(own.body >= 0, given):
            return []
        if self._holds(own.body > 0, given):
            facts, peaks = reductions.peaks_in(own)
            has_terms = z3.And([extent > 0 for _, extent in own.ranges])
            return [term >= 0, (term > 0) == has_terms, *facts, *(term >= x for x in peaks)]
        return [term >= 0, term == 0] if self._holds(own.body == 0, given) else [term >= 0]

    def _cancels(self, difference: Z3, given: list[Z3], depth: int) -> bool:
        """Whether sums add up to zero because their terms do, at every point."""
        reductions = self._world.reductions
        if not any(map(reductions.is_sum, subterms(difference))):
            return False
        monomials = reductions.monomials(difference)
        if not any(monomial.variables for monomial in monomials):
            return False
        zero = difference.sort().cast(0)
        point: list[Z3] = []
        groups = self._at_one_point(monomials, point, zero, given)
        totals = {rank: sum(terms[1:], terms[0]) for rank, terms in sorted(groups.items())}

        def is_zero(total: Z3) -> bool:
            return self._are_equal(z3.simplify(total), zero, given, depth + 1)

        if totals.keys() != {0, 1}:
            return all(map(is_zero, totals.values()))
        if is_zero(totals[0]):
            return is_zero(totals[1])
        # What stands outside the sums may be one of their terms.
        reads = (term for term in subterms(totals[0]) if is_opaque(term))
        places = [place for read in reads for place in read.children() if z3.is_int(place)]
        return any(is_zero(totals[1] + z3.If(point[0] == at, totals[0], zero)) for at in places[:3])

    def _multiply_alike(self, a: Z3, b: Z3, given: list[Z3], depth: int) -> bool:
        """Whether products are equal because their factors are, at every point."""
        sides = [self._world.reductions.factors(term) for term in (a, b)]
        if not any(factor.variables for side in sides for factor in side):
            return False
        point: list[Z3] = []
        one = a.sort().cast(1)
        left, right = (self._at_one_point(side, point, one, given) for side in sides)
        for rank in sorted({*left, *right}):
            kept, others = one, right[rank]
            for factor in left[rank]:  # The solver is slow to multiply, so equal ones go first.
                twin = next(
                    (i for i, x in enumerate(others) if self._holds(x == factor, given)), -1
                )
                if twin < 0:
                    kept *= factor
                else:
                    del others[twin]
            if not self._are_equal(kept, prod(others, start=one), given, depth + 1):
                return False
        return True

    def _at_one_point(
        self, monomials: list[Monomial], point: list[Z3], neutral: Z3, given: list[Z3]
    ) -> dict[int, list[Z3]]:
        """What each gives at `point`, which grows as needed, by its number of variables."""
        reductions, groups = self._world.reductions, defaultdict(list)
        for monomial in monomials:
            monomial = reductions.aligned(monomial, partial(self._holds, given=given))
            point += [reductions.variable() for _ in monomial.variables[len(point) :]]
            if monomial.variables:
                monomial = monomial.moved(
                    monomial.variables, *zip(monomial.variables, point, strict=False)
                )
            groups[len(monomial.variables)].append(z3.If(monomial.guard, monomial.factor, neutral))
        return groups

    # Refuting

    def counterexamples(self, deadline: float | None) -> Iterator[Inputs]:
        """Inputs that may show a difference, with small sizes first. Only a run can tell."""
        goals = (z3.And(where, a != b) for _, where, a, b in self._goals if not a.eq(b))
        claims = [*self._assumed, z3.Or(*goals, False)]
        reads = [t for t in subterms(*claims) if any(t.decl().eq(f) for f in self._inputs)]
        claims += [z3.Abs(read) <= 10**9 for read in reads if z3.is_real(read)]
        # A multiple of 1/64 has a good chance of being a float as it is.
        plain = [z3.IsInt(read * 64) for read in reads if z3.is_real(read)]
        for largest, hints in ((4, plain), (4, []), (_MOST_ELEMENTS, []))[not plain :]:
            bounds = (z3.And(size >= 0, size <= largest) for size in self._sizes.values())
            solver = self._solver([*claims, *hints, *bounds])
            if deadline is None:
                solver.set(rlimit=_QUICK_STEPS, timeout=2000)
            else:
                solver.set(timeout=int(1000 * min(max(deadline - monotonic(), 0), 2)) + 1)
            if solver.check() == z3.sat:
                yield from filter(None, (self._read(solver.model(), reads, n) for n in (0, 1)))

    def _read(self, model: Z3, reads: list[Z3], elsewhere: int) -> Inputs | None:
        def value_of(term: Z3) -> Any:
            value = model.eval(term, model_completion=True)
            if z3.is_bool(value):
                return z3.is_true(value)
            if z3.is_real(value):
                return float(Fraction(value.as_decimal(30).rstrip("?")))
            return value.as_signed_long() if z3.is_bv(value) else value.as_long()

        functions = iter(self._inputs)

        def fill(shape: tuple[int, ...], dtype: Any) -> Any:
            if prod(shape) > _MOST_ELEMENTS:
                raise ValueError("it is too large to try")
            function, array = next(functions), np.full(shape, elsewhere, dtype.numpy)
            for read in (read for read in reads if read.decl().eq(function)):
                index = tuple(map(value_of, read.children()))
                if all(0 <= place < extent for place, extent in zip(index, shape, strict=True)):
                    with np.errstate(over="ignore"):
                        array[index] = np.array(value_of(read)).astype(dtype.numpy)
            return array

        sizes = {var.name: value_of(size) for var, size in self._sizes.items()}
        return filled(self._signature, {ANY_SIZE: 1} | sizes, fill)


def _is_among(claim: Z3, given: Sequence[Z3]) -> bool:
    return any(other is not True and claim.eq(other) for other in given)


def suspects(
    before: Program, after: Program, signature: graph.Function, deadline: float | None = None
) -> list[Inputs]:
    """Inputs to try. Without a deadline, the solver gets only a moment."""
    found: list[Inputs] = []
    with LOCK, suppress(NoMeaning, Error, RecursionError):
        for size in (None, 2):  # With known sizes, sums are written out.
            problem = Problem(before, after, signature, size)
            found += problem.counterexamples(deadline)
            if not problem.has_reductions():
                break
    return found
