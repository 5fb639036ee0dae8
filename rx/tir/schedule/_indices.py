"""Keeping indices short, and regions true, after a step has rewritten them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from rx.arith import Dim, all_of, is_unknown, normal_form, substitute, variables_in
from rx.arith.nodes import BinaryOpExpr, FloorMod, PrimExpr, Var
from rx.ir import children, post_order, rewrite
from rx.tir._buffer import Buffer, BufferRegion, IterVar, as_region
from rx.tir._inspect import DIVISIONS, LoadOrStore, is_stable, operands
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt, statements_in
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import domain_of
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._spelling import spell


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
