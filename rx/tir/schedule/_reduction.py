"""Taking a reduction apart: its `init` out of its loops, or its terms into partial results."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache
from math import nan
from typing import Any, cast

from rx.arith import (
    atoms,
    builders,
    evaluate,
    is_unknown,
    normal_form,
    replace,
    substitute,
    variables_in,
)
from rx.arith.nodes import LT, And, CmpExpr, Not, Or, PrimExpr, Range, Select, Var
from rx.ir import BOOL
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import assigned, renewed, stored
from rx.tir._inspect import conjuncts, mentions, walk
from rx.tir._reduce import CommReducer, combined
from rx.tir._stmt import (
    BufferStore,
    For,
    ForKind,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    in_loops,
    nest_of,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import owns, starts_once
from rx.tir.analysis._paths import Path, is_within
from rx.tir.analysis._sweep import facts_of
from rx.tir.analysis._updates import Update, update_of
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import conjunction
from rx.tir.schedule._instruction import step
from rx.tir.schedule._loops import check_bounds
from rx.tir.schedule._nests import (
    bindings,
    new_block,
    path_between,
    replaced_with_buffers,
    tests_without,
)
from rx.tir.schedule._stages import check_declared, inputs_of, where
from rx.tir.schedule._tree import (
    Block,
    LoopRV,
    SBlockRV,
    ScheduleError,
    block_handle,
    check_no_effects,
    loops_in,
    name_of,
    replaced,
    scope_of,
    without_init,
)
from rx.tir.threads import thread_of


class ReductionSteps(ScheduleBase):
    @step("DecomposeReduction", "block loop")
    def decompose_reduction(self, block: Block, loop: LoopRV) -> SBlockRV:
        """Move a block's `init` into a block of its own just before the loop, and give that."""
        name, realize, stmt = self._pair(block, loop)
        scope, path = scope_of(self._kernel(name), realize, stmt)
        body, start = decompose_reduction(scope, realize, stmt)
        self._commit(name, replaced(path, body))
        return block_handle(name, start.block)

    @step("RFactor", "loop")
    def rfactor(self, loop: LoopRV, factor_axis: int) -> SBlockRV:
        """Give each step of a reduction's loop a partial result, to make them independent.

        They go to a new buffer, which has the loop at `factor_axis`. The result is the block that
        computes them, in loops of its own. The old block keeps its loops, and combines them.
        """
        name, stmt = self._resolve(loop, LoopRV)
        realize = nest_of(stmt)[1]
        if not isinstance(realize, SBlockRealize):
            raise ScheduleError(f"{name_of(stmt)} does not hold just one block")
        scope, path = scope_of(self._kernel(name), stmt, realize)
        factoring = _Factoring(scope, realize, stmt, factor_axis)
        partial, total = factoring.partial(), factoring.total()
        self._commit(name, replaced(path, factoring.body(partial, total)), [(realize, total)])
        return block_handle(name, cast(SBlockRealize, nest_of(partial)[1]).block)


def decompose_reduction(
    kernel: Kernel, realize: SBlockRealize, loop: For
) -> tuple[Stmt, SBlockRealize]:
    """The new body, and the block that initialises."""
    block, place, outer = realize.block, kernel.place(realize), kernel.place(loop).path
    if block.init is None:
        raise ScheduleError(f"{name_of(realize)} has no `T.init`")
    between = path_between(kernel, loop, realize)
    for counter, extent in place.loops[: len(kernel.place(loop).loops)]:
        if counter in place.reducing and extent != 1:
            raise ScheduleError(
                f"loop `{counter.source.name}` of the reduction is outside {name_of(loop)}, "
                "so the result would be reset at each of its steps",
                f"decompose at `{counter.source.name}` or further out",
            )
    check_init_may_precede(kernel, realize, loop)
    loops = loops_in(between)
    start, nest = initialiser(realize, block.init, loops, place.reducing)
    for each in loops:
        if each.loop_var._atom in place.reducing and thread_of(each):
            raise ScheduleError(f"threads share {name_of(each)}, and combine their results in it")
    rest = without_init(block)._replace(name_hint=f"{block.name_hint}_update")
    update = realize._replace(block=rest)
    return replaced(outer, stmt_seq(nest, replaced(between, update))), start


