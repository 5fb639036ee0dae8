"""Finding and replacing the loops and blocks of a kernel."""

from __future__ import annotations

from typing import TypeAlias

from rx.arith.nodes import Var
from rx.ir import Error
from rx.tir._buffer import BufferRegion
from rx.tir._inspect import has_effects
from rx.tir._stmt import For, SBlock, SBlockRealize, SeqStmt, Stmt, stmt_list, stmt_seq
from rx.tir.analysis._paths import Path, parts_of, paths_from
from rx.tir.analysis._regions import infer_regions

__all__ = ["ScheduleError"]

Key: TypeAlias = Var | str  # What a loop or block is known by, while its statement is rebuilt.


class ScheduleError(Error, ValueError):
    """A step of a schedule does not apply, or could change what the kernel computes."""


class HandleError(ScheduleError, IndexError):
    """A handle stands for nothing in this schedule."""


def key_of(stmt: For | SBlockRealize | SBlock) -> Key:
    if isinstance(stmt, For):
        return stmt.loop_var
    block = stmt.block if isinstance(stmt, SBlockRealize) else stmt
    return block.iter_vars[0].var if block.iter_vars else block.name_hint


def name_of(stmt: For | SBlockRealize) -> str:
    """A loop or block as messages call it."""
    if isinstance(stmt, For):
        return f"loop `{stmt.loop_var.name}`"
    return f"block `{stmt.block.name_hint}`"


def find(body: Stmt, key: Key) -> Path:
    paths = (path for path in paths_from((body,)) if isinstance(path[-1], (For, SBlockRealize)))
    found = [path for path in paths if key_of(path[-1]) in {key}]
    if len(found) > 1:
        raise ScheduleError(f"the kernel has {len(found)} loops or blocks known as `{key}`")
    if not found:
        raise HandleError(
            "an earlier step replaced this loop or block",
            "use what that step returned, or call `get_loops` again",
        )
    return found[0]


def block_around(path: Path) -> Path:
    """The path to the innermost block that holds the statement, which is empty if none does."""
    ends = (n for n in range(len(path) - 1, 0, -1) if isinstance(path[n - 1], SBlockRealize))
    return path[: next(ends, 0)]


def child_blocks(path: Path) -> list[Path]:
    """The outermost blocks inside a statement."""
    return [
        found
        for found in paths_from(path)
        if isinstance(found[-1], SBlockRealize)
        and len(block_around(found)) <= len(path) < len(found)
    ]


def replaced(path: Path, new: Stmt | None) -> Stmt:
    """The body with the path's end replaced, or without it and the loops that it leaves empty."""
    for depth in range(len(path) - 2, -1, -1):
        parent, old = path[depth : depth + 2]
        if isinstance(parent, SeqStmt):
            kept = (new if part is old else part for part in parent.seq)
            new = stmt_seq(*(part for part in kept if part is not None))
        elif new is not None or not isinstance(parent, For):
            name = next(name for name, part in parts_of(parent).items() if part is old)
            change = {name: stmt_seq() if new is None else new}
            if isinstance(parent, SBlockRealize):
                block = parent.block._replace(**change)
                change = {"block": with_regions(block) if depth else block}
            new = parent._replace(**change)
    return stmt_seq() if new is None else new


def inserted(path: Path, position: int, stmt: Stmt) -> Stmt:
    """The body with one more statement in the sequence, or beside the statement, at `path`."""
    parts = stmt_list(path[-1])
    return replaced(path, stmt_seq(*parts[:position], stmt, *parts[position:]))


def with_regions(block: SBlock) -> SBlock:
    """The block, with its regions inferred again if it now touches other buffers."""
    if not (block.iter_vars or block.reads or block.writes):  # It only groups other blocks.
        return block
    reads, writes = infer_regions(block.body, block.init, block.alloc_buffers, block.match_buffers)

    def buffers(*regions: BufferRegion) -> set[object]:
        return {region.buffer for region in regions}

    if buffers(*reads, *writes) == buffers(*block.reads, *block.writes):
        return block
    return block._replace(reads=tuple(reads), writes=tuple(writes))


def without_init(block: SBlock) -> SBlock:
    """The rest of a reduction, which reads what it adds to."""
    declared = {region.buffer for region in block.reads}
    reads = (*(region for region in block.writes if region.buffer not in declared), *block.reads)
    return block._replace(init=None, reads=reads)


def check_no_effects(stmt: For | SBlockRealize) -> None:
    if has_effects(stmt):
        raise ScheduleError(f"{name_of(stmt)} has a call, `assert` or `return` whose order matters")
