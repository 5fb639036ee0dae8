"""The races and reads of unwritten memory that the text of a lowered kernel does not rule out.

Barriers keep most accesses apart, and the engine for dependences most others. What is left of each
buffer becomes an outline: a kernel that only makes those accesses, and that needs no data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import chain, islice
from typing import Any, NamedTuple

from rx.arith import atoms, builders, replace, variables_in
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
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import conflicts, covers_together, keeps_apart, owns
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._varying import Varying
from rx.tir.threads import BARRIER, TURNS, called_by, tag_of, thread_of
from rx.tir.transform._launches import Launch, launches_in

_MIXER = IntImm(INT64, 0x5851F42D4C957F2D)  # Odd, and far from any multiple of an index.


def outlines_of(func: PrimFunc) -> Iterator[PrimFunc | None]:
    """Where these all run without a fault, so does the kernel, on any data that does not overlap.

    The kernel has its barriers. None stands for an outline that would depend on data.
    """
    kernel = Kernel(func)
    for root in launches_in(func.body):
        for hazard in _Prover(kernel, root).hazards():
            yield _Outline(kernel, root, hazard).func()


class _Hazard(NamedTuple):
    """What is not proved of one buffer in one launch."""

    buffer: Buffer
    scope: str
    writes: list[Access]  # All of them.
    meeting: set[Access]  # Two threads may come to one element by these.
    clashing: set[Access]  # The writes by which alone they may give it two values.
    early: set[Access]  # The reads that may come before any write.


class _Prover:
    def __init__(self, kernel: Kernel, root: For) -> None:
        self._kernel, self._root, self._launch = kernel, root, Launch.at(root)
        self._depths = {x: len(kernel.place(x).loops) for x in self._launch.loops.values()}
        self._depth = self._depths[root] + len(self._depths)  # Of a thread's statements.
        self._blocks = [loop for loop in self._depths if not thread_of(loop)]
        self._local = self._launch.buffers("local")
        self._varying = cache(lambda loop: Varying(root, [loop.loop_var], self._local))

    def hazards(self) -> Iterator[_Hazard]:
        accesses = self._kernel.within(self._launch.body)
        scopes = {b: scope for scope in ("shared", "local") for b in self._launch.buffers(scope)}
        across = conflicts(self._kernel, self._root, self._depths[self._root])
        loops = (stmt for stmt in statements_in(self._root) if isinstance(stmt, For))
        virtual = {name for loop in loops for name in loop.annotations.get(TURNS, ())[1:]}
        for buffer in dict.fromkeys(access.buffer for access in accesses):
            own, scope = [a for a in accesses if a.buffer is buffer], scopes.get(buffer, "global")
            if not all(access.is_direct for access in own):  # A function gets its pointer.
                continue
            writes, meeting = [access for access in own if access.is_write], set[Access]()
            for write in () if scope == "local" else writes:
                # No barrier is added within a statement, or between accesses of one element.
                near = (a for a in own if a.indices == write.indices or _is_beside(a, write))
                group = [write, *(access for access in near if access is not write)]
                meeting.update(() if self._is_safe_in_block(group) else group)
            if scope == "global" and writes and not self._is_safe_in_grid(across[buffer]):
                meeting.update(across[buffer])
            clashing = {
                write
                for write in meeting.intersection(writes)
                if not self._is_safe_in_block([write])
                or (scope == "global" and not self._is_safe_in_grid([write]))
            }
            if buffer.name in virtual:
                meeting, clashing = set(own), set(writes)
            reads = () if scope == "global" else (a for a in own if not a.is_write)
            early = {read for read in reads if not self._is_filled(read, writes, scope)}
            if meeting or early:
                yield _Hazard(buffer, scope, writes, meeting, clashing, early)

    def _is_safe_in_grid(self, accesses: Sequence[Access]) -> bool:
        depths = (self._depths[loop] for loop in self._blocks)
        return all(keeps_apart(accesses, depth, depth) for depth in depths)

    def _is_safe_in_block(self, group: Sequence[Access]) -> bool:
        crowds, write = self._launch.crowds, group[0]
        only_stores = not any(_is_beside(access, write) for access in group[1:])
        return all(
            keeps_apart(group, self._depths[loop], self._depths[crowds[0]])
            or (only_stores and self._is_same_along(loop, write))
            for loop in crowds
        )

    def _is_same_along(self, loop: For, write: Access) -> bool:
        """Whether those threads of a loop that store anything store the same."""
        around = enumerate(stmt for stmt in write.place.path if isinstance(stmt, (For, While)))
        return write.node not in self._varying(loop) and all(
            BARRIER in map(called_by, stmt_list(stmt.body)) or owns([write], depth, depth)
            for depth, stmt in islice(around, self._depth, None)
        )

    def _is_filled(self, read: Access, writes: Sequence[Access], scope: str) -> bool:
        threads = {loop.loop_var._atom for loop in self._launch.threads if scope == "shared"}
        in_step = all(threads.isdisjoint(atoms(loop.extent)) for loop in read.place.loops)
        sharers = threads if in_step else set()
        earlier = [write for write in writes if write.order < read.order]
        firsts = (self._in_first_steps(write, read) for write in earlier)
        return any(covers_together(write, read, sharers) for write in chain(earlier, firsts))

    def _in_first_steps(self, write: Access, read: Access) -> Access:
        """The write as it is at the start of the loops that repeat it, as a sum's `init` is."""
        place, home = write.place, self._kernel.declarations[write.buffer]
        start = max(len(home.loops), self._depth)
        loops = place.loops[start : place.shared_depth(read.place)]
        used = {a for dim in (*write.indices, *(x.extent for x in place.loops)) for a in atoms(dim)}
        zeros = {loop.counter: 0 for loop in loops if loop.counter not in used}
        guards = (replace(guard, zeros) for guard in place.guards)
        return write.at(place._replace(guards=tuple(g for g in guards if (g >= 0) is not True)))


