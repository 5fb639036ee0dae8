"""Lowering the loops that someone has arranged, which native code runs as they are written.

A schedule leaves no mark on a kernel, so it is told by its traces: a loop that is not serial, or a
block whose axes are not simply its loops in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import inf, prod
from typing import Any

from rx.arith import Dim, normal_form, to_expr, variables_in
from rx.arith.nodes import IntImm, Var
from rx.backend._lower import lower
from rx.backend._nest import Access, Written
from rx.ir import rewrite
from rx.tir import (
    AllocBuffer,
    Buffer,
    For,
    ForKind,
    PrimFunc,
    SBlockRealize,
    Stmt,
    has_effects,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis import (
    Kernel,
    Path,
    conflicts,
    hull_of,
    is_private,
    is_within,
    owns,
    paths_from,
    shared_length,
)

STACK_BYTES = 1 << 18  # For all the temporaries of a kernel. Threads may have little more.


def stack_bytes(buffer: Buffer) -> float:
    """The room that a buffer takes, which is infinite unless its shape is constant."""
    extents = [extent.value if isinstance(extent, IntImm) else -1 for extent in buffer.shape]
    return prod(extents) * buffer.dtype.itemsize if min(extents, default=0) >= 0 else inf


def lower_scheduled(func: PrimFunc) -> Stmt | None:
    """The lowered body, whose scheduled loops say how they were written. None if there are none."""
    kept = {loop.loop_var for loop in _scheduled_loops(func)}
    if not kept:
        return None
    kernel = Kernel(func)
    for buffer in func.body.block.alloc_buffers if isinstance(func.body, SBlockRealize) else ():
        kernel = _compacted(kernel, buffer, kept)
    written = {
        loop.loop_var: Written(len(kernel.place(loop).loops), _is_proved_parallel(kernel, loop))
        for loop in _loops_on(paths_from((kernel.func.body,)))
        if loop.loop_var in kept
    }
    return lower(kernel.func, reorder=True, written=written)


def _loops_on(paths: Iterable[Path]) -> Iterator[For]:
    return (path[-1] for path in paths if isinstance(path[-1], For))


def _scheduled_loops(func: PrimFunc) -> Iterator[For]:
    """All loops of each outermost statement that shows a trace of a schedule."""
    is_marked = func.attrs.get("tirx.is_scheduled") or func.attrs.get("tir.is_scheduled")
    body = func.body.block.body if isinstance(func.body, SBlockRealize) else func.body
    for stmt in stmt_list(body):
        paths = list(paths_from((stmt,)))
        if is_marked or any(map(_is_arranged, paths)):
            yield from _loops_on(paths)


def _is_arranged(path: Path) -> bool:
    if isinstance(stmt := path[-1], For):
        return stmt.kind != ForKind.SERIAL
    if not isinstance(stmt, SBlockRealize):
        return False
    depths = {loop.loop_var: n for n, loop in enumerate(path) if isinstance(loop, For)}
    axes = [[depths[v] for v in variables_in(value) if v in depths] for value in stmt.iter_values]
    used = [depth for axis in axes for depth in axis]
    return any(len(axis) > 1 for axis in axes) or used != sorted(set(used))


def _is_proved_parallel(kernel: Kernel, loop: For) -> bool:
    """The schedule's prover sees through fused loops, which the quicker one in lowering cannot."""
    if loop.kind not in (ForKind.PARALLEL, ForKind.VECTORIZED) or has_effects(loop):
        return False
    depth = len(kernel.place(loop).loops)
    return all(
        (buffer in kernel.declarations and is_within(kernel.declarations[buffer].path, loop))
        or (all(len(a.place.loops) > depth for a in accesses) and owns(accesses, depth, depth))
        for buffer, accesses in conflicts(kernel, loop, depth).items()
    )


def _compacted(kernel: Kernel, buffer: Buffer, kept: set[Var]) -> Kernel:
    """The kernel with a temporary cut down to what one iteration uses, and declared there.

    Such a tile stays in the cache or in registers, and each thread has its own.
    """
    accesses = [*kernel.writes(buffer), *kernel.reads(buffer)]
    if not accesses or buffer.strides:
        return kernel
    path = accesses[0].place.path[: shared_length(*(access.place.path for access in accesses))]
    loops = [stmt for stmt in path if isinstance(stmt, For)]
    if not all(loop.loop_var in kept and normal_form(loop.min) == 0 for loop in loops):
        return kernel
    home = next((loop for loop in reversed(loops) if is_private(kernel, buffer, loop)), None)
    if home is None:
        return kernel
    box = hull_of(kernel, accesses, len(kernel.place(home).loops) + 1)
    origins: list[Dim | None] = []
    shape = []
    for ends, extent in zip(box, buffer.shape, strict=True):
        is_fixed = ends is not None and isinstance(ends[1] - ends[0], int)
        origins.append(ends[0] if ends and is_fixed else None)
        shape.append(to_expr(ends[1] - ends[0] + 1) if ends and is_fixed else extent)
    tile = Buffer(shape, buffer.dtype, buffer.name, span=buffer.span)
    if stack_bytes(tile) > STACK_BYTES:
        return kernel

    def change(old: Any, new: Any) -> Any:
        if isinstance(new, Access) and new.buffer is buffer:
            indices = (
                index if low is None else to_expr(kernel.dimension(index) - low)
                for index, low in zip(new.indices, origins, strict=True)
            )
            return new._replace(buffer=tile, indices=tuple(indices))
        return new._replace(body=stmt_seq(AllocBuffer(tile), new.body)) if old is home else new

    root = rewrite(kernel.func.body, change)
    others = tuple(other for other in root.block.alloc_buffers if other is not buffer)
    return kernel.with_body(root._replace(block=root.block._replace(alloc_buffers=others)))
