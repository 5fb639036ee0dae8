"""Threads that work together, as plain loops, so that neither executor has to know them.

Every thread finishes a statement before any starts the next, so each barrier holds, and so do
those that a GPU's compiler would add around shared memory. What a thread keeps between statements
becomes an array over the threads, and so does a condition on which they may disagree.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple

from rx.arith import builders, normal_form, substitute, variables_in
from rx.arith.nodes import And, PrimExpr, Var
from rx.ir import Node, UnsupportedError, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, is_stable, mentions, substatements, walk
from rx.tir._reduce import CommReducer
from rx.tir._stmt import (
    AllocBuffer,
    AssertStmt,
    AttrStmt,
    Bind,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    statements_in,
    stmt_seq,
)
from rx.tir.intrinsics import isnan
from rx.tir.threads import ALL_REDUCE, BARRIER, called_by, thread_of
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._launches import with_launches_as_loops
from rx.tir.transform._sharing import Sharing, sharing_of


class _Where(NamedTuple):
    """Which threads run a statement. There is always at least one."""

    conditions: tuple[PrimExpr, ...] = ()
    tags: frozenset[str] = frozenset()  # Of the loops over threads around it.
    reducer: CommReducer | None = None


def lower_threads(func: PrimFunc) -> PrimFunc:
    """Replace a GPU's threads by loops that compute the same on one processor."""
    func = with_launches_as_loops(func)
    if (sharing := sharing_of(func)) is not None:
        body = lower_blocks(func).body
        func = func.with_body(_Lockstep(body, sharing).statement(body, _Where()))
    return func.with_body(rewrite(func.body, _unbound, substatements))


def _unbound(old: Stmt, new: Stmt) -> Stmt:
    if isinstance(new, For) and new.thread_binding:
        return new._replace(kind=int(ForKind.SERIAL), thread_binding=None)
    return Evaluate(0) if called_by(new) == BARRIER else new


