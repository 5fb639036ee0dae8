"""Naming, finding and replacing the loops and blocks of a kernel."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from rx.arith.nodes import PrimExpr, Var
from rx.ir import Error
from rx.tir._function import PrimFunc
from rx.tir._inspect import has_effects
from rx.tir._stmt import For, SBlock, SBlockRealize, SeqStmt, Stmt, While, stmt_list, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import Path, parts_of, paths_from, shared_length
from rx.tir.analysis._regions import with_inferred_regions

__all__ = ["BlockRV", "ExprRV", "LoopRV", "SBlockRV", "ScheduleError"]

Key: TypeAlias = Var | str  # What a loop or block is known by, while its statement is rebuilt.
# What `sample_compute_location` may choose in place of a loop.
INLINE, ROOT = "inline", "root"


class ScheduleError(Error, ValueError):
    """A step of a schedule does not apply, or could change what the kernel computes."""


class HandleError(ScheduleError, IndexError):
    """A handle stands for nothing in this schedule."""


class NoSuchBuffer(ScheduleError, AssertionError):
    """A block does not use the buffer that a step names. TVM asserts that it does."""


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


def loops_in(path: Path) -> list[For]:
    return [stmt for stmt in path if isinstance(stmt, For)]


def own_loops(path: Path) -> list[For]:
    """The loops on a path that are inside the same block as its end."""
    return loops_in(path[len(block_around(path)) :])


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
    new = with_inferred_regions(block)
    before, after = ({r.buffer for r in (*each.reads, *each.writes)} for each in (block, new))
    return block if before == after else new


def without_init(block: SBlock) -> SBlock:
    """The rest of a reduction, which reads what it adds to."""
    declared = {region.buffer for region in block.reads}
    reads = (*(region for region in block.writes if region.buffer not in declared), *block.reads)
    return block._replace(init=None, reads=reads)


def check_no_effects(stmt: For | SBlockRealize) -> None:
    if has_effects(stmt):
        raise ScheduleError(f"{name_of(stmt)} has a call, `assert` or `return` whose order matters")


class Handle:
    """A loop or block of one of a schedule's kernels, which stays valid as the kernel changes.

    One that is made without arguments is only a name, for the instructions of a `Trace`.
    """

    def __init__(self, func_name: str = "", key: Key = "", name: str = "") -> None:
        self._func_name, self._key, self._name = func_name, key, name

    @property
    def _is_mark(self) -> bool:
        return isinstance(self, LoopRV) and self._key in {INLINE, ROOT}

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name!r})"


class LoopRV(Handle):
    """A loop. It ends when the loop is split or fused."""


class SBlockRV(Handle):
    """A block. It ends when the block is inlined."""


BlockRV = SBlockRV  # The name before TVM 0.25.
ExprRV = PrimExpr
Block: TypeAlias = SBlockRV | str


def loop_handle(func_name: str, var: Var) -> LoopRV:
    return LoopRV(func_name, var, var.name)


def block_handle(func_name: str, block: SBlock) -> SBlockRV:
    return SBlockRV(func_name, key_of(block), block.name_hint)


def block_handles(func_name: str, paths: Iterable[Path]) -> list[SBlockRV]:
    return [block_handle(func_name, path[-1].block) for path in paths]


def scope_of(kernel: Kernel, *stmts: For | SBlockRealize) -> tuple[Kernel, Path]:
    """The block around some statements as a kernel of its own, if it is in a `while`; and its path.

    Nothing is known of how often such a block runs. Seen alone, the scalars from outside it are
    sizes and the buffers are parameters, so a step that is sound there is sound in each run.
    """
    paths = [kernel.place(stmt).path for stmt in stmts]
    path = block_around((*paths[0][: shared_length(*(p[:-1] for p in paths))], stmts[0]))
    has_views = any(isinstance(s, SBlockRealize) and s.block.match_buffers for s in path)
    if has_views or not any(isinstance(stmt, While) for stmt in path):
        return kernel, (kernel.func.body,)
    return kernel_of(kernel, path[-1], path[-1]), path


def kernel_of(kernel: Kernel, part: Stmt, body: Stmt) -> Kernel:
    """A kernel for a part of another, with the buffers from outside that part as parameters."""
    outer = [b for b, place in kernel.declarations.items() if part not in place.path]
    return Kernel(PrimFunc([*kernel.func.buffer_map.values(), *outer], body))