def check_init_may_precede(kernel: Kernel, realize: SBlockRealize, loop: For) -> None:
    """Refuse unless a block's `init` may run for all of a loop's iterations before the first."""
    place, fixed, name = kernel.place(realize), len(kernel.place(loop).loops), name_of(realize)
    block = realize.block
    inner = [*block.alloc_buffers, *(view.buffer for view in block.match_buffers)]
    uses_inner = block.init is not None and any(
        node in inner for node in walk(block.init) if isinstance(node, Buffer)
    )
    if uses_inner or not starts_once(kernel, realize):
        raise ScheduleError(f"{name} is not a plain reduction with loops of its own")
    check_no_effects(realize)
    spatial = [n for n in range(fixed, len(place.loops)) if place.loops[n][0] not in place.reducing]
    for start in kernel.within(block.init) if block.init else ():
        rivals = [a for a in kernel.within(loop) if a.buffer is start.buffer and a is not start]
        if not start.is_write:
            rivals = [access for access in rivals if access.is_write]
        elif not all(owns([start], depth, fixed) for depth in spatial):
            raise ScheduleError(
                f"{name} may compute an element more than once in {name_of(loop)}",
                "decompose at a loop further in",
            )
        for rival in rivals:
            is_own = start.is_write and is_within(rival.place.path, realize)
            if is_own and (
                rival.indices == start.indices
                or all(owns([start, rival], n, fixed) for n in spatial)
            ):
                continue
            shared = range(fixed, start.place.shared_depth(rival.place))
            is_later = start.is_write and rival.order > start.order
            if not is_later or not all(owns([start, rival], n, fixed) for n in shared):
                raise ScheduleError(
                    f"{where(rival)} uses `{start.buffer.name}` in {name_of(loop)}, "
                    f"and could tell that {name} is initialised earlier"
                )


def initialiser(
    realize: SBlockRealize,
    init: Stmt,
    loops: list[For],
    reducing: frozenset[object],
    suffix: str = "init",
) -> tuple[SBlockRealize, Stmt]:
    """The block that runs `init`, and its copy of the spatial loops."""
    renamed: dict[Var, PrimExpr] = {}
    axes, values = [], []
    for axis, value in bindings(realize):
        if axis.iter_type == IterVar.CommReduce:
            renamed[axis.var] = axis.dom.min
        else:
            axes.append(IterVar(axis.dom, Var(axis.var.name, axis.dtype), axis.iter_type))
            values.append(value)
            renamed[axis.var] = axes[-1].var
    dropped = [loop.loop_var for loop in loops if loop.loop_var._atom in reducing]
    tests = tests_without(realize, dropped)
    used = [loop for loop in loops if mentions(loop.loop_var, *values, *tests, init)]
    kept = [loop for loop in used if loop.loop_var._atom not in reducing]
    renamed |= {loop.loop_var: loop.min for loop in loops}
    renamed |= {k.loop_var: Var(f"{k.loop_var.name}_{suffix}", k.loop_var.dtype) for k in kept}
    body = substitute(init, renamed)
    name, annotations = f"{realize.block.name_hint}_{suffix}", realize.block.annotations
    block = new_block(name, axes, body, annotations=annotations)
    start = substitute(SBlockRealize(values, conjunction(reversed(tests)), block), renamed)
    nest: Stmt = start
    for loop in reversed(kept):
        nest = substitute(loop._replace(body=stmt_seq()), renamed)._replace(body=nest)
    return start, nest


def fold_of(kernel: Kernel, realize: SBlockRealize) -> Update:
    """What a block adds up, multiplies, or takes the extreme of, starting from its `init`."""
    block, name, place = realize.block, name_of(realize), kernel.place(realize)
    if block.init is None:
        raise ScheduleError(
            f"{name} has no `T.init`", "take this step before `decompose_reduction`"
        )
    check_no_effects(realize)
    update = update_of(block)
    if update is None or block.alloc_buffers or block.match_buffers:
        raise ScheduleError(f"{name} is no sum, product, minimum or maximum of terms")
    has_choices = any(isinstance(result, Select) for result in update.reducer.result)
    if has_choices and not _chooses_in_any_order(update.reducer):
        raise ScheduleError(f"the choices of {name} may depend on their order, for ties or NaN")
    writes = [access for access in kernel.within(realize) if access.is_write]
    elements = {(write.buffer, write.indices) for write in writes}
    if (
        not len(elements) == len(update.elements) == len({write.buffer for write in writes})
        or len(elements) != len({write.buffer for write in writes if write.is_init})
        or len(elements) != len(stmt_list(block.init))
        or not all(isinstance(stmt, BufferStore) for stmt in stmt_list(block.init))
        or not all(write.is_direct for write in writes)
    ):
        raise ScheduleError(f"the `init` of {name} does not just start each of its results")
    if any(is_unknown(i) or place.reducing & atoms(i) for write in writes for i in write.indices):
        raise ScheduleError(f"the element that {name} writes moves with its reduction")
    if not starts_once(kernel, realize):
        raise ScheduleError(f"the reduction of {name} does not have loops of its own")
    return update


