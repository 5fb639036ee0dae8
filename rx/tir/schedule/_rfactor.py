"""Splitting a reduction into partial results, one for each step of a loop, and their total."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from rx.arith import builders, normal_form, replace, substitute, variables_in
from rx.arith.nodes import LT, PrimExpr, Range, Var
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import assigned, renewed, stored
from rx.tir._inspect import conjuncts, mentions
from rx.tir._reduce import combined
from rx.tir._stmt import (
    For,
    ForKind,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    in_loops,
    nest_of,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import owns
from rx.tir.analysis._paths import Path
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import facts_of
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._folds import fold_of
from rx.tir.schedule._handles import LoopRV, SBlockRV, block_handle
from rx.tir.schedule._loops import check_bounds
from rx.tir.schedule._nests import replaced_with_buffers
from rx.tir.schedule._registry import step
from rx.tir.schedule._scope import scope_of
from rx.tir.schedule._spelling import conjunction
from rx.tir.schedule._stages import check_declared, inputs_of, where
from rx.tir.schedule._tree import ScheduleError, name_of, replaced


class RFactorSteps(ScheduleBase):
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


class _Factoring:
    def __init__(self, kernel: Kernel, realize: SBlockRealize, loop: For, position: int) -> None:
        self._kernel, self._realize, self._loop = kernel, realize, loop
        self._fold = fold_of(kernel, realize)
        self._place = place = kernel.place(realize)
        path = place.path[:-1]
        start = max(n for n, s in enumerate((None, *path)) if not isinstance(s, (For, SeqStmt)))
        self._loops = [stmt for stmt in path[start:] if isinstance(stmt, For)]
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
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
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
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            if axis.iter_type == IterVar.CommReduce:
                axes.renamed[axis.var] = axis.dom.min
            else:
                axes.copy(axis, value)
        gone = dict.fromkeys(self._summed, 0)
        elements = [substitute(element, axes.renamed) for element in self._fold.elements]
        body = self._combined(elements, self._partial_elements(axes, factor))
        made = self._block(block.name_hint, axes, body, substitute(block.init, axes.renamed | gone))
        tests = [t for t in conjuncts(realize.predicate) if not any(mentions(v, t) for v in gone)]
        return SBlockRealize(axes.values, conjunction(tests), made)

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
        notes = self._realize.block.annotations
        return SBlock(axes.axes, *infer_regions(body, init), name, body, init, annotations=notes)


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
