"""Cutting loops apart and joining them: one inside another, or one after another."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import accumulate, combinations, pairwise
from math import prod
from typing import Any

from rx.arith import (
    Atom,
    Dim,
    all_of,
    atoms,
    builders,
    ceil_div,
    normal_form,
    product,
    replace,
    substitute,
    to_expr,
)
from rx.arith.nodes import LT, Add, IntImm, Mul, PrimExpr, Range, Var
from rx.ir import rewrite
from rx.tir._buffer import Buffer, BufferRegion, IterVar
from rx.tir._edit import nested
from rx.tir._inspect import conjuncts, has_effects, is_stable, mentions, widest
from rx.tir._stmt import (
    For,
    ForKind,
    IfThenElse,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    in_loops,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import owns, starts_once
from rx.tir.analysis._paths import Path, shared_length
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import shortest, with_regions_moved
from rx.tir.schedule._instruction import step
from rx.tir.schedule._tree import (
    Block,
    Handle,
    LoopRV,
    ScheduleError,
    child_blocks,
    loop_handle,
    name_of,
    replaced,
    without_init,
)
from rx.tir.stmt_functor import renew_defs


class LoopSteps(ScheduleBase):
    @step("Split", "loop *factors")
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[int | PrimExpr | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        """Make nested loops of these extents out of one. One factor may be None, for the rest.

        If they overshoot, blocks get a predicate, unless `disable_predication` promises that a
        symbolic extent divides evenly.
        """
        name, stmt = self._resolve(loop, LoopRV)
        values = list(map(self._factor, factors))
        options = preserve_unit_iters, not disable_predication
        body, variables = split(self._kernel(name), stmt, values, *options)
        self._commit(name, body)
        return [loop_handle(name, var) for var in variables]

    @step("Fuse", "*loops")
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """Make one loop out of directly nested ones, listed from the outside in."""
        name, stmts = self._loops(loops)
        body, var = fuse(self._kernel(name), stmts, preserve_unit_iters)
        self._commit(name, body)
        return loop_handle(name, var)

    @step("AddUnitLoop", "block_or_loop")
    def add_unit_loop(self, block_or_loop: Block | LoopRV) -> LoopRV:
        """Put a loop of one step around a block or loop, to have something to bind."""
        name, stmt = self._resolve(block_or_loop, Handle)
        if stmt is self._func(name).body and isinstance(stmt, SBlockRealize):
            raise ScheduleError(f"{name_of(stmt)} is the kernel's outermost block")
        var = Var("u", "int32")
        self._put(name, stmt, For(var, 0, 1, ForKind.SERIAL, stmt))
        return loop_handle(name, var)

    @step("Merge", "*loops")
    def merge(self, *loops: LoopRV) -> LoopRV:
        """Run the bodies of loops with the same bounds in one loop, where the last of them is.

        The loops around them are merged too, up to the one that they share.
        """
        name, stmts = self._loops(loops)
        body, var = _merge(self._kernel(name), stmts)
        self._commit(name, body)
        return loop_handle(name, var)

    @step("LoopPartition", "loop *factors")
    def loop_partition(
        self,
        loop: LoopRV,
        factors: Sequence[int | PrimExpr | None],
        preserve_unit_iters: bool = True,
    ) -> list[LoopRV]:
        """Make consecutive loops of these extents out of one. None, or one more loop, is the rest.

        Each gets a copy of the blocks, such as "B_i0" for a block "B" and a loop `i`. Without
        `preserve_unit_iters`, those in a loop of one step get its value in place of its variable.
        """
        name, stmt = self._resolve(loop, LoopRV)
        kernel = self._kernel(name)
        pieces = _pieces(kernel, stmt, list(map(self._factor, factors)), preserve_unit_iters)
        path = kernel.place(stmt).path
        stem = "".join(f"{child[-1].block.name_hint}_" for child in child_blocks(path)[:1])
        parts = (_wrapped(f"{stem}{piece.loop_var.name}_partition", piece) for piece in pieces)
        whole = _wrapped(f"{stem}{stmt.loop_var.name}_common", stmt_seq(*parts))
        self._commit(name, replaced(path, whole))
        return [loop_handle(name, piece.loop_var) for piece in pieces]


def split(
    kernel: Kernel, loop: For, factors: Sequence[PrimExpr | None], keep_units: bool, guard: bool
) -> tuple[Stmt, list[Var]]:
    """The new body and the new loops' variables. With `guard` False, nothing may be left over."""
    _check_plain(loop)
    var, length = loop.loop_var, normal_form(loop.extent)
    facts = facts_of(kernel.place(loop).loops, kernel.sizes)
    given = [normal_form(factor) for factor in factors if factor is not None]
    if not factors or len(factors) - len(given) > 1:
        raise ScheduleError("give at least one factor, and leave at most one as None")
    for factor in given:
        if not facts.proves(factor >= int(isinstance(factor, int))):
            raise ScheduleError(f"a factor must be positive, but one is {factor}")
    rest = ceil_div(length, product(given))
    extents = [rest if factor is None else normal_form(factor) for factor in factors]
    total = product(extents)
    if len(given) == len(factors) and not facts.proves(total >= length):
        raise ScheduleError(
            f"the factors multiply to {total}, but {name_of(loop)} has {length} steps",
            "leave one factor as None",
        )
    is_exact = facts.proves_equal(total, length)
    if not is_exact and var.dtype.bits < 32:
        raise ScheduleError(f"past its end, {name_of(loop)} could overflow {var.dtype}")
    if not is_exact and not guard and isinstance(total - length, int):
        raise ScheduleError(
            f"without a predicate, {name_of(loop)} would take {total} steps, not {length}"
        )
    loops = [
        (Var(f"{var.name}_{position}", var.dtype), to_expr(extent, var.dtype))
        for position, extent in enumerate(extents)
    ]
    if len(given) < len(factors) and not is_exact and isinstance(tile := product(given), int):
        at = next(n for n, factor in enumerate(factors) if factor is None)
        loops[at] = loops[at][0], to_expr(length + tile - 1, var.dtype) // tile
    count = builders.const(0, var.dtype)
    for counter, extent in loops:
        if keep_units or normal_form(extent) != 1:
            count = count * extent + counter
    body = substitute(loop.body, {var: count + loop.min})
    if guard and not is_exact:
        body = _guarded(body, count < loop.extent)
    counters = [counter for counter, _ in loops]
    return replaced(kernel.place(loop).path, nested(loops, _tidied(body, counters))), counters


