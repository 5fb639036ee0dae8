"""From blocks to plain loops, which all start at 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import BINARY, builders, normal_form, substitute
from rx.arith.nodes import Add, Call, IntImm, Mul, PrimExpr, Var
from rx.ir import Span, rewrite
from rx.tir._buffer import Buffer, IterVar
from rx.tir._edit import copied
from rx.tir._function import PrimFunc
from rx.tir._inspect import conjuncts, is_stable, mentions, operands
from rx.tir._reduce import CommReducer
from rx.tir._stmt import (
    DIRECTIONS,
    AllocBuffer,
    AttrStmt,
    Bind,
    DeclBuffer,
    Evaluate,
    For,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    guarded,
    in_loops,
    nest_of,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import is_independent
from rx.tir.threads import INVARIANT, tag_of
from rx.tir.transform._launches import launches_in, with_launches_as_loops
from rx.tir.transform._staging import with_blocks_noted
from rx.tir.transform._starts import with_missed_starts
from rx.tir.transform._views import resolve_views


def lower_blocks(func: PrimFunc) -> PrimFunc:
    """Replace blocks by their bodies, each `T.init` ahead of its reduction, and drop the hints."""
    func = with_blocks_noted(with_launches_as_loops(func))
    if any(map(_opens_view, statements_in(func.body))):
        func = resolve_views(func)
    func = func.with_body(with_missed_starts(func.body))
    return func.with_body(_Lowering(func).statement(func.body))


def _opens_view(stmt: Stmt) -> bool:
    return isinstance(stmt, DeclBuffer) or (isinstance(stmt, SBlock) and bool(stmt.match_buffers))


class _Lowering:
    def __init__(self, func: PrimFunc) -> None:
        self._func = func
        self._around: list[For] = []
        self._new: dict[Var | Buffer, Any] = {}  # What stands for a variable or a temporary.

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, SeqStmt):
            return stmt_seq(*map(self.statement, stmt.seq))
        if isinstance(stmt, For) and tag_of(stmt) in DIRECTIONS:  # No `init` may move past it.
            return self._from_zero(stmt)._replace(body=self.statement(stmt.body))
        if isinstance(stmt, (For, SBlockRealize)):
            return self._loops(stmt)
        if isinstance(stmt, AttrStmt) and not self._names_reducer(stmt):
            return self.statement(stmt.body)
        if isinstance(stmt, Bind):
            return SeqStmt(self._bind(stmt.var, self._expr(stmt.value), stmt.span))
        if isinstance(stmt, AllocBuffer):
            return self._allocate(stmt.buffer)
        if isinstance(stmt, Evaluate) and isinstance(stmt.value, IntImm):
            return SeqStmt(())
        parts = {name: getattr(stmt, name) for name in stmt._fields}
        if not any(isinstance(part, Stmt) for part in parts.values()):
            return self._expr(stmt)  # type: ignore[no-any-return]
        changes = {n: self._expr(p) for n, p in parts.items() if isinstance(p, PrimExpr)}
        changes |= {n: self._body(p) for n, p in parts.items() if isinstance(p, Stmt)}
        return stmt._replace(**changes)

    def _names_reducer(self, stmt: AttrStmt) -> bool:
        """Only in a launch does a later step need that, and then remove it."""
        return isinstance(stmt.node, CommReducer) and any(
            stmt in statements_in(root) for root in launches_in(self._func.body)
        )

    def _body(self, stmt: Stmt) -> Stmt:
        return stmt_seq(self.statement(stmt))

    def _expr(self, root: Any) -> Any:
        def change(old: Any, new: Any) -> Any:
            if isinstance(old, (Var, Buffer)):
                return self._new.get(old, old)
            if new is not old and isinstance(new, (Add, Mul)) and new.dtype.is_int:
                return BINARY[type(new)][0](new.a, new.b)  # A loop of one step leaves zeros.
            return new.args[0] if isinstance(new, Call) and new.op.name == INVARIANT else new

        is_leaf = isinstance(root, (Var, IntImm))
        return change(root, root) if is_leaf else rewrite(root, change, operands)

    def _bind(self, var: Var, value: PrimExpr, span: Span | None) -> list[Stmt]:
        """Give a variable its value: in place where that is safe, since analysis then sees it."""
        if is_stable(value):
            self._new[var] = builders.cast(var.dtype, value)
            return []
        self._new.pop(var, None)
        return [Bind(var, value, span)]

    def _allocate(self, buffer: Buffer) -> Stmt:
        shape = tuple(map(self._expr, buffer.shape))
        self._new[buffer] = dense = buffer._replace(shape=shape, strides=())
        return AllocBuffer(dense, buffer.span)

    def _from_zero(self, loop: For) -> For:
        """A loop with the same steps, whose body is yet to be replaced."""
        counter = Var(loop.loop_var.name, loop.loop_var.dtype)
        start, extent = self._expr(loop.min), self._expr(loop.extent)
        self._new[loop.loop_var] = counter + start
        return For(counter, 0, extent, loop.kind, loop.body, loop.thread_binding, span=loop.span)

    def _loops(self, stmt: Stmt) -> Stmt:
        """Directly nested loops, with the block that they may end in."""
        loops: list[For] = []
        while isinstance(stmt, For) and tag_of(stmt) not in DIRECTIONS:
            var, start = stmt.loop_var, self._expr(stmt.min)
            if not is_stable(start):
                first = Var(f"{var.name}_start", var.dtype)
                rest = self._loops(stmt._replace(min=first))
                return in_loops(loops, stmt_seq(Bind(first, start, stmt.span), rest))
            loop = self._from_zero(stmt)
            if normal_form(loop.extent) == 1:
                self._new[var] = start
            else:
                loops.append(loop)
            stmt = stmt.body
        if isinstance(stmt, SBlockRealize):
            return self._block(loops, stmt)
        outer, self._around = self._around, [*self._around, *loops]
        body = self._body(stmt)
        self._around = outer
        return in_loops(loops, body)

    def _block(self, loops: list[For], realize: SBlockRealize) -> Stmt:
        block = realize.block
        guards = conjuncts(self._expr(realize.predicate))
        prelude: list[Stmt] = []
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            prelude += self._bind(axis.var, self._expr(value), block.span)
        prelude += map(self._allocate, block.alloc_buffers)
        body = self._body(block.body)
        if block.init is not None:
            init = self._body(block.init)
            # How far each reduction axis is from its start.
            progress = [
                self._expr(axis.var - axis.dom.min)
                for axis in block.iter_vars
                if axis.iter_type == IterVar.CommReduce
            ]
            hoisted = None if prelude else self._start_first(loops, guards, progress, init, body)
            if hoisted is not None:
                return hoisted
            body = stmt_seq(guarded([builders.equal(step, 0) for step in progress], init), body)
        return in_loops(loops, guarded(guards, stmt_seq(*prelude, body)))

    def _start_first(
        self,
        loops: list[For],
        guards: Sequence[PrimExpr],
        progress: Sequence[PrimExpr],
        init: Stmt,
        body: Stmt,
    ) -> Stmt | None:
        """A reduction with `init` ahead of its loops, where it also runs if they are empty."""
        reduced = [loop for loop in loops if mentions(loop.loop_var, *progress)]
        counters = {loop.loop_var: 0 for loop in reduced}
        first = loops.index(reduced[0]) if reduced else len(loops)
        inner = [loop for loop in loops[first:] if loop not in reduced]
        outside = [init, *(loop.extent for loop in inner)]
        if any(normal_form(substitute(step, counters)) != 0 for step in progress) or any(
            mentions(var, *outside) for var in counters
        ):
            return None
        start = guarded((g for g in guards if not any(mentions(v, g) for v in counters)), init)
        update = guarded(guards, body)
        if inner:
            by_element = in_loops(inner, stmt_seq(start, in_loops(reduced, update)))
            kernel = Kernel(
                self._func.with_body(in_loops([*self._around, *loops[:first]], by_element))
            )
            if not all(is_independent(kernel, loop) for loop in nest_of(by_element)[0]):
                return None
        start = copied(in_loops(inner, start))
        return in_loops(loops[:first], stmt_seq(start, in_loops(loops[first:], update)))