def _is_beside(access: Access, write: Access) -> bool:
    return access.place.path[-1] is write.node


class _Outline:
    """It stores marks in place of values, which are equal only where the values must be.

    Whatever data could make a thread do, it does. The counters that it needs, it keeps.
    """

    def __init__(self, kernel: Kernel, root: For, hazard: _Hazard) -> None:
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
        if structural_equal(*(stmt_seq(*arm) for arm in arms)):
            return arms[0]
        if not self._is_data(stmt.condition):
            return [IfThenElse(stmt.condition, *(stmt_seq(*arm) for arm in arms))]
        yes, no = map(self._perhaps, (stmt, stmt), (stmt.then_case, stmt.else_case), arms)
        return [guarded(self._known(stmt.condition), yes), no]

    def _loop(self, loop: For | While) -> list[Stmt]:
        if not (parts := self._statement(loop.body)):
            return []
        body = stmt_seq(*parts)
        if self._is_data(*expressions_of(loop)) and not tag_of(loop):
            body = self._perhaps(loop, loop.body, parts)
            return [For(Var("step", "int32"), 0, 2, ForKind.SERIAL, body, None, _notes(loop))]
        counts = not tag_of(loop) and any(map(self._is_of_counter, statements_in(body)))
        if isinstance(loop, While) or counts or _uses(parts, loop.loop_var):
            return [loop._replace(body=body)]
        # Its steps are all alike, so two show whatever more would.
        return [loop._replace(extent=builders.minimum(loop.extent, 2), body=body)]

    def _perhaps(self, control: Stmt, part: Any, outline: list[Stmt]) -> Stmt:
        """For a part that data may skip. Nothing outside can count on its barriers and stores."""
        is_joint = self._hazard.scope == "local" or control not in self._varying
        if is_joint and all(is_within(access.place.path, part) for access in self._kept.values()):
            return stmt_seq(*outline)

        def change(old: Any, new: Any) -> Any:
            if isinstance(new, BufferStore) and new.buffer is self._marks and self._hazard.early:
                return SeqStmt([Evaluate(self._marks[new.indices]), new])
            return SeqStmt(()) if called_by(new) == BARRIER else new

        return rewrite(stmt_seq(*outline), change, substatements)  # type: ignore[no-any-return]

    def _mark(self, write: Access) -> PrimExpr:
        """A hash of the statement, and of all that its value depends on."""
        number = IntImm(INT64, write.order + 1 if write in self._hazard.meeting else 0)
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


def _notes(loop: Stmt) -> dict[str, Any]:
    """What tells a loop over virtual threads."""
    return {TURNS: loop.annotations[TURNS]} if TURNS in getattr(loop, "annotations", ()) else {}


def _uses(stmts: Sequence[Stmt], var: Var | None) -> bool:
    return any(other is var for other in variables_in(SeqStmt(stmts)))
