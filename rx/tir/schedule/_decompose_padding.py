"""Splitting a block that pads into one that fills and one that copies, neither with a branch."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rx.arith import Dim, atoms, builders, dim_max, dim_min, normal_form, substitute, to_expr
from rx.arith.nodes import GE, GT, LE, LT, And, Or, PrimExpr, Range, Var
from rx.ir import rewrite
from rx.tir._buffer import IterVar
from rx.tir._edit import renewed
from rx.tir._inspect import as_choice, conjuncts, is_stable, linear_in, mentions, substatements
from rx.tir._stmt import BufferStore, For, SBlock, SBlockRealize, Stmt, in_loops, nest_of, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import domain_of
from rx.tir.analysis._paths import Path, is_within
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import Interval, facts_of
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block, LoopRV, SBlockRV, block_handle
from rx.tir.schedule._indices import Shortener, stays_in_domain
from rx.tir.schedule._nests import path_between
from rx.tir.schedule._registry import step
from rx.tir.schedule._spelling import conjunction
from rx.tir.schedule._stages import check_declared, check_final, check_stage, readers_of
from rx.tir.schedule._tree import ScheduleError, block_around, find, key_of, name_of, replaced


class DecomposePaddingSteps(ScheduleBase):
    @step("DecomposePadding", "block loop")
    def decompose_padding(self, block: Block, loop: LoopRV) -> SBlockRV:
        """Fill a block's output with its padding just before the loop, and give the new block.

        The block itself then computes only the inside.
        """
        name, realize, stmt = self._pair(block, loop)
        body, fill = decompose_padding(self._kernel(name), realize, stmt)
        self._commit(name, body)
        return block_handle(name, fill.block)

    def can_decompose_padding(self, block: Block, loop: LoopRV) -> bool:
        """Whether `decompose_padding` would be taken."""
        return self._allows("DecomposePadding", block, loop)


def decompose_padding(
    kernel: Kernel, realize: SBlockRealize, loop: For
) -> tuple[Stmt, SBlockRealize]:
    outer, between = kernel.place(loop).path, path_between(kernel, loop, realize)
    store, (condition, value, padding) = _pattern(realize)
    inside = _inside(kernel, realize, condition)
    check_stage(kernel, realize)
    check_final(kernel, [r for r in readers_of(kernel, realize) if is_within(r.place.path, loop)])
    around = (s for s in outer[len(block_around(outer)) : -1] if isinstance(s, For))
    units = {s.loop_var: s.min for s in around if normal_form(s.extent) == 1}
    tidy = realize._replace(iter_values=tuple(substitute(v, units) for v in realize.iter_values))
    fill, nest = _fill(tidy, store._replace(value=padding), between)
    copy = _copy(tidy, store._replace(value=value), inside, between)
    after = kernel.with_body(replaced(outer, stmt_seq(nest, copy)))
    check_declared(after, after.within(fill))
    return replaced(outer, stmt_seq(nest, _shortened(after, copy, realize))), fill


def _pattern(realize: SBlockRealize) -> tuple[BufferStore, Sequence[PrimExpr]]:
    block, store = realize.block, realize.block.body
    if isinstance(store, BufferStore) and not isinstance(store.value, (And, Or)):
        choice = as_choice(store.value)
        if (
            choice
            and is_stable(choice[0], choice[2], *store.indices)
            and not (block.init or block.match_buffers)
        ):
            return store, choice
    raise ScheduleError(
        f"{name_of(realize)} is not one store of `T.if_then_else(inside, x, padding)`"
    )


def _inside(kernel: Kernel, realize: SBlockRealize, condition: PrimExpr) -> dict[Var, Interval]:
    """The range of each axis that the condition narrows."""
    axes = realize.block.iter_vars
    whole = dict(zip((axis.var for axis in axes), domain_of(kernel, axes), strict=True))
    ranges, facts = dict(whole), facts_of((), kernel.sizes)
    sizes = {atom for size in kernel.sizes for atom in atoms(size)}
    for test in conjuncts(condition):
        bound = _as_bound(test, whole)
        if bound is None or not atoms(bound.end) <= sizes:
            raise ScheduleError(f"`{test}` is no bound on one axis of {name_of(realize)}")
        low, high = ranges[bound.axis]
        if bound.is_lower:
            ranges[bound.axis] = facts.simplify(dim_max(low, bound.end)), high
        else:
            ranges[bound.axis] = low, facts.simplify(dim_min(high, bound.end))
    if ranges == whole:
        raise ScheduleError(f"{name_of(realize)} adds no padding")
    for axis in axes:
        if not stays_in_domain(kernel, realize, axis):
            raise ScheduleError(f"the axis `{axis.var.name}` may leave the range that it declares")
        if not facts.proves(ranges[axis.var][0] <= ranges[axis.var][1] + 1):
            raise ScheduleError(f"the bounds on `{axis.var.name}` may cross")
    return {var: ends for var, ends in ranges.items() if ends != whole[var]}


class _Bound(NamedTuple):
    axis: Var
    is_lower: bool
    end: Dim  # The axis may take it.


def _as_bound(test: PrimExpr, axes: Collection[Var]) -> _Bound | None:
    if not isinstance(test, (LT, LE, GT, GE)) or not test.a.dtype.is_int:
        return None
    gap = normal_form(test.b) - normal_form(test.a)
    room = (gap if isinstance(test, (LT, LE)) else -gap) - isinstance(test, (LT, GT))
    rest, slopes = linear_in(room, axes) or (0, {})
    if list(slopes.values()) not in ([1], [-1]):
        return None
    ((axis, slope),) = slopes.items()
    return _Bound(axis, slope == 1, -rest * slope)


def _fill(realize: SBlockRealize, store: Stmt, between: Path) -> tuple[SBlockRealize, Stmt]:
    """The block that stores the padding everywhere, and its copy of the loops."""
    loops, block = [stmt for stmt in between if isinstance(stmt, For)], realize.block
    fill = SBlock(block.iter_vars, *infer_regions(store), f"{block.name_hint}_pad_const", store)
    nest = in_loops(loops, realize._replace(block=fill))
    bounds = [end for loop in loops for end in (loop.min, loop.extent)]
    if not is_stable(realize.predicate, *realize.iter_values, *bounds) or not (
        set(undefined_vars(nest)) <= set(undefined_vars(between[0]))
    ):
        raise ScheduleError(f"the loops of {name_of(realize)} depend on data")
    own = *(loop.loop_var for loop in loops), *(axis.var for axis in block.iter_vars)
    nest = renewed(nest, own)
    return nest_of(nest)[1], nest  # type: ignore[return-value]


def _copy(realize: SBlockRealize, store: Stmt, inside: dict[Var, Interval], between: Path) -> Stmt:
    """The old loops, with the block over the inside. Those that are its own alone are shortened."""
    axes: list[IterVar] = []
    tests: list[PrimExpr] = []
    values, shorter = [], {}
    for axis, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        if axis.var in inside:
            low, high = inside[axis.var]
            start, end, extent = (to_expr(n, axis.dtype) for n in (low, high + 1, high + 1 - low))
            store = substitute(store, {axis.var: axis.var + start})
            if _is_own_loop(realize, axis, value, between):
                shorter[value] = extent
            else:
                tests += builders.less_equal(start, value), builders.less(value, end)
                value = value - start
            axis = axis._replace(dom=Range(extent))
        axes.append(axis)
        values.append(value)
    reads, writes = map(tuple, infer_regions(store))
    block = realize.block._replace(iter_vars=tuple(axes), body=store, reads=reads, writes=writes)
    new = SBlockRealize(values, conjunction([*tests, *conjuncts(realize.predicate)]), block)

    def change(old: Any, stmt: Any) -> Any:
        is_shorter = isinstance(stmt, For) and stmt.loop_var in shorter
        return stmt._replace(extent=shorter[stmt.loop_var]) if is_shorter else stmt

    return rewrite(replaced(between, new), change, substatements)  # type: ignore[no-any-return]


def _is_own_loop(realize: SBlockRealize, axis: IterVar, value: PrimExpr, between: Path) -> bool:
    """Whether a loop runs over a whole axis, and serves nothing else."""
    loop = next((s for s in between if isinstance(s, For) and s.loop_var is value), None)
    if loop is None or nest_of(loop)[1] is not between[-1]:
        return False
    others = [v for v in realize.iter_values if v is not value]
    bounds = [end for inner in nest_of(loop.body)[0] for end in (inner.min, inner.extent)]
    return (
        normal_form(loop.min) == 0 == normal_form(axis.dom.min)
        and normal_form(loop.extent) == normal_form(axis.dom.extent)
        and len(others) == len(realize.iter_values) - 1
        and not mentions(loop.loop_var, realize.predicate, *others, *bounds)
    )


def _shortened(kernel: Kernel, nest: Stmt, old: SBlockRealize) -> Stmt:
    path = find(nest, key_of(old))
    return replaced(path, Shortener(kernel).statement(path[-1]))
