"""Where a statement is in a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from rx.tir._stmt import SBlockRealize, SeqStmt, Stmt

Path: TypeAlias = tuple[Any, ...]  # The statements from a kernel's body down to one inside it.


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
