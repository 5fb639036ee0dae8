"""Temporaries of which several blocks or threads compute the same elements, as after `compute_at`.

Run one after another they may share the buffer. Run at once, each needs its own.
"""

from __future__ import annotations

from typing import Any

from rx.arith import atoms
from rx.ir import UnsupportedError, rewrite
from rx.tir._buffer import Buffer, IterVar
from rx.tir._edit import flattened
from rx.tir._function import PrimFunc
from rx.tir._inspect import mentions
from rx.tir._regions import with_inferred_regions
from rx.tir._stmt import DIRECTIONS, AllocBuffer, For, SBlock, SeqStmt, While, stmt_seq
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import is_private, owns
from rx.tir.analysis._paths import shared_length
from rx.tir.threads import tag_of, thread_of
from rx.tir.transform._launches import has_threads


def separate_recomputed(func: PrimFunc) -> PrimFunc:
    """Declare such a temporary in the loop whose iterations would overwrite each other's values."""
    if not has_threads(func):
        return func
    kernel = Kernel(func)
    homes = {buffer: home for buffer in kernel.declarations if (home := _home(kernel, buffer))}
    # It has no scope, so that the next steps give it the one that it needs.
    own = {old: Buffer(old.shape, old.dtype, old.name, span=old.span) for old in homes}

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Buffer):
            return own.get(old, old)
        if isinstance(old, AllocBuffer) and old.buffer in own:
            return SeqStmt(())
        if isinstance(old, SBlock) and new is not old:
            kept = tuple(buffer for buffer in old.alloc_buffers if buffer not in own)
            block = new._replace(alloc_buffers=kept)
            return with_inferred_regions(block) if old.reads or old.writes else block
        if here := [AllocBuffer(own[buffer]) for buffer, home in homes.items() if home is old]:
            return new._replace(body=stmt_seq(*here, new.body))
        return new if new is old else flattened(new)

    return func.with_body(rewrite(func.body, change)) if homes else func


def _home(kernel: Kernel, buffer: Buffer) -> For | None:
    writes, scope = kernel.writes(buffer), buffer.storage_scope
    accesses = kernel.uses(buffer)
    if not writes or not all(a.is_direct and a.block and a.block.block.iter_vars for a in accesses):
        return None
    accumulates = any(_axes(write, IterVar.CommReduce) for write in writes)
    # Threads that only store the same values do no harm, and a scope says who has a copy.
    if not scope.startswith("global") and not (scope.startswith("shared") and accumulates):
        return None
    path = writes[0].place.path[: shared_length(*(access.place.path for access in accesses))]
    for position in range(len(path) - 1, len(kernel.declarations[buffer].path) - 1, -1):
        loop = path[position]
        if not _overlap_along(kernel, loop, position, writes):
            continue
        if not thread_of(loop):
            # Blocks can tell each other nothing, so only a loop of the host calls for a proof.
            is_once = all(
                tag_of(stmt) or not isinstance(stmt, (For, While)) for stmt in path[:position]
            )
            is_apart = (is_once and all(map(_is_by_element, writes))) or is_private(
                kernel, buffer, loop
            )
            return loop if is_apart and scope.startswith("global") else None
        if is_private(kernel, buffer, loop):
            return loop  # type: ignore[no-any-return]
        if accumulates and all(map(_is_by_element, writes)):
            raise UnsupportedError(
                f"several of {tag_of(loop)} may accumulate in the same elements of `{buffer.name}`",
                'give it the scope "local", or compute it outside that loop',
                writes[-1].node.span,
            )
    return None


def _overlap_along(kernel: Kernel, loop: Any, position: int, writes: list[Access]) -> bool:
    """Whether the iterations of a loop may write one element, other than by working together."""
    if tag_of(loop) not in DIRECTIONS:
        return False
    below = (stmt for write in writes for stmt in write.place.path[position + 1 :])
    reduced = (var for write in writes for var in _axes(write, IterVar.CommReduce))
    depth = len(kernel.place(loop).loops)
    return not (
        tag_of(loop) in map(tag_of, below)
        or any(loop.loop_var._atom in atoms(kernel.dimension(var)) for var in reduced)
        or owns(writes, depth, depth)
    )


def _axes(write: Access, kind: int) -> list[Any]:
    return [axis.var for axis in write.block.block.iter_vars if axis.iter_type == kind]


def _is_by_element(write: Access) -> bool:
    """Whether the element tells the spatial axes, so that whoever computes it does the same."""
    return all(mentions(var, *write.node.indices) for var in _axes(write, IterVar.DataPar))
