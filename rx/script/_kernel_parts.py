"""What `T.grid`, `T.sblock` and their kin give, for the parser of a kernel to act on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from rx.arith import normal_form, substitute, to_expr
from rx.arith.builders import cast, ceildiv, const, convert, unify
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import ArgumentError, DataType, KindError
from rx.tir import (
    AttrStmt,
    Buffer,
    BufferRegion,
    ForKind,
    IterVar,
    MatchBufferRegion,
    SBlock,
    SBlockRealize,
    Stmt,
    infer_regions,
    launched,
)


class Loop(NamedTuple):
    start: PrimExpr
    extent: PrimExpr
    step: PrimExpr | None
    kind: ForKind
    thread: str | None
    annotations: Mapping[str, Any] | None

    @staticmethod
    def between(
        start: Any,
        stop: Any = None,
        step: Any = None,
        kind: ForKind = ForKind.SERIAL,
        thread: str | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> Loop:
        start, stop = unify(0, start) if stop is None else unify(start, stop)
        if not start.dtype.is_int:
            raise KindError(f"a loop's bounds must be integers, but `{stop}` is {stop.dtype}")
        extent = stop - start
        if not isinstance(start, IntImm) or start.value:
            extent = to_expr(normal_form(extent), extent.dtype)
        if step is None or (isinstance(step, int) and step == 1):
            return Loop(start, extent, None, kind, thread, annotations)
        if not isinstance(step, int):
            steps = -(-extent // step)  # Rounded up, whichever sign the step has.
        elif step == 0:
            raise ArgumentError("the step of a loop cannot be 0")
        else:
            steps = ceildiv(-extent, -step) if step < 0 else ceildiv(extent, step)
        return Loop(start, steps, convert(step), kind, thread, annotations)


class Loops(NamedTuple):
    loops: list[Loop]


class Attribute(NamedTuple):
    node: Any
    hints: dict[str, Any]

    def _around(self, body: Stmt, span: Any = None) -> Stmt:
        for key, value in reversed(self.hints.items()):
            body = AttrStmt(self.node, key, value, body, span)
        return body


class Launch(NamedTuple):
    """Threads, for a `with` block or else the statements that follow."""

    var: Var
    tag: str
    extent: PrimExpr

    def _around(self, body: Stmt, span: Any = None) -> Stmt:
        own = Var(self.var.name, self.var.dtype)  # One `T.env_thread` may be launched often.
        body = substitute(body, {self.var: own})
        return launched(own, self.tag, cast(own.dtype, self.extent), body, span)


class Alias(NamedTuple):
    value: Any


class Init:
    pass


class Let(NamedTuple):
    """`T.let` or `T.let[dtype]`, the annotation of a name that keeps its value."""

    dtype: str | None = None

    def __getitem__(self, kind: Any) -> Let:  # type: ignore[override]
        return Let(DataType(kind))


class Unset(NamedTuple):
    """A scalar that has no value yet."""

    dtype: str


class Block:
    """What the statements of a block have declared about it so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.axes: list[tuple[IterVar, PrimExpr]] = []
        self.predicate: PrimExpr = const(True)
        self.reads: list[BufferRegion] | None = None
        self.writes: list[BufferRegion] | None = None
        self.init: Stmt | None = None
        self.buffers: list[Buffer] = []
        self.matches: list[MatchBufferRegion] = []
        self.annotations: dict[str, Any] = {}
        self.depth = 0  # Of the list of statements that is its body.

    def _realize(self, body: Stmt, span: Any = None) -> SBlockRealize:
        reads, writes = self.reads, self.writes
        if reads is None or writes is None:
            inferred = infer_regions(body, self.init, self.buffers, self.matches)
            reads, writes = (
                inferred[0] if reads is None else reads,
                inferred[1] if writes is None else writes,
            )
        axes = [axis for axis, _ in self.axes]
        block = SBlock(
            axes,
            reads,
            writes,
            self.name,
            body,
            self.init,
            self.buffers,
            self.matches,
            self.annotations,
        )
        return SBlockRealize([value for _, value in self.axes], self.predicate, block, span)
