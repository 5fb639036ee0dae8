"""The parts of `T` that make statements, also where Python has its own syntax for them.

With these, a plain function adds to the kernel that calls it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx import tir
from rx.arith.builders import condition
from rx.arith.nodes import Var
from rx.ir import KindError, ScriptError, Span
from rx.script._kernel_draft import (
    Draft,
    Prefixed,
    Scope,
    Suffix,
    current_draft,
    draft_at_work,
    let_variable,
)
from rx.tir import (
    AllocBuffer,
    AssertStmt,
    Buffer,
    BufferStore,
    Evaluate,
    IfThenElse,
    Stmt,
    as_tuple,
    stmt_seq,
)

__all__ = [
    "Assert",
    "Bind",
    "Break",
    "Continue",
    "Else",
    "If",
    "LetStmt",
    "Then",
    "While",
    "allocate",
    "bind",
    "block_name_suffix_context",
    "buffer_store",
    "evaluate",
    "static_assert",
]


def buffer_store(buffer: Buffer, value: Any, indices: Sequence[Any], predicate: Any = None) -> None:
    """`buffer[indices] = value`, in the lanes in which the predicate holds."""
    draft = current_draft("buffer_store")
    store = BufferStore(buffer, value, as_tuple(indices), predicate, draft.here())
    draft.add(store, store.value, *store.indices, store.predicate)
    draft.memory_changes()


def evaluate(value: Any) -> Evaluate | None:
    """An expression as a statement: of the kernel, or outside of one as the result."""
    if (draft := draft_at_work()) is None:
        return Evaluate(value)
    stmt = Evaluate(value, draft.here())
    draft.add(stmt, stmt.value)
    draft.memory_changes()
    return None


def bind(value: Any, type_annotation: Any = None, *, var: Var | None = None) -> Var:
    """A variable that has a value from here to the end of the body."""
    draft = current_draft("bind")
    var = let_variable(draft, value, type_annotation) if var is None else var
    stmt = tir.Bind(var, value, draft.here())
    draft.add(stmt, stmt.value)
    return var


Bind = bind


def LetStmt(value: Any, type_annotation: Any = None, *, var: Var | None = None) -> Prefixed:
    """`T.bind` as it was written before TVM 0.25, also in `with`."""
    draft = current_draft("LetStmt")
    var = let_variable(draft, value, type_annotation) if var is None else var
    return Prefixed(tir.Bind(var, value, draft.here()), var)


def allocate(
    extents: Any, dtype: str, scope: str = "global", condition: Any = True, annotations: Any = None
) -> Prefixed:
    """Memory for the `data` of buffers, as it was written before TVM 0.25, also in `with`.

    It is there whatever `condition` says.
    """
    buffer = Buffer(extents, dtype, current_draft("allocate").next_name(), scope=scope)
    return Prefixed(AllocBuffer(buffer, annotations), buffer.data)


def Assert(condition: Any, message: Any, error_kind: str = "RuntimeError") -> Prefixed:
    """`assert condition, message`, also in `with`."""
    span = current_draft("Assert").here()
    return Prefixed(AssertStmt(condition, message, span, error_kind=error_kind))


def static_assert(cond: Any, message: str = "") -> None:
    """Refuse the kernel unless a condition is known to hold."""
    if not isinstance(test := condition(cond), tir.IntImm):
        raise KindError(f"`{test}` is known only when the kernel runs", "write `assert`")
    if not test:
        raise ScriptError(f"the assertion failed{message and f': {message}'}")


def Break() -> None:
    """`break`"""
    current_draft("Break").add(Evaluate(tir.break_loop()))


def Continue() -> None:
    """`continue`"""
    current_draft("Continue").add(Evaluate(tir.continue_loop()))


def block_name_suffix_context(block_suffix: str) -> Suffix:
    """Add to the names of the blocks that are opened inside a `with`."""
    return Suffix(block_suffix)


class While(Scope):
    """A loop, for use in `with`."""

    _repeats = _takes_jumps = True

    def __init__(self, cond: Any) -> None:
        self._condition = condition(cond)

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        draft.computes(self._condition)
        return [tir.While(self._condition, stmt_seq(*body), span)]


class If(Scope):
    """A branch, for use in `with`. It holds a `Then`, and may hold an `Else` after that."""

    def __init__(self, cond: Any) -> None:
        self._condition = condition(cond)

    def _open(self, draft: Draft) -> None:
        draft.computes(self._condition)
        self._arms: list[Stmt] = []

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        if body or not self._arms:
            raise ScriptError("`T.If` holds one `T.Then`, at most one `T.Else`, and no more")
        then, *otherwise = self._arms
        return [IfThenElse(self._condition, then, otherwise[0] if otherwise else None, span)]


class _Arm(Scope):
    _position: int
    _may_be_skipped = True

    def _open(self, draft: Draft) -> None:
        branch = draft.scopes[-1] if draft.scopes else None
        if not isinstance(branch, If) or len(branch._arms) != self._position:
            remedy = "write `T.If`, `T.Then`, `T.Else`"
            raise ScriptError(f"`T.{type(self).__name__}` is out of place", remedy)
        self._arms = branch._arms

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        self._arms.append(stmt_seq(*body))
        return []


class Then(_Arm):
    """What runs if the condition of the `If` around it holds."""

    _position = 0


class Else(_Arm):
    """What runs otherwise."""

    _position = 1
