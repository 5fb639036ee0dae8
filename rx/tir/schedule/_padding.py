"""Padding a block to whole tiles, and taking the branch out of a block that pads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from math import isfinite
from typing import Any, NamedTuple

from rx.arith import Dim, atoms, builders, dim_max, dim_min, normal_form, substitute, to_expr
from rx.arith.nodes import (
    GE,
    GT,
    LE,
    LT,
    Add,
    And,
    Cast,
    FloatImm,
    IntImm,
    Mul,
    Or,
    PrimExpr,
    Range,
    Sub,
    Var,
)
from rx.ir import count, rewrite
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import renewed
from rx.tir._inspect import (
    DIVISIONS,
    LoadOrStore,
    as_accumulation,
    as_choice,
    conjuncts,
    is_one_element,
    is_stable,
    linear_in,
    mentions,
    operands,
    substatements,
    walk,
)
from rx.tir._stmt import (
    BufferStore,
    For,
    SBlock,
    SBlockRealize,
    Stmt,
    in_loops,
    nest_of,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import domain_of
from rx.tir.analysis._paths import Path, is_within
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.analysis._sweep import Interval, facts_of
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import Shortener, conjunction, stays_in_domain, with_regions_moved
from rx.tir.schedule._instruction import step
from rx.tir.schedule._nests import (
    bindings,
    new_block,
    path_between,
    plain_loops,
    pointwise,
    replaced_with_buffers,
)
from rx.tir.schedule._stages import check_declared, check_final, check_stage, readers_of
from rx.tir.schedule._tree import (
    Block,
    LoopRV,
    SBlockRV,
    ScheduleError,
    block_handle,
    find,
    key_of,
    loops_in,
    name_of,
    own_loops,
    replaced,
)


class PaddingSteps(ScheduleBase):
    @step("PadEinsum", "block")
    def pad_einsum(self, block: Block, padding: Sequence[int | PrimExpr]) -> None:
        """Lengthen each axis of a block to a multiple of its `padding`, through padded copies."""
        name, realize = self._block(block)
        factors = [self.get(builders.convert(factor)) for factor in padding]
        self._record(padding=factors)
        self._commit(name, _pad_einsum(self._kernel(name), realize, factors))

    @step("DecomposePadding", "block loop")
    def decompose_padding(self, block: Block, loop: LoopRV) -> SBlockRV:
        """Fill a block's output with its padding just before the loop, and give the new block.

        The block itself then computes only the inside.
        """
        name, realize, stmt = self._pair(block, loop)
        body, fill = _decompose_padding(self._kernel(name), realize, stmt)
        self._commit(name, body)
        return block_handle(name, fill.block)

    def can_decompose_padding(self, block: Block, loop: LoopRV) -> bool:
        """Whether `decompose_padding` would be taken."""
        return self._allows("DecomposePadding", block, loop)


def _pad_einsum(kernel: Kernel, realize: SBlockRealize, factors: Sequence[int]) -> Stmt:
    block, loops = realize.block, plain_loops(kernel, realize)
    if len(factors) != len(block.iter_vars) or not all(
        isinstance(n, int) and n > 0 for n in factors
    ):
        raise ScheduleError(
            f"{name_of(realize)} needs {count(len(block.iter_vars), 'positive factor')}, "
            f"one for each axis, but has {list(factors)}"
        )
    check_stage(kernel, realize)
    longer = {
        axis.var: (axis.dom.extent + (factor - 1)) // factor * factor
        for axis, factor in zip(block.iter_vars, factors, strict=True)
        if normal_form(axis.dom.extent) % factor != 0
    }
    _check_zeros_do_nothing(realize, longer)
    copies = _Copies(kernel, realize, longer)
    axes = [a._replace(dom=Range(longer[a.var])) if a.var in longer else a for a in block.iter_vars]
    padded = copies.redirected()._replace(iter_vars=tuple(axes))
    path = kernel.place(loops[0] if loops else realize).path
    for axis, value in bindings(realize):
        if axis.var in longer:
            position = next((n for n, loop in enumerate(loops) if loop.loop_var is value), None)
            if position is None:
                raise ScheduleError(f"the axis `{axis.var.name}` has no loop to lengthen")
            loops[position] = loops[position]._replace(extent=longer[axis.var])
    nest = in_loops(loops, realize._replace(block=padded))
    stages = stmt_seq(*copies.before, nest, *copies.after)
    return replaced_with_buffers(path, stages, copies.buffers())


def _check_zeros_do_nothing(realize: SBlockRealize, longer: Collection[Var]) -> None:
    """The new steps must not fail, and must add exactly 0 to a sum."""
    block, name = realize.block, name_of(realize)
    parts = [*stmt_list(block.body), *(stmt_list(block.init) if block.init else ())]
    stores = [part for part in parts if isinstance(part, BufferStore)]
    if len(stores) < len(parts):
        raise ScheduleError(f"{name} does more than store values")
    for node in walk(*parts):
        if isinstance(node, DIVISIONS) and node.dtype.is_int and not isinstance(node.b, IntImm):
            raise ScheduleError(f"{name} divides by `{node.b}`, which may be 0 in the padding")
    for axis in (axis for axis in block.iter_vars if axis.var in longer):
        if axis.iter_type == IterVar.CommReduce:
            updates = map(as_accumulation, stmt_list(block.body))
            is_safe = all(u and u.combine is Add and _is_zero(u.term, axis.var) for u in updates)
        else:
            is_safe = all(mentions(axis.var, *store.indices) for store in stores)
        if not is_safe:
            raise ScheduleError(
                f"zeros along `{axis.var.name}` could change the result of {name}",
                "pad an axis of the output, or that of a sum of products of padded elements",
            )


def _is_zero(term: PrimExpr, axis: Var) -> bool:
    """Whether a term is 0 if the elements along an axis are. 0 times any float is not."""
    if isinstance(term, BufferLoad):
        return any(index is axis for index in term.indices)
    if isinstance(term, Cast):
        return _is_zero(term.value, axis)
    if not isinstance(term, (Add, Sub, Mul)):
        return False
    others = [side for side in (term.a, term.b) if not _is_zero(side, axis)]
    if isinstance(term, Mul) and len(others) == 1:
        return term.dtype.is_int or (isinstance(others[0], FloatImm) and isfinite(others[0].value))
    return not others


class _Copies:
    """A padded copy for each way in which a block indexes a buffer by a lengthened axis."""

    def __init__(self, kernel: Kernel, realize: SBlockRealize, longer: dict[Var, PrimExpr]) -> None:
        self._kernel, self._realize, self._longer = kernel, realize, longer
        self._extents = {axis.var: axis.dom.extent for axis in realize.block.iter_vars}
        self._copies: dict[tuple[Any, ...], Buffer] = {}
        self.before: list[Stmt] = []
        self.after: list[Stmt] = []
        for access in sorted(kernel.within(realize), key=lambda access: access.is_write):
            if not access.is_direct or not is_one_element(access.node):
                raise ScheduleError(f"`{access.buffer.name}` is used through a view, or by vectors")
            self._add(access.node)

    def buffers(self) -> list[Buffer]:
        return list(self._copies.values())

    def redirected(self) -> SBlock:
        """The block, on the copies."""

        def change(old: Any, new: Any) -> Any:
            copy = self._copies.get(_key(old)) if isinstance(old, LoadOrStore) else None
            return new if copy is None else new._replace(buffer=copy)

        block = rewrite(self._realize.block, change, operands)
        moved = {key[0]: copy for key, copy in self._copies.items()}
        used = {_key(node) for node in walk(self._realize) if isinstance(node, LoadOrStore)}
        if sum(key[0] in moved for key in used) == len(moved):
            return with_regions_moved(block, moved)
        return with_inferred_regions(block)

    def _add(self, access: LoadOrStore) -> None:
        buffer, indices = access.buffer, access.indices
        if _key(access) in self._copies or not any(mentions(v, *indices) for v in self._longer):
            return
        facts = facts_of((), self._kernel.sizes)
        used = []
        for index, size in zip(indices, buffer.shape, strict=True):
            is_axis = isinstance(index, Var) and index in self._extents
            if not is_axis and not isinstance(index, IntImm):
                raise ScheduleError(f"`{buffer.name}` is indexed by `{index}`, which is no axis")
            used.append(self._extents[index] if isinstance(index, Var) else size)
            if not facts.proves(normal_form(used[-1]) <= normal_form(size)):
                raise ScheduleError(f"the axis `{index}` may be longer than `{buffer.name}`")
        shape = [
            self._longer.get(i, n) if isinstance(i, Var) else n
            for i, n in zip(indices, used, strict=True)
        ]
        copy = Buffer(shape, buffer.dtype, f"{buffer.name}_pad", scope=buffer.scope())
        self._copies[_key(access)] = copy
        if isinstance(access, BufferLoad):
            self.before.append(pointwise(copy.name, shape, partial(_padded, copy, buffer, used))[0])
            return
        axes = {index for index in indices if isinstance(index, Var)}
        if len(axes) < sum(
            normal_form(n) != 1 or isinstance(i, Var) for i, n in zip(indices, used, strict=True)
        ):
            raise ScheduleError(f"{name_of(self._realize)} writes only part of `{buffer.name}`")
        nest = pointwise(copy.name, used, lambda at: BufferStore(buffer, BufferLoad(copy, at), at))
        self.after.append(nest[0])


def _key(access: LoadOrStore) -> tuple[Any, ...]:
    return access.buffer, *map(normal_form, access.indices)


def _padded(copy: Buffer, buffer: Buffer, used: Sequence[PrimExpr], point: list[Var]) -> Stmt:
    sizes = zip(point, used, copy.shape, strict=True)
    is_inside = conjunction(var < size for var, size, padded in sizes if padded is not size)
    zero = builders.const(0, buffer.dtype)
    return BufferStore(
        copy, builders.if_then_else(is_inside, BufferLoad(buffer, point), zero), point
    )


def _decompose_padding(
    kernel: Kernel, realize: SBlockRealize, loop: For
) -> tuple[Stmt, SBlockRealize]:
    outer, between = kernel.place(loop).path, path_between(kernel, loop, realize)
    store, (condition, value, padding) = _padded_store(realize)
    inside = _inside_ranges(kernel, realize, condition)
    check_stage(kernel, realize)
    check_final(kernel, [r for r in readers_of(kernel, realize) if is_within(r.place.path, loop)])
    around = own_loops(outer)[:-1]
    units = {s.loop_var: s.min for s in around if normal_form(s.extent) == 1}
    tidy = realize._replace(iter_values=tuple(substitute(v, units) for v in realize.iter_values))
    fill, nest = _fill(tidy, store._replace(value=padding), between)
    copy = _inside_nest(tidy, store._replace(value=value), inside, between)
    after = kernel.with_body(replaced(outer, stmt_seq(nest, copy)))
    check_declared(after, after.within(fill))
    path = find(copy, key_of(realize))
    copy = replaced(path, Shortener(after).statement(path[-1]))
    return replaced(outer, stmt_seq(nest, copy)), fill


def _padded_store(realize: SBlockRealize) -> tuple[BufferStore, Sequence[PrimExpr]]:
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


def _inside_ranges(
    kernel: Kernel, realize: SBlockRealize, condition: PrimExpr
) -> dict[Var, Interval]:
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
    loops, block = loops_in(between), realize.block
    fill = new_block(f"{block.name_hint}_pad_const", block.iter_vars, store)
    nest = in_loops(loops, realize._replace(block=fill))
    bounds = [end for loop in loops for end in (loop.min, loop.extent)]
    if not is_stable(realize.predicate, *realize.iter_values, *bounds) or not (
        set(undefined_vars(nest)) <= set(undefined_vars(between[0]))
    ):
        raise ScheduleError(f"the loops of {name_of(realize)} depend on data")
    own = *(loop.loop_var for loop in loops), *(axis.var for axis in block.iter_vars)
    nest = renewed(nest, own)
    return nest_of(nest)[1], nest  # type: ignore[return-value]


def _inside_nest(
    realize: SBlockRealize, store: Stmt, inside: dict[Var, Interval], between: Path
) -> Stmt:
    """The old loops, with the block over the inside. Those that are its own alone are shortened."""
    axes: list[IterVar] = []
    tests: list[PrimExpr] = []
    values, shorter = [], {}
    for axis, value in bindings(realize):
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
    block = with_inferred_regions(realize.block._replace(iter_vars=tuple(axes), body=store))
    new = SBlockRealize(values, conjunction([*tests, *conjuncts(realize.predicate)]), block)

    def change(old: Any, stmt: Any) -> Any:
        is_shorter = isinstance(stmt, For) and stmt.loop_var in shorter
        return stmt._replace(extent=shorter[stmt.loop_var]) if is_shorter else stmt

    return rewrite(replaced(between, new), change, substatements)  # type: ignore[no-any-return]


def _is_own_loop(realize: SBlockRealize, axis: IterVar, value: PrimExpr, between: Path) -> bool:
    """Whether a loop runs over a whole axis, and serves nothing else."""
    loop = next((s for s in loops_in(between) if s.loop_var is value), None)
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
