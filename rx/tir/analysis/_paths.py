"""Where a statement is in a kernel, and the walk that learns what holds there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from rx.arith.nodes import PrimExpr, Var
from rx.tir._inspect import expressions_of, substatements
from rx.tir._stmt import (
    Bind,
    BufferStore,
    For,
    IfThenElse,
    SBlockRealize,
    SeqStmt,
    Stmt,
)

Path: TypeAlias = tuple[Any, ...]  # The statements from a kernel's body down to one inside it.
At = TypeVar("At")


def parts_of(stmt: Stmt) -> dict[str, Stmt]:
    """The statements that one holds, by field. Those of a block are in its `block`."""
    holder = stmt.block if isinstance(stmt, SBlockRealize) else stmt
    fields = ((name, getattr(holder, name)) for name in holder._fields)
    return {name: part for name, part in fields if isinstance(part, Stmt)}


def inside(stmt: Stmt) -> Sequence[Stmt]:
    """The statements just inside one."""
    return stmt.seq if isinstance(stmt, SeqStmt) else list(parts_of(stmt).values())


def paths_from(path: Path) -> Iterator[Path]:
    """The path itself and all that continue it, in the order of the text."""
    pending = [path]
    while pending:
        yield (path := pending.pop())
        pending += ((*path, part) for part in reversed(inside(path[-1])))


def is_within(path: Path, stmt: Stmt) -> bool:
    return any(step is stmt for step in path)


def shared_length(*paths: Path) -> int:
    """How many statements the paths start with in common."""
    levels = enumerate(zip(*paths, strict=False))
    differing = (n for n, level in levels if any(step is not level[0] for step in level))
    return next(differing, min(map(len, paths)))


class Walk(ABC, Generic[At]):
    """Takes statements in the order of the text. `at` is what is known where each one runs."""

    def _visit(self, stmt: Stmt, at: At) -> None:
        at = self._enter(stmt, at)
        if isinstance(stmt, BufferStore):
            self._compute(stmt, at)
        elif isinstance(stmt, SBlockRealize):
            self._visit_block(stmt, at)
        elif isinstance(stmt, SeqStmt):
            for part in stmt.seq:
                self._visit(part, at)
        else:
            for expr in expressions_of(stmt):
                self._compute(expr, at)
            if isinstance(stmt, For):
                self._visit(stmt.body, self._in_loop(stmt, at))
            elif isinstance(stmt, IfThenElse):
                for holds, arm in zip((True, False), substatements(stmt), strict=False):
                    self._visit(arm, self._assuming(stmt.condition, holds, at))
            elif isinstance(stmt, Bind):
                self._bind(stmt.var, stmt.value)
            else:
                for part in substatements(stmt):
                    self._visit(part, at)

    def _enter(self, stmt: Stmt, at: At) -> At:
        """Sees each statement first, and gives what is known of it."""
        return at

    @abstractmethod
    def _compute(self, root: PrimExpr | BufferStore, at: At) -> None: ...

    @abstractmethod
    def _visit_block(self, realize: SBlockRealize, at: At) -> None: ...

    @abstractmethod
    def _in_loop(self, loop: For, at: At) -> At: ...

    @abstractmethod
    def _assuming(self, condition: PrimExpr, holds: bool, at: At) -> At: ...

    @abstractmethod
    def _bind(self, var: Var, value: PrimExpr) -> None: ...
