"""Launches: the outermost loops over a GPU's blocks and threads. The rest is the host's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from rx.arith import builders, normal_form, substitute, to_expr, variables_in
from rx.arith.nodes import LT, And, FloorDiv, IntImm, PrimExpr, Var
from rx.ir import UnsupportedError, post_order, rewrite
from rx.tir._buffer import Buffer
from rx.tir._edit import defined_in
from rx.tir._function import PrimFunc
from rx.tir._inspect import expressions_of, is_stable, mentions, substatements, widest
from rx.tir._stmt import (
    DIRECTIONS,
    AllocBuffer,
    Bind,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    SeqStmt,
    Stmt,
    guarded,
    in_loops,
    is_launch,
    loop_of_launch,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import Path, parts_of, paths_from
from rx.tir.analysis._varying import Varying
from rx.tir.threads import ALL_REDUCE, BARRIER, BARRIER_SCOPES, called_by, tag_of, thread_of


class Launch(NamedTuple):
    """A launch whose threads are unified: a loop for each tag, and what each thread runs."""

    loops: dict[str, For]  # Blocks come before threads, and "x" after "y" and "z".
    body: Stmt

    @classmethod
    def at(cls, stmt: Stmt) -> Launch:
        loops = {}
        while isinstance(stmt, For) and tag_of(stmt) in DIRECTIONS:
            loops[tag_of(stmt)], stmt = stmt, stmt.body
        return cls(loops, stmt)

    @property
    def threads(self) -> list[For]:
        return list(filter(thread_of, self.loops.values()))

    @property
    def crowds(self) -> list[For]:
        """The loops that may be over several threads."""
        return [loop for loop in self.threads if normal_form(loop.extent) != 1]

    def varying(self) -> Varying:
        """What may differ between the threads of a block."""
        return Varying(self.body, (loop.loop_var for loop in self.crowds), self.buffers("local"))

    def buffers(self, scope: str) -> list[Buffer]:
        """Those of "shared" or of "local" that it declares."""
        declared = (s.buffer for s in statements_in(self.body) if isinstance(s, AllocBuffer))
        return [buffer for buffer in declared if buffer.storage_scope == scope][::-1]

    def around(self, body: Stmt) -> Stmt:
        return in_loops(list(self.loops.values()), body)


def _on_host(stmt: Stmt) -> list[Any]:
    return [] if tag_of(stmt) else substatements(stmt)


def launches_in(body: Stmt) -> list[For]:
    """The outermost loop of each launch."""
    return list(filter(tag_of, post_order(body, _on_host)))


def refuse_barriers_on_host(body: Stmt) -> None:
    for stmt in post_order(body, _on_host):
        if called_by(stmt) == BARRIER:
            raise UnsupportedError(
                "this barrier is outside any launch, where there are no threads to wait for",
                "leave it out, since one launch ends before the next starts; or, to keep shared "
                'memory, put it and the loops over threads in one loop over "blockIdx.x"',
                stmt.span,
            )


def with_launches(func: PrimFunc, change: Callable[[For], Stmt]) -> PrimFunc:
    """A kernel with each launch replaced."""
    body = rewrite(func.body, lambda old, new: change(old) if tag_of(old) else new, _on_host)
    return func.with_body(body)


def has_threads(func: PrimFunc) -> bool:
    """Whether any of a kernel is written for a GPU."""
    return any(tag_of(stmt) or is_launch(stmt) for stmt in statements_in(func.body))


def with_launches_as_loops(func: PrimFunc) -> PrimFunc:
    """Replace each `T.launch_thread` by a `T.thread_binding`."""

    def change(old: Stmt, new: Stmt) -> Stmt:
        return loop_of_launch(new) if is_launch(new) else new

    has_launches = any(map(is_launch, statements_in(func.body)))
    return func.with_body(rewrite(func.body, change, substatements)) if has_launches else func


def unify_threads(func: PrimFunc) -> PrimFunc:
    """Give each launch one loop for each tag, around all that its threads run.

    A loop that is shorter than another of its tag leaves the last threads idle. Of a store that is
    in no loop of some tag, only the first thread in that direction does what others can see.
    """
    kernel = Kernel(func)
    return with_launches(func, lambda root: _Unifier(kernel, root).launch())


class _Unifier:
    def __init__(self, kernel: Kernel, root: For) -> None:
        self._kernel, self._root = kernel, root
        paths = list(paths_from((root,)))
        for path in paths:
            _check_can_run(path)
        stmts = [path[-1] for path in paths]
        self._inner = defined_in(root)
        self._scopes = {s.buffer: s.buffer.scope() for s in stmts if isinstance(s, AllocBuffer)}
        groups = {tag: [stmt for stmt in stmts if tag_of(stmt) == tag] for tag in DIRECTIONS}
        self._loops = {tag: self._merged(loops) for tag, loops in groups.items() if loops}
        self._ids = {loop.loop_var: self._id(loop) for loops in groups.values() for loop in loops}

    def launch(self) -> Stmt:
        body = substitute(self._statement(self._root, {}, []), self._ids)
        alone = For(Var("tx", "int32"), 0, 1, ForKind.THREAD_BINDING, body, "threadIdx.x")
        return in_loops(list(self._loops.values()) or [alone], body)

    def _id(self, loop: For) -> PrimExpr | int:
        """A loop of one step may be around a longer one, whose threads must all see its 0."""
        merged = self._loops[tag_of(loop)]
        is_unit = normal_form(loop.extent) == 1 and normal_form(merged.extent) != 1
        return 0 if is_unit else merged.loop_var

    def _merged(self, loops: list[For]) -> For:
        dtype = widest(loop.loop_var for loop in loops)
        extents = {normal_form(extent): extent for extent in map(self._greatest_extent, loops)}
        extent = reduce(builders.maximum, extents.values())
        if loops[0] not in Launch.at(self._root).loops.values():  # What is beside it must run.
            extent = builders.maximum(extent, 1)
        var, kind = Var(loops[0].loop_var.name, dtype), ForKind.THREAD_BINDING
        return For(var, 0, extent, kind, Evaluate(0), tag_of(loops[0]), span=loops[0].span)

    def _greatest_extent(self, loop: For) -> PrimExpr:
        is_fixed = self._inner.isdisjoint(variables_in(loop.extent))
        if is_fixed and (is_stable(loop.extent) or loop is self._root):
            return loop.extent
        kernel, depth = self._kernel, len(self._kernel.place(self._root).loops)
        sweep = kernel.sweep(kernel.place(loop), depth, [kernel.dimension(loop.extent)])
        if (ends := sweep.hull(sweep.values[0])) is None:
            raise UnsupportedError(
                f"the number of {tag_of(loop)} must be known before the threads start",
                "launch the greatest number, and let an `if` stop those that have no work",
                loop.span,
            )
        return rewrite(to_expr(ends[1], loop.extent.dtype), _dividing_safely)  # type: ignore[no-any-return]

    def _statement(self, stmt: Any, inside: Mapping[str, For], busy: list[LT]) -> Stmt:
        """`inside` has the loops around a statement, and `busy` tells the threads that run it."""
        if (tag := tag_of(stmt)) in DIRECTIONS:
            merged = self._loops[tag]
            busy = [test for test in busy if test.a is not merged.loop_var]
            if normal_form(stmt.extent) != normal_form(merged.extent):
                busy.append(LT(merged.loop_var, builders.cast(merged.loop_var.dtype, stmt.extent)))
            return self._statement(stmt.body, {**inside, tag: stmt}, busy)
        if isinstance(stmt, SeqStmt):
            return stmt_seq(*(self._statement(part, inside, busy) for part in stmt.seq))
        if isinstance(stmt, AllocBuffer) or called_by(stmt) == BARRIER:
            return stmt  # type: ignore[no-any-return]
        if busy and isinstance(stmt, Bind):
            zero = builders.const(0, stmt.var.dtype)
            return stmt._replace(value=builders.if_then_else(_all_of(busy), stmt.value, zero))
        if called_by(stmt) == ALL_REDUCE:
            args = list(stmt.value.args)
            takes_part = args[0].value + 1
            args[takes_part] = _all_of([*busy, builders.condition(args[takes_part])])
            return stmt._replace(value=stmt.value._replace(args=tuple(args)))  # type: ignore[no-any-return]
        if not (parts := parts_of(stmt)):
            return guarded([*busy, *self._first_only(stmt, inside)], stmt)
        # Barriers may be needed between the parts, and idle threads must reach them too.
        is_joint = busy and is_stable(*expressions_of(stmt)) and _has_several_steps(stmt)
        inner = busy if is_joint else []
        parts = {name: self._statement(part, inside, inner) for name, part in parts.items()}
        return guarded([] if is_joint else busy, stmt._replace(**parts))

    def _first_only(self, stmt: Stmt, inside: Mapping[str, For]) -> list[PrimExpr]:
        if isinstance(stmt, BufferStore):
            scope = self._scopes.get(stmt.buffer, "global")
        elif isinstance(stmt, Evaluate) and called_by(stmt):
            passed = {
                scope for buffer, scope in self._scopes.items() if mentions(buffer.data, stmt)
            }
            scope = min(passed, default="global")  # "local" comes before "shared".
        else:
            return []
        sharers = {"local": (), "shared": ("threadIdx",)}.get(scope, ("threadIdx", "blockIdx"))
        return [
            builders.equal(loop.loop_var, 0)
            for tag, loop in self._loops.items()
            if tag not in inside and tag.startswith(sharers)
            if not (isinstance(loop.extent, IntImm) and loop.extent.value == 1)
        ]


def _dividing_safely(_: Any, node: Any) -> Any:
    """The host counts the threads of a loop even if a size of 0 keeps them all from reaching it."""
    if not isinstance(node, FloorDiv) or isinstance(node.b, IntImm):
        return node
    return node._replace(b=node.b + builders.cast(node.dtype, builders.equal(node.b, 0)))


def _all_of(tests: Sequence[PrimExpr]) -> PrimExpr:
    return reduce(And, tests)


def _has_several_steps(stmt: Stmt) -> bool:
    return any(
        isinstance(part, SeqStmt) or tag_of(part) or called_by(part) in (BARRIER, ALL_REDUCE)
        for part in statements_in(stmt)
    )


def _check_can_run(path: Path) -> None:
    stmt, problem, remedy = path[-1], "", ""
    if called_by(stmt) == "tirx.ret":
        problem = "a `return` that ends only one thread"
        remedy = "put the rest of the thread's work under an `if`, and its barriers outside that"
    elif called_by(stmt) == BARRIER:
        if (scope := getattr(stmt.value.args[0], "value", None)) == "global":
            problem, remedy = "a barrier across blocks", "end the launch here, and start another"
        elif scope not in BARRIER_SCOPES:
            problem, remedy = f"a barrier for the scope {stmt.value.args[0]}", 'use "shared"'
    elif tag_of(stmt).startswith("blockIdx") and tag_of(stmt) in map(tag_of, path[:-1]):
        problem = f"a loop over {tag_of(stmt)} inside another"
    elif called_by(stmt) == ALL_REDUCE:
        count, *args = stmt.value.args or [None]
        if not isinstance(count, IntImm) or not 0 < 2 * count.value < len(args):
            problem = "a reduction across threads without a count, values, a condition and results"
    if problem:
        raise UnsupportedError(f"rx cannot run {problem}", remedy, stmt.span)
