"""Indices, guards and loops, written the way a person would."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import reduce

from rx.arith import Atom, Dim, atoms, builders, from_terms, normal_form, terms_of, to_expr
from rx.arith.nodes import Add, FloorDiv, FloorMod, IntImm, Mul, PrimExpr, Var
from rx.tir import intrinsics
from rx.tir._inspect import walk


def tidy(index: PrimExpr, whole: Collection[Dim] = ()) -> PrimExpr:
    """An index as one sum with its longest strides first. Parts in `whole` stay together."""
    terms: list[tuple[PrimExpr, int]] = []
    pending = [(index, 1)]
    while pending:
        term, factor = pending.pop()
        if isinstance(term, Add) and (term is index or normal_form(term) not in whole):
            pending += (term.b, factor), (term.a, factor)
        elif isinstance(term, Mul) and isinstance(term.b, IntImm):
            pending.append((term.a, factor * term.b.value))
        else:
            terms.append((term, factor))
    terms.sort(
        key=lambda pair: (isinstance(pair[0], IntImm), not isinstance(pair[0], Mul), -pair[1])
    )
    return reduce(builders.add, (term * factor for term, factor in terms))


def shortest(index: PrimExpr, whole: Collection[Dim]) -> PrimExpr:
    """A tidy index, without what cancels, as in `i // 4 * 4 + i % 4`."""
    index = _with_short_dividends(index, whole)
    respelled = to_expr(normal_form(index), index.dtype)
    has_cancelled = _divisions(respelled) == 0 < _divisions(index)
    return tidy(respelled if has_cancelled else index, whole)


def _with_short_dividends(index: PrimExpr, whole: Collection[Dim]) -> PrimExpr:
    if isinstance(index, (FloorDiv, FloorMod)):
        return index._replace(a=shortest(index.a, whole)) if not isinstance(index.a, Var) else index
    if isinstance(index, (Add, Mul)):
        a, b = (_with_short_dividends(side, whole) for side in (index.a, index.b))
        return index if a is index.a and b is index.b else index._replace(a=a, b=b)
    return index


def _divisions(index: PrimExpr) -> int:
    return sum(type(node).__name__.startswith("Floor") for node in walk(index))


def spell(dim: Dim, dtype: str) -> PrimExpr:
    return tidy(to_expr(dim, dtype))


def as_condition(guard: Dim, counters: Collection[Atom], dtype: str) -> PrimExpr:
    """`guard >= 0`, with the counters on one side and their bound on the other."""
    terms = terms_of(guard).items()
    moving = from_terms({m: c for m, c in terms if atoms(from_terms({m: 1})) & set(counters)})
    bound = guard - moving
    if all(c > 0 for c in terms_of(moving).values()):
        return builders.less_equal(spell(-bound, dtype), spell(moving, dtype))
    return builders.less(spell(-moving, dtype), spell(bound + 1, dtype))


def conjunction(conditions: Iterable[PrimExpr]) -> PrimExpr:
    return intrinsics.all(*conditions)
