"""New loops that take a block over the elements which some accesses touch in one iteration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd

from rx.arith import (
    QUOTIENT,
    Atom,
    Dim,
    atoms,
    builders,
    dim_max,
    dim_min,
    from_terms,
    is_unknown,
    normal_form,
    replace,
    terms_of,
    to_expr,
)
from rx.arith.nodes import PrimExpr, Var
from rx.tir._edit import nested
from rx.tir._stmt import SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Access, Kernel, hull_of
from rx.tir.analysis._dependence import domain_of
from rx.tir.analysis._hull import Ranges
from rx.tir.analysis._sweep import Interval, Loop, facts_of
from rx.tir.schedule._inverse import Inverse
from rx.tir.schedule._nests import loops_around
from rx.tir.schedule._spelling import as_condition, conjunction, spell
from rx.tir.schedule._tree import ScheduleError
from rx.tir.threads import is_virtual, thread_of


class Footprint:
    """Loops for a block that goes where `site`, a statement of the kernel, is.

    `inverse` says how the block's axes follow the accesses. The others run over their `domain`.
    """

    def __init__(
        self,
        kernel: Kernel,
        site: Stmt,
        block: SBlock,
        inverse: Inverse,
        keep_units: bool,
        domain: Sequence[Interval] | None = None,
    ) -> None:
        self._kernel, self._block, self._place = kernel, block, kernel.place(site)
        if isinstance(site, SBlockRealize):  # Its predicate says nothing about a block beside it.
            self._place = self._place._replace(guards=kernel.place(self._place.path[-2]).guards)
        self._inverse, self._keep_units = inverse, keep_units
        self._depth = len(self._place.loops)
        self._domain = domain or domain_of(kernel, block.iter_vars)
        self._loops: list[tuple[Var, Dim]] = []
        loops_around(self._place)  # It refuses those that do not count from 0.

    def around(self, reads: Sequence[Access]) -> Stmt:
        """The block over at least the elements that are read: of shared memory, by any thread."""
        threads = {s.loop_var._atom for s in self._place.path[:-1] if _shares(s, reads)}
        box, values = hull_of(self._kernel, reads, self._depth, threads), {}
        facts = facts_of(self._place.loops, self._kernel.sizes)
        indices = {var._atom: part for var, part in zip(self._inverse.element, box, strict=False)}
        ranges = Ranges(indices, lambda dim: facts.proves(dim >= 0))
        for axis, whole in zip(self._block.iter_vars, self._domain, strict=True):
            part = ranges.hull(x) if (x := self._inverse.axes.get(axis.var)) is not None else None
            values[axis.var] = self._over(self._clipped(part or whole, whole), axis.dtype)
        guards: list[Dim] = []
        point = {position: values[var] for var, position in self._inverse.positions().items()}
        are_alike = len({(read.indices, read.place.guards) for read in reads}) == 1
        if are_alike and len(point) == len(box) and not threads:
            guards = reads[0].sweep(self._depth).box([point[n] for n in range(len(box))]) or []
        # Guards only save work, so one that cannot be written is left out.
        return self._nest(list(values.values()), [g for g in guards if not is_unknown(g)])

    def along(self, write: Access) -> Stmt:
        """The block over exactly the elements that are written."""
        sweep = write.sweep(self._depth)
        renamed: dict[Atom, Dim] = {}
        values: list[Dim] = []
        following = self._inverse.at(sweep.values)
        for axis, whole in zip(self._block.iter_vars, self._domain, strict=True):
            value = following.get(axis.var)
            if value is None or not self._inverse.is_shift(axis.var):
                part = None if value is None else sweep.hull(sweep.facts().simplify(value))
                values.append(self._over(self._clipped(part or whole, whole), axis.dtype))
                continue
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
        low, high = dim_max(part[0], whole[0]), dim_min(part[1], whole[1])
        return facts.simplify(low), facts.simplify(high)

    def _over(self, part: Interval, dtype: str) -> Dim:
        """The value of an axis that runs over a range, in a new loop if it needs one."""
        if part[0] == part[1] and not self._keep_units:
            return part[0]
        var = Var(f"ax{len(self._loops)}", dtype)
        self._loops.append((var, part[1] - part[0] + 1))
        return part[0] + normal_form(var)

    def _spelled(self, value: Dim, dtype: str) -> PrimExpr:
        """As in TVM, a start and then the step from it."""
        own = [var for var, _ in self._loops if terms_of(value).get((var._atom,)) == 1]
        if len(own) == 1 and terms_of(start := value - normal_form(own[0])).get((), 0):
            return spell(start, dtype) + builders.cast(dtype, own[0])
        return spell(value, dtype)

    def _nest(self, values: Sequence[Dim], guards: Sequence[Dim]) -> Stmt:
        loops = [*self._place.loops, *(Loop(var._atom, n) for var, n in self._loops)]
        facts = facts_of(loops, [*self._kernel.sizes, *self._place.guards])
        units: dict[Atom, Dim] = {loop.counter: 0 for loop in self._place.loops if loop.extent == 1}
        values, guards = ([replace(dim, units) for dim in dims] for dims in (values, guards))
        own = Ranges(
            {var._atom: (0, n - 1) for var, n in self._loops}, lambda d: facts.proves(d >= 0)
        )
        values = [_with_still_quotients(value, own) for value in values]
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
                guard = _coarsened(guard, dict(loops))
                conditions.append(as_condition(guard, [loop.counter for loop in loops], widest))
        realize = SBlockRealize(
            map(self._spelled, values, dtypes), conjunction(conditions), self._block
        )
        return nested([(var, to_expr(n, var.dtype)) for var, n in self._loops], realize)


def _shares(loop: Stmt, reads: Sequence[Access]) -> bool:
    """Whether the iterations of a loop are threads that have what is read in common."""
    scopes = {read.buffer.storage_scope.partition(".")[0] for read in reads}
    if scopes == {"warp"}:
        return thread_of(loop) == "threadIdx.x"
    return scopes == {"shared"} and bool(thread_of(loop) or is_virtual(loop))


def _with_still_quotients(value: Dim, ranges: Ranges) -> Dim:
    """`(i * 32 + j) // 128` is `i // 4` for `j` in `range(32)`."""
    hulls = {atom: ranges.hull(atom.poly) for atom in atoms(value) if atom.kind == QUOTIENT}
    return replace(value, {a: ends[0] for a, ends in hulls.items() if ends and ends[0] == ends[1]})


def _coarsened(guard: Dim, extents: Mapping[Atom, Dim]) -> Dim:
    """`a * 4 + b < 8` is `a < 2` for `b` in `range(4)`, and that can be tested outside its loop."""
    terms = terms_of(guard + 1)
    for monomial, coefficient in terms.items():
        extent = extents.get(monomial[0]) if len(monomial) == 1 else None
        others = {m: c for m, c in terms.items() if m != monomial}
        unit = gcd(*others.values())
        if coefficient == -1 and isinstance(extent, int) and any(others) and unit >= extent:
            return _coarsened(from_terms({m: c // unit for m, c in others.items()}) - 1, extents)
    return guard