def _chooses_in_any_order(reducer: CommReducer) -> bool:
    """Whether a choice, such as of a maximum and its position, is commutative and associative.

    If it only compares values of one kind, then three of each kind, and NaN, show all that it does.
    """
    kinds = [{x, y} for x, y in zip(reducer.lhs, reducer.rhs, strict=True)]
    for result, kind in zip(reducer.result, kinds, strict=True):
        if len(kinds) > 2 or not isinstance(result, Select):
            return False
        for node in walk(result.condition):
            compares = isinstance(node, CmpExpr) and any({node.a, node.b} <= own for own in kinds)
            if not (compares or isinstance(node, (Var, And, Or, Not))):
                return False
        if {result.true_value, result.false_value} != kind or BOOL in (x.dtype for x in kind):
            return False

    @cache
    def chosen(x: tuple[float, ...], y: tuple[float, ...]) -> tuple[float, ...]:
        values = dict(zip((*reducer.lhs, *reducer.rhs), (*x, *y), strict=True))
        return tuple(evaluate(result, values) for result in reducer.result)

    samples = ((0, 1, 2, nan) if x.dtype.is_float else (0, 1, 2) for x in reducer.lhs)
    return all(
        chosen(x, y) == chosen(y, x) and chosen(chosen(x, y), z) == chosen(x, chosen(y, z))
        for x, y, z in itertools.product(itertools.product(*samples), repeat=3)
    )


