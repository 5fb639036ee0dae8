"""Splitting and fusing loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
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
from rx.arith.nodes import LT, Add, IntImm, Mul, PrimExpr, Var
from rx.ir import rewrite
from rx.tir._edit import nested
from rx.tir._inspect import conjuncts, is_stable, mentions, widest
from rx.tir._stmt import For, ForKind, IfThenElse, SBlockRealize, SeqStmt, Stmt
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block, Handle, LoopRV, loop_handle
from rx.tir.schedule._registry import step
from rx.tir.schedule._spelling import shortest
from rx.tir.schedule._tree import ScheduleError, name_of, replaced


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
        path, var = self._kernel(name).place(stmt).path, Var("u", "int32")
        if len(path) == 1 and isinstance(stmt, SBlockRealize):
            raise ScheduleError(f"{name_of(stmt)} is the kernel's outermost block")
        self._commit(name, replaced(path, For(var, 0, 1, ForKind.SERIAL, stmt)))
        return loop_handle(name, var)


def split(
    kernel: Kernel, loop: For, factors: Sequence[PrimExpr | None], keep_units: bool, guard: bool
) -> tuple[Stmt, list[Var]]:
    """The new body and the new loops' variables. With `guard` False, nothing may be left over."""
    check_plain(loop)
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
    body = replaced(
        kernel.place(loop).path, nested(loops, _tidied(body, [counter for counter, _ in loops]))
    )
    return body, [counter for counter, _ in loops]


def fuse(kernel: Kernel, loops: Sequence[For], keep_units: bool) -> tuple[Stmt, Var]:
    if not loops:
        raise ScheduleError("there is no loop to fuse")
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
        check_plain(loop)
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


def check_plain(loop: For) -> None:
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