def fuse(kernel: Kernel, loops: Sequence[For], keep_units: bool) -> tuple[Stmt, Var]:
    for outer, inner in pairwise(loops):
        if outer.body is not inner:
            raise ScheduleError(
                f"{name_of(inner)} is not the whole body of {name_of(outer)}",
                "list neighbouring loops from the outside in, after a `reorder` if need be",
            )
    place = kernel.place(loops[0])
    facts = facts_of(place.loops, kernel.sizes)
    dtype = widest(loop.loop_var for loop in loops)
    extents = []
    for position, loop in enumerate(loops):
        _check_plain(loop)
        check_bounds(loop, loops[:position])
        extent = builders.cast(dtype, loop.extent)
        # Two negative extents, which run nothing, must not multiply to a positive one.
        is_size = facts.proves(normal_form(extent) >= 0)
        extents.append(extent if is_size else builders.maximum(extent, 0))
    _check_starts(kernel, loops)
    if prod(n for n in map(normal_form, extents) if isinstance(n, int)) not in dtype._integer_range:
        raise ScheduleError(f"the fused loop has too many steps for {dtype}", "use int64 extents")
    fused = Var("_".join([*(loop.loop_var.name for loop in loops), "fused"]), dtype)
    values: dict[Var, PrimExpr] = {}
    step = builders.const(1, dtype)
    moving = [loop for loop in loops if normal_form(loop.extent) != 1]
    moving = moving or ([loops[-1]] if keep_units else [])
    for loop, extent in reversed(list(zip(loops, extents, strict=True))):
        count = builders.const(0, dtype)
        if 0 not in map(normal_form, extents) and loop in moving:
            count = (fused if loop is moving[0] else fused % _times(extent, step)) // step
        values[loop.loop_var], step = count + loop.min, _times(extent, step)
    body = _tidied(substitute(loops[-1].body, values), [fused])
    return replaced(place.path, nested([(fused, reduce(_times, extents))], body)), fused


