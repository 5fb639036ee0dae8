"""Indices and guards, kept short and written the way a person would."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from typing import Any

from rx.arith import (
    Atom,
    Dim,
    all_of,
    atoms,
    builders,
    from_terms,
    is_unknown,
    normal_form,
    substitute,
    terms_of,
    to_expr,
    variables_in,
)
from rx.arith.nodes import Add, BinaryOpExpr, FloorDiv, FloorMod, IntImm, Mul, PrimExpr, Var
from rx.ir import children, post_order, rewrite
from rx.tir import intrinsics
from rx.tir._buffer import Buffer, BufferRegion, IterVar, as_region
from rx.tir._inspect import DIVISIONS, LoadOrStore, is_stable, operands, walk
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt, statements_in
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import domain_of
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import facts_of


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
    has_cancelled = _divides(index) and not _divides(respelled)
    return tidy(respelled if has_cancelled else index, whole)


def _with_short_dividends(index: PrimExpr, whole: Collection[Dim]) -> PrimExpr:
    if isinstance(index, (FloorDiv, FloorMod)):
        return index if isinstance(index.a, Var) else index._replace(a=shortest(index.a, whole))
    if isinstance(index, (Add, Mul)):
        a, b = (_with_short_dividends(side, whole) for side in (index.a, index.b))
        return index if a is index.a and b is index.b else index._replace(a=a, b=b)
    return index


def _divides(index: PrimExpr) -> bool:
    return any(isinstance(node, (FloorDiv, FloorMod)) for node in walk(index))


def spell(dim: Dim, dtype: str) -> PrimExpr:
    return tidy(to_expr(dim, dtype))


def terms_with(dim: Dim, counters: Collection[Atom]) -> Dim:
    """The sum of those terms of a dimension that use any of some counters."""
    terms = (from_terms({monomial: factor}) for monomial, factor in terms_of(dim).items())
    return sum(term for term in terms if not atoms(term).isdisjoint(counters))


def as_condition(guard: Dim, counters: Collection[Atom], dtype: str) -> PrimExpr:
    """`guard >= 0`, with the counters on one side and their bound on the other."""
    moving = terms_with(guard, counters)
    bound = guard - moving
    if all(c > 0 for c in terms_of(moving).values()):
        return builders.less_equal(spell(-bound, dtype), spell(moving, dtype))
    return builders.less(spell(-moving, dtype), spell(bound + 1, dtype))


def conjunction(conditions: Iterable[PrimExpr]) -> PrimExpr:
    return intrinsics.all(*conditions)


def stays_in_domain(kernel: Kernel, realize: SBlockRealize, axis: IterVar) -> bool:
    """Whether an axis only takes the values that it declares."""
    place, value = kernel.place(realize), kernel.dimension(axis.var)
    ((low, high),) = domain_of(kernel, [axis])
    facts = facts_of(place.loops, [*kernel.sizes, *place.guards])
    return not is_unknown(value) and facts.proves(all_of([value >= low, value <= high]))


class Shortener:
    """Drops from a kernel's indices what the ranges of their variables decide."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._ranges: dict[Var, tuple[PrimExpr, PrimExpr]] = {}
        self._unproved: dict[Var, tuple[SBlockRealize, IterVar]] = {}
        for stmt in statements_in(kernel.func.body):
            if isinstance(stmt, For) and is_stable(stmt.min, stmt.extent):
                self._ranges[stmt.loop_var] = stmt.min, stmt.extent
            elif isinstance(stmt, SBlockRealize):
                self._unproved |= {axis.var: (stmt, axis) for axis in stmt.block.iter_vars}

    def index(self, index: PrimExpr) -> PrimExpr:
        if not isinstance(index, BinaryOpExpr) or not is_stable(index):
            return index
        ranges = {var: ends for var in variables_in(index) if (ends := self._range(var))}
        limits: list[Dim] = []
        for var, (start, extent) in ranges.items():
            limits += normal_form(var - start), normal_form(start + extent - var) - 1
        facts = facts_of((), [*self._kernel.sizes, *limits])
        units = {var: start for var, (start, n) in ranges.items() if normal_form(n) == 1}

        def change(old: Any, new: Any) -> Any:
            if not isinstance(new, BinaryOpExpr) or not new.dtype.is_int:
                return new
            if isinstance(new, FloorMod) and isinstance(inner := new.a, FloorMod):
                is_multiple = normal_form(new.b) != 0 and normal_form(inner.b % new.b) == 0
                new = FloorMod(inner.a, new.b) if is_multiple else new
            return min(new, spell(facts.simplify(normal_form(new)), new.dtype), key=_length)

        return rewrite(substitute(index, units), change)  # type: ignore[no-any-return]

    def statement(self, stmt: Stmt) -> Any:
        """A statement with all its indices short, and those of its regions."""

        def change(old: Any, new: Any) -> Any:
            if isinstance(new, LoadOrStore):
                return new._replace(indices=tuple(map(self.index, new.indices)))
            if isinstance(new, BufferRegion):
                return new._replace(
                    region=tuple(r._replace(min=self.index(r.min)) for r in new.region)
                )
            return new

        return rewrite(stmt, change, operands)

    def _range(self, var: Var) -> tuple[PrimExpr, PrimExpr] | None:
        if var in self._unproved:
            realize, axis = self._unproved.pop(var)
            if stays_in_domain(self._kernel, realize, axis):
                self._ranges[var] = axis.dom.min, axis.dom.extent
        return self._ranges.get(var)


def _length(index: PrimExpr) -> tuple[int, int]:
    """The divisions and the operations in an index, as it is written."""
    lengths: dict[int, tuple[int, int]] = {}
    for node in post_order(index):
        own = int(isinstance(node, DIVISIONS)), int(isinstance(node, BinaryOpExpr))
        divisions, operations = zip(own, *(lengths[id(c)] for c in children(node)), strict=True)
        lengths[id(node)] = sum(divisions), sum(operations)
    return lengths[id(index)]


def with_regions_moved(block: SBlock, moved: Mapping[Buffer, Buffer]) -> SBlock:
    """A block whose body now uses other buffers, with their regions in the places of the old."""
    parts = block.body, block.init, block.alloc_buffers, block.match_buffers
    reads, writes = infer_regions(*parts)

    def updated(declared: Collection[BufferRegion], *inferred: BufferRegion) -> Any:
        found = {region.buffer: region for region in inferred}
        regions = (
            found.setdefault(new, as_region(new)) if (new := moved.get(old.buffer)) else old
            for old in declared
        )
        return tuple({id(region): region for region in regions}.values())

    return block._replace(
        reads=updated(block.reads, *writes, *reads), writes=updated(block.writes, *writes)
    )
