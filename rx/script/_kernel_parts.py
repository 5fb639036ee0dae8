"""What `T.grid`, `T.sblock` and their kin give, for the parser of a kernel to act on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rx.arith import nodes, normal_form, substitute, to_expr
from rx.arith.builders import cast, convert, unify
from rx.arith.nodes import IntImm, PrimExpr, Range, Var
from rx.ir import DataType, KindError, Span, Type, children
from rx.script._kernel_draft import Draft, Scope
from rx.tir import (
    AttrStmt,
    Bind,
    For,
    ForKind,
    Stmt,
    launched,
    steps_in,
    stmt_seq,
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
        return Loop(start, steps_in(extent, step), convert(step), kind, thread, annotations)


class Loops(Scope):
    """Directly nested loops."""

    _repeats = _takes_jumps = True

    def __init__(self, loops: list[Loop]) -> None:
        self.loops = loops

    def _indices(self, draft: Draft, names: Sequence[str] = ()) -> list[PrimExpr]:
        """Make the loops' variables. One with a step counts from 0, and its index follows it."""
        self._variables, indices = list[Var](), []
        for position, loop in enumerate(self.loops):
            is_named = len(names) == len(self.loops) and names[position] and loop.step is None
            var = Var(names[position] if is_named else f"i{position}", loop.extent.dtype)
            draft.ranges[id(var)] = Range.from_min_extent(loop.start, loop.extent)
            self._variables.append(var)
            indices.append(var if loop.step is None else loop.start + var * loop.step)
        return indices

    def _open(self, draft: Draft) -> Any:
        draft.memory_changes()
        draft.computes(*(bound for loop in self.loops for bound in loop[:3]))
        indices = self._indices(draft)
        return indices[0] if len(indices) == 1 else indices

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        nest = stmt_seq(*body)
        for var, loop in reversed(list(zip(self._variables, self.loops, strict=True))):
            start = loop.start if loop.step is None else 0
            nest = For(
                var, start, loop.extent, loop.kind, nest, loop.thread, loop.annotations, span
            )
        return [nest]


class Opening(Scope):
    """A scope that needs no `with` in a script. Its body is then the statements that follow."""


class Attribute(Opening):
    def __init__(self, node: Any, hints: dict[str, Any]) -> None:
        self._node, self._hints = node, hints
        self._repeats = getattr(node, "thread_tag", "") != ""

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        stmt = stmt_seq(*body)
        for key, value in reversed(self._hints.items()):
            stmt = AttrStmt(self._node, key, value, stmt, span)
        return [stmt]


class Launch(Opening):
    _repeats = True

    def __init__(self, var: Var, tag: str, extent: PrimExpr) -> None:
        self._var, self._tag, self._extent = var, tag, cast(var.dtype, extent)

    def _open(self, draft: Draft) -> Var:
        draft.computes(self._extent)
        return self._var

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        own = Var(self._var.name, self._var.dtype)  # One `T.env_thread` may be launched often.
        stmt = substitute(stmt_seq(*body), {self._var: own})
        return [launched(own, self._tag, self._extent, stmt, span)]


class Prefixed(Opening):
    """A statement that once had a body, and now just comes before it."""

    def __init__(self, stmt: Stmt, value: Any = None) -> None:
        self._stmt, self._value = stmt, value

    def _open(self, draft: Draft) -> Any:
        draft.computes(*children(self._stmt))
        return self._value

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        return [self._stmt, *body]


class Init(Scope):
    _may_be_skipped = True

    def _open(self, draft: Draft) -> None:
        self._owner = draft.written_block("init")

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        self._owner._declare("init", "init", stmt_seq(*body))
        return []


class Suffix(Scope):
    """An ending for the names of the blocks inside."""

    def __init__(self, text: str) -> None:
        self._text = text

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        return body


def let_variable(draft: Draft, value: Any, annotation: Any) -> Var:
    """A new variable for a value, of a type such as `T.int32` or `T.handle("int8")` if given."""
    model = convert(value) if annotation is None else annotation
    kind = model if isinstance(model, Type) else getattr(model, "type_annotation", model.dtype)
    return draft.declared(Var(draft.next_name(), kind))


class Alias:
    """A value that a name is to stand for as it is. It unpacks as the value does."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __iter__(self) -> Iterator[Alias]:
        return map(Alias, self.value)


class Let:
    """`T.let` or `T.let[dtype]`, the annotation of a name that keeps its value."""

    __iter__ = None  # Indexing never runs out, so Python must not iterate by it.

    def __init__(self, dtype: str | None = None) -> None:
        self.dtype = dtype

    def __getitem__(self, kind: Any) -> Any:
        return kind if isinstance(kind, Var) else Let(DataType(kind))

    def __call__(self, v: Var, value: Any, body: Any = None) -> Any:
        """The spelling of early 2023: a binding for use in `with`, or with a body an expression."""
        return Prefixed(Bind(v, value)) if body is None else nodes.Let(v, value, body)


class Unset(NamedTuple):
    """A scalar that has no value yet."""

    dtype: str