def _times(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """A product with a constant on the right, as TVM writes it."""
    if isinstance(a, IntImm):
        a, b = b, a
    if isinstance(a, (Mul, Add)) and isinstance(a.b, IntImm) and isinstance(b, IntImm):
        return a.a * (a.b * b) if isinstance(a, Mul) else _times(a.a, b) + a.b * b
    return a * b


def _check_plain(loop: For) -> None:
    if loop.kind != ForKind.SERIAL or loop.annotations:
        state = "annotated" if loop.annotations else ForKind(loop.kind).name.lower()
        raise ScheduleError(f"{name_of(loop)} is {state} already", "split and fuse loops first")
    check_bounds(loop, ())


def check_bounds(loop: For, others: Sequence[For]) -> None:
    if not is_stable(loop.min, loop.extent):
        raise ScheduleError(f"the bounds of {name_of(loop)} depend on data")
    for other in others:
        if mentions(other.loop_var, loop.min, loop.extent):
            raise ScheduleError(f"the bounds of {name_of(loop)} depend on {name_of(other)}")


def _check_starts(kernel: Kernel, loops: Sequence[For]) -> None:
    """A reduction without a first step still runs its `init`, which a fused loop would lose."""
    around = kernel.place(loops[0]).loops
    for access in (a for a in kernel.within(loops[-1]) if a.is_write):
        place = access.place
        reducing = [loop for loop in loops if loop.loop_var._atom in place.reducing]
        if not 0 < len(reducing) < len(loops):
            continue
        first: dict[Atom, Dim] = dict.fromkeys(place.reducing, 0)
        needed = [normal_form(loop.extent) - 1 for loop in reducing]
        needed += (replace(guard, first) for guard in place.guards if place.reducing & atoms(guard))
        spatial = (loop for loop in place.loops[len(around) :] if loop.counter not in first)
        if not facts_of([*around, *spatial], kernel.sizes).proves(all_of(n >= 0 for n in needed)):
            raise ScheduleError(
                f"{name_of(reducing[0])} is a reduction that may be empty, and then the fused loop "
                f"would skip the `init` of {name_of(access.block)}",
                "call `decompose_reduction` first",
            )


def _guarded(stmt: Stmt, condition: PrimExpr) -> Stmt:
    """The statement under a condition, which goes into the predicates of blocks if it can."""
    if isinstance(stmt, SBlockRealize):
        return stmt._replace(predicate=builders.logical_and(stmt.predicate, condition))
    if isinstance(stmt, For) and is_stable(stmt.min, stmt.extent):
        return stmt._replace(body=_guarded(stmt.body, condition))
    if isinstance(stmt, SeqStmt) and all(isinstance(s, (For, SBlockRealize)) for s in stmt.seq):
        return SeqStmt(_guarded(part, condition) for part in stmt.seq)
    return IfThenElse(condition, stmt)


def _tidied(body: Stmt, new: Sequence[Var]) -> Stmt:
    """The body, with short values for the axes that use new variables."""

    def change(old: Any, node: Any) -> Any:
        if not isinstance(node, SBlockRealize):
            return node
        tests = conjuncts(node.predicate)
        bounded: set[Dim] = {normal_form(test.a) for test in tests if isinstance(test, LT)}
        values = (
            shortest(value, bounded) if any(mentions(var, value) for var in new) else value
            for value in node.iter_values
        )
        return node._replace(iter_values=tuple(values))

    return rewrite(body, change)  # type: ignore[no-any-return]


def _merge(kernel: Kernel, loops: Sequence[For]) -> tuple[Stmt, Var]:
    site, nests = _side_by_side(kernel, loops)
    counters = [Var(f"{loop.loop_var.name}_m", loop.loop_var.dtype) for loop in nests[0]]
    bodies = [
        substitute(nest[-1].body, {a.loop_var: b for a, b in zip(nest, counters, strict=True)})
        for nest in nests
    ]
    around = [a._replace(loop_var=b) for a, b in zip(nests[0], counters, strict=True)]
    merged = in_loops(around, stmt_seq(*bodies))
    parts, moved = site[-1].seq, [nest[0] for nest in nests]
    first, *_, last = sorted(map(parts.index, moved))
    kept = [part for part in parts[:last] if part not in moved]
    after = kernel.with_body(replaced(site, stmt_seq(*kept, merged, *parts[last + 1 :])))
    if any(map(has_effects, parts[first : last + 1])):
        raise ScheduleError("there is a call, `assert` or `return` whose order matters")
    fixed = len(after.place(merged).loops)
    for earlier, later in combinations(parts[first : last + 1], 2):
        for buffer in _meeting_points(kernel, earlier, later) if earlier in moved else ():
            if later not in moved[moved.index(earlier) :]:
                raise ScheduleError(
                    f"{name_of(earlier)} would move past another use of `{buffer.name}`"
                )
            accesses = [access for access in after.within(merged) if access.buffer is buffer]
            accesses.sort(key=lambda access: not access.is_write)
            if not all(owns(accesses, n, n) for n in range(fixed, fixed + len(counters))):
                raise ScheduleError(
                    f"{name_of(earlier)} and {name_of(later)} may come to an element of "
                    f"`{buffer.name}` in different iterations"
                )
    return after.func.body, counters[-1]


def _side_by_side(kernel: Kernel, loops: Sequence[For]) -> tuple[Path, list[Path]]:
    """The sequence that holds the loops, and for each the loops from there down to it."""
    if len(loops) < 2 or len(set(map(id, loops))) < len(loops):
        raise ScheduleError("give two or more different loops")
    paths = [kernel.place(loop).path for loop in loops]
    site = paths[0][: shared_length(*paths)]
    nests = [path[len(site) :] for path in paths]
    if (
        not isinstance(site[-1], SeqStmt)
        or len(set(map(len, nests))) > 1
        or not all(isinstance(stmt, For) for nest in nests for stmt in nest)
    ):
        raise ScheduleError("the loops are not equally deep in nests that stand side by side")
    for level in zip(*nests, strict=True):
        for loop in level:
            _check_plain(loop)
            if _bounds(loop) != _bounds(level[0]):
                raise ScheduleError(f"{name_of(level[0])} and {name_of(loop)} have other bounds")
    return site, nests


def _bounds(loop: For) -> tuple[object, ...]:
    return normal_form(loop.min), normal_form(loop.extent)


def _meeting_points(kernel: Kernel, a: Stmt, b: Stmt) -> list[Buffer]:
    """The buffers that both statements use, and at least one writes."""
    mine, theirs = kernel.within(a), kernel.within(b)
    both = {access.buffer for access in mine} & {access.buffer for access in theirs}
    return list({x.buffer: None for x in (*mine, *theirs) if x.is_write and x.buffer in both})


def _wrapped(name: str, body: Stmt) -> Stmt:
    return SBlockRealize((), True, SBlock((), (), (), name, body))


def _pieces(
    kernel: Kernel, loop: For, factors: Sequence[PrimExpr | None], keep_units: bool
) -> list[For]:
    _check_plain(loop)
    start, length = normal_form(loop.min), normal_form(loop.extent)
    given = [normal_form(factor) for factor in factors if factor is not None]
    numbers = [n for n in given if isinstance(n, int) and n > 0]
    if not isinstance(start, int) or not isinstance(length, int):
        raise ScheduleError(f"the bounds of {name_of(loop)} are not constant")
    if not given or len(numbers) < len(given) or len(factors) - len(given) > 1:
        raise ScheduleError("give positive constants as factors, and leave at most one as None")
    if (rest := length - sum(numbers)) < 1:
        raise ScheduleError(f"the factors leave no rest of the {length} steps of {name_of(loop)}")
    numbers.insert(next((n for n, f in enumerate(factors) if f is None), len(factors)), rest)
    started = _started_by(kernel, loop)
    firsts = accumulate([start, *numbers])
    return [
        _piece(loop, n, first, extent, started if n else (), keep_units)
        for n, (first, extent) in enumerate(zip(firsts, numbers, strict=False))
    ]


def _started_by(kernel: Kernel, loop: For) -> list[Stmt]:
    """The reductions whose `init` only runs in the loop's first iteration."""
    return [
        stmt
        for stmt in statements_in(loop)
        if isinstance(stmt, SBlockRealize)
        and stmt.block.init is not None
        and any(
            loop.loop_var._atom in atoms(kernel.dimension(axis.var))
            for axis in stmt.block.iter_vars
            if axis.iter_type == IterVar.CommReduce
        )
        and starts_once(kernel, stmt)
    ]


def _piece(
    loop: For, position: int, first: int, extent: int, started: Collection[Stmt], keep_units: bool
) -> For:
    """A copy of the loop over part of its range, with variables and temporaries of its own."""
    var = loop.loop_var
    counter = Var(f"{var.name}{position}", var.dtype)
    start, length = (builders.const(n, var.dtype) for n in (first, extent))

    def change(old: Any, new: Any) -> Any:
        if old is var:
            return counter if keep_units or extent > 1 else start
        if not isinstance(new, SBlockRealize):
            return new
        block = without_init(new.block) if old in started else new.block
        is_restarted = position and block.init is not None
        axes = [
            axis._replace(dom=Range.from_min_extent(builders.const(first, axis.dtype), extent))
            if value is var and not (is_restarted and axis.iter_type == IterVar.CommReduce)
            else axis
            for axis, value in zip(block.iter_vars, old.iter_values, strict=True)
        ]
        block = block._replace(name_hint=f"{block.name_hint}_{counter.name}", iter_vars=tuple(axes))
        return new._replace(block=_with_whole_regions(block))

    body = renew_defs(rewrite(loop.body, change))
    return loop._replace(loop_var=counter, min=start, extent=length, body=body)


def _with_whole_regions(block: SBlock) -> SBlock:
    """As in TVM, a region that is indexed by an axis takes in all of that axis."""
    domains: dict[Any, Range] = {axis.var: axis.dom for axis in block.iter_vars}
    if domains:  # What it declares may be the wider regions from before an earlier partition.
        block = with_regions_moved(block, {r.buffer: r.buffer for r in block.reads + block.writes})

    def widened(part: BufferRegion) -> BufferRegion:
        ranges = (domains.get(r.min, r) if normal_form(r.extent) == 1 else r for r in part.region)
        return BufferRegion(part.buffer, list(ranges))

    reads, writes = (tuple(map(widened, side)) for side in (block.reads, block.writes))
    return block._replace(reads=reads, writes=writes)