class _Factoring:
    def __init__(self, kernel: Kernel, realize: SBlockRealize, loop: For, position: int) -> None:
        self._kernel, self._realize, self._loop = kernel, realize, loop
        self._fold = fold_of(kernel, realize)
        self._place = place = kernel.place(realize)
        path = place.path[:-1]
        start = max(n for n, s in enumerate((None, *path)) if not isinstance(s, (For, SeqStmt)))
        self._loops = loops_in(path[start:])
        self._site: Path = kernel.place(self._loops[0]).path
        self._reducing = [each for each in self._loops if each.loop_var._atom in place.reducing]
        self._summed = [each.loop_var for each in self._reducing if each is not loop]
        self._check_loops()
        self._check_accesses()
        rank = len(self._fold.elements[0].indices)
        if position not in range(-rank - 1, rank + 1) or any(
            len(element.indices) != rank for element in self._fold.elements
        ):
            raise ScheduleError(f"the axis must be from {-rank - 1} to {rank}, not {position}")
        self._position = position % (rank + 1)
        self._buffers = [
            Buffer(self._inserted(b.shape, loop.extent), b.dtype, f"{b.name}_rf", scope=b.scope())
            for b in (element.buffer for element in self._fold.elements)
        ]

    def _check_loops(self) -> None:
        loop, place, name = self._loop, self._place, name_of(self._realize)
        if loop.kind != ForKind.SERIAL:
            raise ScheduleError(f"{name_of(loop)} is {ForKind(loop.kind).name.lower()} already")
        if loop not in self._reducing and (
            normal_form(loop.extent) != 1 or mentions(loop.loop_var, *self._realize.iter_values)
        ):
            raise ScheduleError(f"{name_of(loop)} is no loop of the reduction of {name}")
        if len(self._reducing) < len(place.reducing) or any(
            nest_of(each)[1] is not self._realize for each in self._reducing
        ):
            raise ScheduleError(
                f"the loops of the reduction hold more than {name}", "call `rfactor` first"
            )
        facts = facts_of(self._kernel.place(self._loops[0]).loops, self._kernel.sizes)
        for each in (loop, *self._reducing):
            check_bounds(each, self._loops)
            if normal_form(each.min) != 0 or not facts.proves(normal_form(each.extent) >= 0):
                raise ScheduleError(f"{name_of(each)} does not count from 0 up to a size")

    def _check_accesses(self) -> None:
        """All partial results are computed ahead of the outermost loop."""
        kernel, realize, outermost = self._kernel, self._realize, self._loops[0]
        inputs = {read.buffer for read in inputs_of(kernel, realize)}
        for access in kernel.within(outermost):
            if access.is_write and access.buffer in inputs:
                raise ScheduleError(
                    f"{where(access)} writes `{access.buffer.name}` in {name_of(outermost)}, "
                    "ahead of which the partial results are computed",
                    "call `rfactor` before `compute_at`",
                )
        fixed = len(kernel.place(outermost).loops)
        write = next(access for access in kernel.within(realize) if access.is_write)
        for depth, each in enumerate(self._loops, fixed):
            if each not in self._reducing and not owns([write], depth, fixed):
                raise ScheduleError(
                    f"{name_of(each)} comes back to `{write.buffer.name}`'s elements"
                )

    def partial(self) -> Stmt:
        """The nest that computes the partial results."""
        realize, block, factor = self._realize, self._realize.block, self._loop.loop_var
        loops = {each.loop_var: each for each in self._loops}
        axes = _Axes()
        own = {factor: axes.over(self._loop, IterVar.DataPar)}
        for axis, value in bindings(realize):
            if not mentions(factor, value):
                axes.copy(axis, value)
                continue
            for var in variables_in(value):
                if var in loops and var not in own:
                    own[var] = axes.over(loops[var], IterVar.CommReduce)
            axes.renamed[axis.var] = substitute(value, own)
        elements = self._partial_elements(axes, own[factor])
        tests = conjuncts(realize.predicate)
        late = list(filter(self._may_skip_start, tests))
        predicate = conjunction(t for t in tests if not any(t is other for other in late))
        takes_part = substitute(conjunction(late), own)
        terms = [substitute(term, axes.renamed) for term in self._fold.terms]
        if late:
            pairs = zip(terms, self._fold.reducer.identity_element, strict=True)
            terms = [builders.if_then_else(takes_part, term, neutral) for term, neutral in pairs]
        init = stored(elements, self._fold.reducer.identity_element)
        if any(axis.iter_type == IterVar.CommReduce for axis in axes.axes):
            made = self._block(f"{block.name_hint}_rf", axes, self._combined(elements, terms), init)
        else:
            made = self._block(f"{block.name_hint}_rf", axes, stored(elements, terms), None)
        nest = in_loops(self._loops, SBlockRealize(axes.values, predicate, made))
        return renewed(nest, loops)

    def _may_skip_start(self, test: PrimExpr) -> bool:
        """Whether a condition could leave a partial result without its `init`."""
        if not any(mentions(var, test) for var in self._summed):
            return False
        if not isinstance(test, LT):
            return True
        gap = self._kernel.dimension(test.b - test.a)
        first = replace(gap, {var._atom: 0 for var in self._summed})
        return not facts_of(self._place.loops, self._kernel.sizes).proves(first > 0)

    def total(self) -> SBlockRealize:
        """The block that combines them."""
        realize, block = self._realize, self._realize.block
        axes = _Axes()
        factor = axes.over(self._loop, IterVar.CommReduce)
        for axis, value in bindings(realize):
            if axis.iter_type == IterVar.CommReduce:
                axes.renamed[axis.var] = axis.dom.min
            else:
                axes.copy(axis, value)
        gone = dict.fromkeys(self._summed, 0)
        elements = [substitute(element, axes.renamed) for element in self._fold.elements]
        body = self._combined(elements, self._partial_elements(axes, factor))
        made = self._block(block.name_hint, axes, body, substitute(block.init, axes.renamed | gone))
        return SBlockRealize(axes.values, conjunction(tests_without(realize, gone)), made)

    def body(self, partial: Stmt, total: SBlockRealize) -> Stmt:
        first = next(each for each in self._loops if each in (*self._reducing, self._loop))
        kept = [x for x in nest_of(first)[0] if x is self._loop or x not in self._reducing]
        inner = self._kernel.place(first).path[len(self._site) - 1 :]
        both = stmt_seq(partial, replaced(inner, in_loops(kept, total)))
        after = self._kernel.with_body(replaced_with_buffers(self._site, both, self._buffers))
        check_declared(after, after.within(partial))
        if lost := set(undefined_vars(after.func)) - set(undefined_vars(self._kernel.func)):
            name = min(var.name for var in lost)
            raise ScheduleError(f"`{name}` is not defined ahead of {name_of(self._loops[0])}")
        return after.func.body

    def _inserted(self, items: Sequence[Any], item: Any) -> list[Any]:
        return [*items[: self._position], item, *items[self._position :]]

    def _partial_elements(self, axes: _Axes, factor: Var) -> list[BufferLoad]:
        return [
            BufferLoad(buffer, self._inserted(substitute(element, axes.renamed).indices, factor))
            for buffer, element in zip(self._buffers, self._fold.elements, strict=True)
        ]

    def _combined(self, elements: Sequence[BufferLoad], terms: Sequence[PrimExpr]) -> Stmt:
        return assigned(elements, combined(self._fold.reducer, elements, terms))

    def _block(self, name: str, axes: _Axes, body: Stmt, init: Stmt | None) -> SBlock:
        return new_block(name, axes.axes, body, init, self._realize.block.annotations)


class _Axes:
    """The axes of a new block with their values, and what stands for those of the old one."""

    def __init__(self) -> None:
        self.axes: list[IterVar] = []
        self.values: list[PrimExpr] = []
        self.renamed: dict[Var, Any] = {}

    def over(self, loop: For, kind: int) -> Var:
        var = Var(f"v{loop.loop_var.name}", loop.loop_var.dtype)
        self.axes.append(IterVar(Range(loop.extent), var, kind))
        self.values.append(loop.loop_var)
        return var

    def copy(self, axis: IterVar, value: PrimExpr) -> None:
        self.renamed[axis.var] = var = Var(axis.var.name, axis.dtype)
        self.axes.append(IterVar(substitute(axis.dom, self.renamed), var, axis.iter_type))
        self.values.append(value)
