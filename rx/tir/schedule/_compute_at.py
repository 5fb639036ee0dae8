"""Moving a block into a loop, with new loops over the elements that each iteration touches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import gcd
from typing import Any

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
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt, stmt_list
from rx.tir.analysis._accesses import Access, Kernel, hull_of, positions_in
from rx.tir.analysis._dependence import domain_of, owns
from rx.tir.analysis._hull import Ranges
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._sweep import Interval, Loop, facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import as_condition, conjunction, spell
from rx.tir.schedule._instruction import KINDS, step
from rx.tir.schedule._nests import loops_around
from rx.tir.schedule._stages import (
    Inverse,
    box_run_by,
    check_declared,
    check_final,
    check_stage,
    check_temporary,
    inputs_of,
    inverse_of,
    outputs_of,
    readers_of,
    reads_too_much,
    unwritten,
    where,
)
from rx.tir.schedule._tree import (
    INLINE,
    Block,
    LoopRV,
    ScheduleError,
    block_around,
    find,
    inserted,
    key_of,
    name_of,
    replaced,
    scope_of,
)
from rx.tir.threads import is_virtual, thread_of


class ComputeAtSteps(ScheduleBase):
    @step("ComputeAt", "block loop")
    def compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a block into a loop of its consumers, to compute what each iteration reads.

        `index` is its position in the loop: -1 for the last possible, -2 for the first.
        """
        self._move(_compute_at, "ComputeInline", block, loop, preserve_unit_loops, index)

    @step("ReverseComputeAt", "block loop")
    def reverse_compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a block into a loop of its producers, to use what each iteration finishes."""
        self._move(
            _reverse_compute_at, "ReverseComputeInline", block, loop, preserve_unit_loops, index
        )

    def _move(
        self, move: Callable[..., Stmt], inline: str, block: Block, loop: LoopRV, *options: Any
    ) -> None:
        if isinstance(loop, LoopRV) and loop._is_mark:
            if loop._key == INLINE:
                self._take(KINDS[inline], [block], {})
            return
        name, realize, stmt = self._pair(block, loop)
        scope, path = scope_of(self._kernel(name), realize, stmt)
        self._commit(name, replaced(path, move(scope, realize, stmt, *options)))


def _compute_at(
    kernel: Kernel, realize: SBlockRealize, loop: For, keep_units: bool, index: int
) -> Stmt:
    _check_movable(kernel, realize, loop)
    check_temporary(kernel, realize)
    reads = readers_of(kernel, realize)
    if not reads:
        raise ScheduleError(f"nothing reads what {name_of(realize)} writes")
    for read in reads:
        if not is_within(read.place.path, loop.body):
            raise ScheduleError(f"{where(read)} reads `{read.buffer.name}` outside {name_of(loop)}")
        if read.is_init:
            _check_starts_inside(kernel, read, loop)
    writes = [write for buffer in outputs_of(kernel, realize) for write in kernel.writes(buffer)]
    for read in unwritten(kernel, reads)[:1]:  # The new loops may reach all of the axes' ranges.
        if box_run_by(kernel, realize) != domain_of(kernel, realize.block.iter_vars):
            raise reads_too_much(read, writes[0])
    inverse, *others = (inverse_of(kernel, realize, write) for write in writes)
    element = list(map(normal_form, inverse.element))
    if any(len(access.indices) != len(element) for access in (*reads, *writes)) or any(
        other.at(element) != inverse.axes for other in others
    ):
        raise ScheduleError(f"{name_of(realize)} indexes its outputs in different ways")
    nest = Footprint(kernel, loop.body, realize.block, inverse, keep_units).around(reads)
    return _moved(kernel, realize, loop, nest, index)[0].func.body


def _reverse_compute_at(
    kernel: Kernel, realize: SBlockRealize, loop: For, keep_units: bool, index: int
) -> Stmt:
    _check_movable(kernel, realize, loop)
    box = box_run_by(kernel, realize)
    feeds = [
        (write, inverse_of(kernel, realize, read))
        for read in inputs_of(kernel, realize)
        for write in kernel.writes(read.buffer)
        if is_within(write.place.path, loop.body) and read.is_direct
    ]
    if not feeds:
        raise ScheduleError(f"nothing in {name_of(loop)} writes what {name_of(realize)} reads")
    write, inverse = max(feeds, key=lambda feed: (len(feed[1].axes), feed[0].order))
    nest = Footprint(kernel, loop.body, realize.block, inverse, keep_units, box).along(write)
    after, moved = _moved(kernel, realize, loop, nest, index)
    if box_run_by(after, moved) != box:
        raise ScheduleError(f"{name_of(realize)} would not run for every value of its axes")
    _check_reduces_once(after, moved)
    return after.func.body


def _check_starts_inside(kernel: Kernel, read: Access, loop: For) -> None:
    """An `init` runs even for no terms, but the blocks in its loops do not."""
    around = read.place.loops[: len(kernel.place(loop).loops) + 1]
    facts = facts_of((), kernel.sizes)
    if any(counter in read.place.reducing and not facts.proves(n >= 1) for counter, n in around):
        raise ScheduleError(
            f"{where(read)} needs `{read.buffer.name}` in its `init`, even for no terms",
            "call `decompose_reduction` first",
        )


def _check_movable(kernel: Kernel, realize: SBlockRealize, loop: For) -> None:
    path, target = kernel.place(realize).path, kernel.place(loop).path
    if is_within(path, loop):
        raise ScheduleError(f"{name_of(realize)} is inside {name_of(loop)} already")
    if block_around(path) != block_around(target):
        raise ScheduleError(f"{name_of(realize)} and {name_of(loop)} are in different blocks")
    check_stage(kernel, realize)
    check_final(kernel, [*inputs_of(kernel, realize), *readers_of(kernel, realize)])


def _moved(
    kernel: Kernel, realize: SBlockRealize, loop: For, nest: Stmt, index: int
) -> tuple[Kernel, SBlockRealize]:
    """The kernel with `nest` in the loop in place of the block, once it is known to be sound."""
    writes = [w for read in inputs_of(kernel, realize) for w in kernel.writes(read.buffer)]
    first = max(positions_in(loop.body, writes), default=-1) + 1
    reads = readers_of(kernel, realize)
    last = min(positions_in(loop.body, reads), default=len(stmt_list(loop.body)))
    position = {-1: last, -2: first}.get(index, index)
    if index not in (-1, -2) and not first <= index <= last:
        raise ScheduleError(f"the index must be -1, -2 or from {first} to {last}, not {index}")
    path = find(replaced(kernel.place(realize).path, None), loop.loop_var)
    after = kernel.with_body(inserted((*path, path[-1].body), position, nest))
    moved = find(after.func.body, key_of(realize))[-1]
    check_declared(after, after.within(moved))
    check_stage(after, moved)
    check_final(after, [*inputs_of(after, moved), *readers_of(after, moved)])
    return after, moved


def _check_reduces_once(kernel: Kernel, realize: SBlockRealize) -> None:
    """No loop inside the outermost one of a reduction may repeat a step of it."""
    place = kernel.place(realize)
    reducing = [n for n, loop in enumerate(place.loops) if loop.counter in place.reducing]
    for buffer in outputs_of(kernel, realize) if reducing else ():
        for depth in range(reducing[0], len(place.loops)):
            if depth not in reducing and not owns(kernel.writes(buffer), depth, reducing[0]):
                raise ScheduleError(f"{name_of(realize)} would add some terms more than once")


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
        threads = {s.loop_var._atom for s in self._place.path[:-1] if is_shared_by(s, reads)}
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


def is_shared_by(loop: Stmt, reads: Sequence[Access]) -> bool:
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
