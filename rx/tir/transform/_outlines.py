"""Outlines: kernels that make just the unproved accesses to one buffer, and that need no data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from rx.arith import builders, variables_in
from rx.arith.nodes import Add, And, IntImm, Mul, Not, PrimExpr, Var
from rx.ir import INT64, post_order, rewrite, structural_equal
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import defined_in
from rx.tir._function import PrimFunc
from rx.tir._inspect import (
    as_choice,
    conjuncts,
    expressions_of,
    has_effect,
    operands,
    returned_value,
    substatements,
    walk,
)
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    guarded,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._varying import Varying
from rx.tir.threads import BARRIER, TURNS, called_by, tag_of, thread_of
from rx.tir.transform._hazards import Hazard, Prover
from rx.tir.transform._launches import Launch, launches_in

_MIXER = IntImm(INT64, 0x5851F42D4C957F2D)  # Odd, and far from any multiple of an index.


def outlines_of(func: PrimFunc) -> Iterator[PrimFunc | None]:
    """Where these all run without a fault, so does the kernel, on any data that does not overlap.

    The kernel has its barriers. None stands for an outline that would depend on data.
    """
    kernel = Kernel(func)
    for root in launches_in(func.body):
        for hazard in Prover(kernel, root).hazards():
            yield _Outline(kernel, root, hazard).func()


class _Outline:
    """It stores marks in place of values, which are equal only where the values must be.

    Whatever data could make a thread do, it does. The counters that it needs, it keeps.
    """

    def __init__(self, kernel: Kernel, root: For, hazard: Hazard) -> None:
        self._func, self._hazard, self._launch = kernel.func, hazard, Launch.at(root)
        buffer, body, launches = hazard.buffer, kernel.func.body, launches_in(kernel.func.body)
        self._marks = Buffer(buffer.shape, INT64, buffer.name, scope=hazard.scope)
        accesses = {*hazard.writes, *hazard.meeting, *hazard.early}
        self._kept = {(id(a.place.path[-1]), id(a.node)): a for a in accesses}
        self._others = [launch for launch in launches if launch is not root]
        self._local = self._launch.buffers("local")
        writes = (a for launch in launches for a in kernel.within(launch) if a.is_write)
        data = {buffer, *self._func.buffer_map.values()}
        data |= {write.buffer for write in writes if write.buffer not in self._local}
        data |= {access.buffer for access in kernel.accesses if not access.is_direct}
        self._data = Varying(body, (each.data for each in data), kernel.declarations)
        self._varying = Varying(body, (x.loop_var for x in self._launch.crowds), self._local)
        # For each condition on data that has a name, another that holds at least as often.
        names = (stmt.var for stmt in statements_in(root) if isinstance(stmt, Bind))
        self._held: dict[Any, Var] = {v: v._replace() for v in names if self._is_data(v)}
        self._counters: set[Buffer] = set()

    def func(self) -> PrimFunc | None:
        loops = (stmt for stmt in statements_in(self._func.body) if isinstance(stmt, While))
        if any(returned_value(stmt) is not None for loop in loops for stmt in statements_in(loop)):
            return None  # Without the return, it might never end.
        is_parameter = self._hazard.buffer in self._func.buffer_map.values()
        while True:
            parts = self._statement(self._func.body)
            body = stmt_seq(*[AllocBuffer(self._marks)] * is_parameter, *parts)
            steps = (stmt for stmt in statements_in(body) if called_by(stmt) != BARRIER)
            exprs = [expr for stmt in steps for expr in expressions_of(stmt)]
            if self._is_data(*exprs):
                return None
            needed = {node for node in walk(*exprs) if isinstance(node, Buffer)} - {self._marks}
            if needed <= self._counters:
                return self._func.with_body(body)
            self._counters |= needed

    def _is_data(self, *exprs: PrimExpr) -> bool:
        nodes = (node.data if isinstance(node, Buffer) else node for node in walk(*exprs))
        return any(
            node in self._data.variables if isinstance(node, Var) else has_effect(node)
            for node in nodes
        )

    def _statement(self, stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, SeqStmt):
            rest: list[Stmt] = []
            for part in reversed(stmt.seq):
                rest[:0] = [*self._statement(part), *self._binding(part, rest)]
            return rest
        if isinstance(stmt, AllocBuffer) and stmt.buffer is self._hazard.buffer:
            return [AllocBuffer(self._marks)]
        if called_by(stmt) == BARRIER or self._is_of_counter(stmt):
            return [stmt]
        reads = list(self._reads(stmt))
        if isinstance(stmt, IfThenElse):
            return [*reads, *self._branch(stmt)]
        if isinstance(stmt, (For, While)) and stmt not in self._others:
            return [*reads, *self._loop(stmt)]
        if write := self._kept.get((id(stmt), id(stmt))):
            return [*reads, BufferStore(self._marks, self._mark(write), write.node.indices)]
        return reads

    def _binding(self, stmt: Stmt, rest: Sequence[Stmt]) -> Iterator[Stmt]:
        if isinstance(stmt, Bind) and _uses(rest, stmt.var):
            yield stmt
        elif isinstance(stmt, Bind) and _uses(rest, self._held.get(stmt.var)):
            yield Bind(
                self._held[stmt.var], reduce(And, self._known(stmt.value), builders.convert(True))
            )

    def _is_of_counter(self, stmt: Stmt) -> bool:
        return isinstance(stmt, (AllocBuffer, BufferStore)) and stmt.buffer in self._counters

    def _reads(self, stmt: Stmt) -> Iterator[Stmt]:
        """Each under the choices that lead to it."""
        pending: list[tuple[Any, tuple[PrimExpr, ...]]] = [(x, ()) for x in expressions_of(stmt)]
        seen = {}  # It keeps the tests alive, and so their ids apart.
        while pending:
            node, tests = pending.pop()
            if (key := (id(node), *map(id, tests))) in seen:
                continue
            seen[key] = tests
            if (id(stmt), id(node)) in self._kept:
                yield guarded(self._known(*tests), Evaluate(self._marks[node.indices]))
            if choice := as_choice(node):
                test, yes, no = choice
                pending += (test, tests), (yes, (*tests, test)), (no, (*tests, Not(test)))
            else:
                pending += ((part, tests) for part in operands(node))

    def _known(self, *tests: PrimExpr) -> list[PrimExpr]:
        """What must hold for some tests to, whatever the data."""
        parts = (self._held.get(part, part) for test in tests for part in conjuncts(test))
        return [part for part in parts if not self._is_data(part)]

    def _branch(self, stmt: IfThenElse) -> list[Stmt]:
        arms = [self._statement(arm) for arm in (stmt.then_case, stmt.else_case or SeqStmt(()))]
        yes, no = (stmt_seq(*arm) for arm in arms)
        if structural_equal(yes, no):
            return arms[0]
        if not self._is_data(stmt.condition):
            return [IfThenElse(stmt.condition, yes, no)]
        yes = guarded(self._known(stmt.condition), self._perhaps(stmt, stmt.then_case, yes))
        return [yes, self._perhaps(stmt, stmt.else_case, no)]

    def _loop(self, loop: For | While) -> list[Stmt]:
        if not (parts := self._statement(loop.body)):
            return []
        body = stmt_seq(*parts)
        if self._is_data(*expressions_of(loop)) and not tag_of(loop):
            body = self._perhaps(loop, loop.body, body)
            return [For(Var("step", "int32"), 0, 2, ForKind.SERIAL, body, None, _notes(loop))]
        counts = not tag_of(loop) and any(map(self._is_of_counter, statements_in(body)))
        if isinstance(loop, While) or counts or _uses(parts, loop.loop_var):
            return [loop._replace(body=body)]
        # Its steps are all alike, so two show whatever more would.
        return [loop._replace(extent=builders.minimum(loop.extent, 2), body=body)]

    def _perhaps(self, control: Stmt, part: Any, outline: Stmt) -> Stmt:
        """For a part that data may skip. Nothing outside can count on its barriers and stores."""
        is_joint = self._hazard.scope == "local" or control not in self._varying
        if is_joint and all(is_within(access.place.path, part) for access in self._kept.values()):
            return outline

        def change(old: Any, new: Any) -> Any:
            if isinstance(new, BufferStore) and new.buffer is self._marks and self._hazard.early:
                return SeqStmt([Evaluate(self._marks[new.indices]), new])
            return SeqStmt(()) if called_by(new) == BARRIER else new

        return rewrite(outline, change, substatements)  # type: ignore[no-any-return]

    def _mark(self, write: Access) -> PrimExpr:
        """A hash of the statement, and of all that its value depends on."""
        number: PrimExpr = IntImm(INT64, write.order + 1 if write in self._hazard.meeting else 0)
        parts = self._sources(write) if write in self._hazard.clashing else ()
        return reduce(lambda a, b: Add(Mul(a, _MIXER), builders.cast(INT64, b)), parts, number)

    def _sources(self, write: Access) -> Iterator[PrimExpr]:
        def is_known(node: Any) -> bool:
            return isinstance(node, PrimExpr) and node.dtype.is_int and not self._is_data(node)

        is_global, inner = self._hazard.scope == "global", defined_in(self._func.body)
        loops = [stmt for stmt in write.place.path if isinstance(stmt, For)]
        threads = [loop.loop_var for loop in loops if thread_of(loop) or _notes(loop)]
        blocks = [x.loop_var for x in loops if is_global and tag_of(x) and not thread_of(x)]
        for node in post_order(write.node.value, lambda n: () if is_known(n) else operands(n)):
            buffer = node.buffer if isinstance(node, BufferLoad) else None
            if is_known(node):
                yield node
            elif buffer in self._local or (isinstance(node, Var) and node in inner):
                yield from (*blocks, *threads)
            elif buffer in self._launch.buffers("shared"):
                yield from blocks


def _notes(loop: Any) -> dict[str, Any]:
    """What tells a loop over virtual threads."""
    return {TURNS: loop.annotations[TURNS]} if TURNS in getattr(loop, "annotations", ()) else {}


def _uses(stmts: Sequence[Stmt], var: Var | None) -> bool:
    return any(other is var for other in variables_in(SeqStmt(stmts)))