class _Lockstep:
    def __init__(self, body: Stmt, sharing: Sharing) -> None:
        self._body, self._sharing = body, sharing
        self._extents = _thread_counts(body)
        self._ids = {tag: Var(tag.replace(".", "_"), "int32") for tag in self._extents}
        # What stands for a variable, and for a buffer: one with an axis for each of some tags.
        self._values: dict[Var, PrimExpr] = {}
        self._copies: dict[Buffer, tuple[Buffer, list[str]]] = {}

    def statement(self, stmt: Stmt, where: _Where) -> Stmt:
        if isinstance(stmt, SeqStmt):
            return stmt_seq(*[self.statement(part, where) for part in stmt.seq])
        if isinstance(stmt, AllocBuffer):
            return self._allocate(stmt.buffer, where)
        if isinstance(stmt, Bind):
            return self._bind(stmt.var, self._own(stmt.value), where)
        if isinstance(stmt, AttrStmt):
            return self.statement(stmt.body, where._replace(reducer=stmt.node))
        if called_by(stmt) == BARRIER:
            return SeqStmt(())
        if isinstance(stmt, Evaluate) and called_by(stmt) == ALL_REDUCE:
            return self._all_reduce(self._own(stmt), where)
        if isinstance(stmt, For) and thread_of(stmt):
            return self._threads(stmt, where)
        if not isinstance(stmt, (For, While, IfThenElse)) or not self._is_joint(stmt, where):
            return self._whole(stmt, where)
        if isinstance(stmt, For):
            return self._for(stmt, where)
        return self._while(stmt, where) if isinstance(stmt, While) else self._if(stmt, where)

    def _is_joint(self, stmt: Stmt, where: _Where) -> bool:
        """Whether the threads cannot each run all of a statement by themselves."""
        return self._tags_for(self._own(stmt), where) != where.tags or any(
            thread_of(part)
            or called_by(part) in (BARRIER, ALL_REDUCE)
            or (isinstance(part, BufferStore) and part.buffer.data in self._sharing.shared)
            for part in statements_in(stmt)
        )

    # Each thread's own values

    def _own(self, root: Any) -> Any:
        def change(old: Any, new: Any) -> Any:
            if isinstance(old, LoadOrStore) and old.buffer in self._copies:
                copy, tags = self._copies[old.buffer]
                return new._replace(buffer=copy, indices=(*map(self._ids.get, tags), *new.indices))
            return self._values.get(old, new) if isinstance(old, Var) else new

        return rewrite(root, change)

    def _tags_in(self, *nodes: Node) -> frozenset[str]:
        """The directions in which threads may get different values."""
        return frozenset(tag for tag, thread in self._ids.items() if mentions(thread, *nodes))

    def _tags_for(self, node: Node, where: _Where) -> frozenset[str]:
        return where.tags | self._tags_in(node, *where.conditions)

    def _array(self, name: str, dtype: str, tags: Collection[str] = ()) -> BufferLoad:
        """A thread's element of a new buffer."""
        axes = [tag for tag in self._ids if tag in tags]
        buffer = Buffer([self._extents[tag] for tag in axes], dtype, name)
        return BufferLoad(buffer, [self._ids[tag] for tag in axes])

    def _allocate(self, buffer: Buffer, where: _Where) -> Stmt:
        if self._tags_in(*map(self._own, buffer.shape)):
            raise _refusal(f"the size of `{buffer.name}` differs between them", buffer)
        if buffer.data in self._sharing.shared:
            return AllocBuffer(buffer)
        tags = where.tags | self._sharing.private.get(buffer.data, set())
        axes = [tag for tag in self._ids if tag in tags]
        if axes and mentions(buffer.data, self._body):
            raise _refusal(f"`{buffer.name}` is passed to a function", buffer)
        copy = buffer._replace(shape=(*map(self._extents.get, axes), *buffer.shape))
        self._copies[buffer] = copy, axes
        return AllocBuffer(copy)

    def _bind(self, var: Var, value: PrimExpr, where: _Where) -> Stmt:
        if not self._tags_in(value):
            return Bind(var, value)
        self._values[var] = cell = self._array(var.name, var.dtype, self._tags_for(value, where))
        return stmt_seq(AllocBuffer(cell.buffer), self._each(_set(cell, value), where))

    # Statements

    def _each(self, stmt: Stmt, where: _Where) -> Stmt:
        """Once for each thread, but only once for those that nothing tells apart."""
        tags = self._tags_for(stmt, where)
        if where.conditions:
            stmt = IfThenElse(reduce(And, where.conditions), stmt)
        for tag in filter(tags.__contains__, reversed(self._ids)):
            stmt = For(self._ids[tag], 0, self._extents[tag], ForKind.SERIAL, stmt)
        return stmt

    def _whole(self, stmt: Stmt, where: _Where) -> Stmt:
        own = self._own(stmt)
        if isinstance(stmt, BufferStore) and stmt.buffer in self._copies:
            outside = self._tags_for(own, where) - where.tags
            for tag in outside.difference(self._copies[stmt.buffer][1]):
                name = stmt.buffer.name
                raise _refusal(f"`{name}` gets a value for each {tag}, outside its loop", stmt)
        checked = self._sharing.shared - self._sharing.reduced
        if isinstance(own, BufferStore) and own.buffer.data in checked and where.tags:
            return self._store_together(own, where)
        return self._each(own, where)

    def _store_together(self, store: BufferStore, where: _Where) -> Stmt:
        """All threads read before any writes. Those that write one element must agree."""
        parts, tags = list[Stmt](), self._tags_for(store, where)

        def held(value: PrimExpr) -> PrimExpr:
            if is_stable(value):
                return value
            cell = self._array("held", value.dtype, tags)
            parts.extend((AllocBuffer(cell.buffer), self._each(_set(cell, value), where)))
            return cell

        element, value = store.buffer[list(map(held, store.indices))], held(store.value)
        is_lost = builders.logical_and(
            builders.not_equal(element, value), builders.logical_not(isnan(value))
        )
        clash = self._array("clash", "bool")
        message = f"threads write different values to one element of `{store.buffer.name}` at once"
        return stmt_seq(
            *parts,
            self._each(BufferStore(store.buffer, value, element.indices, store.span), where),
            AllocBuffer(clash.buffer),
            self._find_any(clash, where._replace(conditions=(*where.conditions, is_lost))),
            AssertStmt(builders.logical_not(clash), message, store.span),
        )

    def _threads(self, loop: For, where: _Where) -> Stmt:
        tag, var = thread_of(loop), loop.loop_var
        self._values[var] = builders.cast(var.dtype, self._ids[tag])
        where = where._replace(tags=where.tags | {tag})
        if _are_equal(loop.extent, self._extents[tag]):
            return self.statement(loop.body, where)
        return self._if(IfThenElse(var < loop.extent, loop.body), where)

    def _if(self, branch: IfThenElse, where: _Where) -> Stmt:
        test, otherwise = self._own(branch.condition), branch.else_case
        if not self._tags_in(test):
            then = self.statement(branch.then_case, where)
            return IfThenElse(test, then, otherwise and self.statement(otherwise, where))
        taken = self._array("taken", "bool", self._tags_for(test, where))
        parts = [AllocBuffer(taken.buffer), self._each(_set(taken, test), where)]
        for side, arm in ((taken, branch.then_case), (builders.logical_not(taken), otherwise)):
            if arm is not None:
                inside = where._replace(conditions=(*where.conditions, side))
                some = self._array("some", "bool")
                parts += AllocBuffer(some.buffer), self._find_any(some, inside)
                parts.append(IfThenElse(some, self.statement(arm, inside)))
        return stmt_seq(*parts)

    def _find_any(self, some: BufferLoad, where: _Where) -> Stmt:
        found = builders.logical_or(some, reduce(And, where.conditions))
        return stmt_seq(_set(some, False), self._each(_set(some, found), _Where()))

    def _while(self, loop: While, where: _Where) -> Stmt:
        test = self._own(loop.condition)
        if not self._tags_in(test):
            return While(test, self.statement(loop.body, where), loop.span)
        going = self._array("going", "bool", self._tags_for(test, where))
        some, inside = self._array("some", "bool"), where._replace(conditions=(going,))
        step = stmt_seq(self.statement(loop.body, inside), self._each(_set(going, test), inside))
        return stmt_seq(
            AllocBuffer(going.buffer),
            AllocBuffer(some.buffer),
            self._each(_set(going, False), _Where()),
            self._each(_set(going, test), where),
            self._find_any(some, inside),
            While(some, stmt_seq(step, self._find_any(some, inside)), loop.span),
        )

    def _for(self, loop: For, where: _Where) -> Stmt:
        if not self._tags_in(extent := self._own(loop.extent)):
            return For(loop.loop_var, 0, extent, ForKind.SERIAL, self.statement(loop.body, where))
        end, most = Var("end", extent.dtype), self._array("most", extent.dtype)
        body = IfThenElse(loop.loop_var < end, loop.body)
        return stmt_seq(
            self._bind(end, extent, where),
            AllocBuffer(most.buffer),
            _set(most, 0),
            self._each(_set(most, builders.maximum(most, self._own(end))), where),
            self._for(loop._replace(extent=most, body=body), where),
        )

    def _all_reduce(self, stmt: Any, where: _Where) -> Stmt:
        reducer, (_, *args) = where.reducer, stmt.value.args
        if reducer is None:
            raise _refusal('a reduction across them is in no "reduce_scope"', stmt)
        n = len(reducer.result)
        values, results, over = args[:n], args[n + 1 : 2 * n + 1], args[2 * n + 1 :]
        if len(results) < n or not all(isinstance(result, BufferLoad) for result in results):
            raise _refusal(f"this reduction needs {n} of a buffer's elements for its results", stmt)
        kept = self._tags_for(stmt, where) - self._tags_in(*over)
        totals = [self._array("total", var.dtype, kept) for var in reducer.lhs]
        combined = [Var("combined", var.dtype) for var in reducer.lhs]
        operands = dict(zip((*reducer.lhs, *reducer.rhs), (*totals, *values), strict=True))
        news = [substitute(result, operands) for result in reducer.result]
        step = stmt_seq(*map(Bind, combined, news), *map(_set, totals, combined))
        return stmt_seq(
            *(AllocBuffer(total.buffer) for total in totals),
            self._each(stmt_seq(*map(_set, totals, reducer.identity_element)), where),
            self._each(IfThenElse(args[n], step), where),
            self._each(stmt_seq(*map(_set, results, totals)), where),
        )


def _thread_counts(body: Stmt) -> dict[str, PrimExpr]:
    """By tag, the greatest extent of a loop over it. "threadIdx.x" comes last."""
    nodes, counts = walk(body), dict[str, PrimExpr]()
    local = {n.loop_var for n in nodes if isinstance(n, For)}
    local |= {n.var for n in nodes if isinstance(n, Bind)}
    for loop in filter(thread_of, nodes):
        if not is_stable(loop.extent) or local.intersection(variables_in(loop.extent)):
            raise _refusal("their number changes while the kernel runs", loop)
        extent = builders.cast("int32", loop.extent)
        known = counts.setdefault(thread_of(loop), extent)
        if not _are_equal(known, extent):
            counts[thread_of(loop)] = builders.maximum(known, extent)
    return dict(sorted(counts.items(), reverse=True))


def _are_equal(a: PrimExpr, b: PrimExpr) -> bool:
    return normal_form(a) == normal_form(b)


def _set(element: BufferLoad, value: Any) -> Stmt:
    return BufferStore(element.buffer, value, element.indices)


def _refusal(reason: str, node: Node) -> UnsupportedError:
    return UnsupportedError(f"rx cannot run these threads together: {reason}", span=node.span)
