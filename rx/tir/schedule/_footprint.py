"""New loops that take a block over the elements which some accesses touch in one iteration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rx.arith import Atom, Dim, atoms, dim_max, dim_min, is_unknown, normal_form, replace, to_expr
from rx.arith.nodes import PrimExpr, Var
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Access, Kernel, hull_of
from rx.tir.analysis._dependence import domain_of
from rx.tir.analysis._sweep import Interval, Loop, facts_of
from rx.tir.schedule._spelling import as_condition, conjunction, nested, spell
from rx.tir.schedule._tree import ScheduleError
from rx.tir.threads import thread_of


class Footprint:
    """Loops for a block that goes where `site`, a statement of the kernel, is.

    `dimensions` says, for the block's axes that follow the accesses, which index each follows.
    """

    def __init__(
        self,
        kernel: Kernel,
        site: Stmt,
        block: SBlock,
        dimensions: Mapping[Var, int],
        keep_units: bool,
    ) -> None:
        self._kernel, self._block, self._place = kernel, block, kernel.place(site)
        if isinstance(site, SBlockRealize):  # Its predicate says nothing about a block beside it.
            self._place = self._place._replace(guards=kernel.place(self._place.path[-2]).guards)
        self._dimensions, self._keep_units = dimensions, keep_units
        self._depth = len(self._place.loops)
        self._domain = domain_of(kernel, block.iter_vars)
        self._loops: list[tuple[Var, Dim]] = []
        outer = [stmt for stmt in self._place.path[:-1] if isinstance(stmt, For)]
        if len(outer) < self._depth or any(normal_form(loop.min) != 0 for loop in outer):
            raise ScheduleError("the loops around that place must all count from 0")

    def around(self, reads: Sequence[Access]) -> Stmt:
        """The block over at least the elements that are read: of shared memory, by any thread."""
        is_shared = all(read.buffer.storage_scope.startswith("shared") for read in reads)
        threads = {s.loop_var._atom for s in self._place.path[:-1] if is_shared and thread_of(s)}
        box, values = hull_of(self._kernel, reads, self._depth, threads), {}
        for axis, whole in zip(self._block.iter_vars, self._domain, strict=True):
            part = box[self._dimensions[axis.var]] if axis.var in self._dimensions else None
            values[axis.var] = self._over(self._clipped(part or whole, whole), axis.dtype)
        guards: list[Dim] = []
        point = {position: values[var] for var, position in self._dimensions.items()}
        are_alike = len({(read.indices, read.place.guards) for read in reads}) == 1
        if are_alike and len(point) == len(box) and not threads:
            guards = reads[0].sweep(self._depth).box([point[n] for n in range(len(box))]) or []
        return self._nest(list(values.values()), guards)

    def along(self, write: Access) -> Stmt:
        """The block over exactly the elements that are written."""
        sweep = write.sweep(self._depth)
        renamed: dict[Atom, Dim] = {}
        values: list[Dim] = []
        for axis, whole in zip(self._block.iter_vars, self._domain, strict=True):
            if axis.var not in self._dimensions:
                values.append(self._over(whole, axis.dtype))
                continue
            value = sweep.values[self._dimensions[axis.var]]
            digits = sweep.digits_in(value)
            for digit in digits:
                if digit not in renamed:
                    renamed[digit] = self._over((0, sweep.extents[digit] - 1), axis.dtype)
            value = replace(value, renamed)
            values.append(value if digits else self._over((value, value), axis.dtype))
        guards = [replace(guard, renamed) for guard in sweep.guards]
        guards = [guard for guard in guards if not sweep.digits_in(guard)]
        if not write.place.is_certain or any(
            map(is_unknown, (*values, *dict(self._loops).values()))
        ):
            raise ScheduleError(
                f"which elements of `{write.buffer.name}` are written depends on data"
            )
        return self._nest(values, guards)

    def _clipped(self, part: Interval, whole: Interval) -> Interval:
        """A range that no outer loop moves needs no guard to stay in the domain."""
        counters = {loop.counter for loop in self._place.loops}
        if counters & (atoms(part[0]) | atoms(part[1])):
            return part
        facts = facts_of((), self._kernel.sizes)
        return facts.simplify(dim_max(part[0], whole[0])), facts.simplify(
            dim_min(part[1], whole[1])
        )

    def _over(self, part: Interval, dtype: str) -> Dim:
        """The value of an axis that runs over a range, in a new loop if it needs one."""
        if part[0] == part[1] and not self._keep_units:
            return part[0]
        var = Var(f"ax{len(self._loops)}", dtype)
        self._loops.append((var, part[1] - part[0] + 1))
        return part[0] + normal_form(var)

    def _nest(self, values: Sequence[Dim], guards: Sequence[Dim]) -> Stmt:
        loops = [*self._place.loops, *(Loop(var._atom, n) for var, n in self._loops)]
        facts = facts_of(loops, [*self._kernel.sizes, *self._place.guards])
        ends = [
            d
            for v, (low, high) in zip(values, self._domain, strict=True)
            for d in (v - low, high - v)
        ]
        dtypes = [axis.dtype for axis in self._block.iter_vars]
        widest = max(dtypes, key=lambda dtype: dtype.bits, default="int64")
        conditions: list[PrimExpr] = []
        for guard in (*guards, *ends):
            if not facts.proves(guard >= 0):
                facts.assume(guard >= 0)
                conditions.append(as_condition(guard, [loop.counter for loop in loops], widest))
        realize = SBlockRealize(map(spell, values, dtypes), conjunction(conditions), self._block)
        return nested([(var, to_expr(n, var.dtype)) for var, n in self._loops], realize)
