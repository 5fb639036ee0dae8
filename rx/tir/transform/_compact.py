"""Cutting temporaries down to the part that is in use at one time."""

from __future__ import annotations

from typing import Any

from rx.arith import Dim, normal_form, to_expr
from rx.arith.nodes import PrimExpr
from rx.ir import INT32, INT64, rewrite
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore
from rx.tir._stmt import AllocBuffer, For, SBlock, SBlockRealize, stmt_seq
from rx.tir.analysis._accesses import Kernel, hull_of
from rx.tir.analysis._dependence import is_private
from rx.tir.analysis._paths import shared_length
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.transform._gpu import lowered_through
from rx.tir.transform._launches import has_threads
from rx.tir.transform._tiles import cut_to_tiles


def compact_buffers(func: PrimFunc) -> PrimFunc:
    """Declare each temporary in the innermost loop whose iterations use it by themselves.

    It shrinks to one iteration's tile, which stays in the cache, and each thread has its own. A
    kernel for a GPU is lowered as far as it takes to do so for its shared and local buffers.
    """
    if has_threads(func):
        return lowered_through(func, cut_to_tiles)
    if not isinstance(func.body, SBlockRealize) or not func.body.block.alloc_buffers:
        return func
    kernel = Kernel(func)
    for buffer in func.body.block.alloc_buffers:
        if (home := _home(kernel, buffer)) is not None:
            kernel = _compacted(kernel, buffer, home)
    return kernel.func


def _home(kernel: Kernel, buffer: Buffer) -> For | None:
    accesses = kernel.uses(buffer)
    if not accesses or buffer.strides:
        return None
    path = accesses[0].place.path[: shared_length(*(access.place.path for access in accesses))]
    around = (stmt for access in accesses for stmt in access.place.path)
    if any(isinstance(stmt, For) and normal_form(stmt.min) != 0 for stmt in around):
        return None
    loops = [stmt for stmt in path if isinstance(stmt, For)]
    return next((loop for loop in reversed(loops) if is_private(kernel, buffer, loop)), None)


def _compacted(kernel: Kernel, buffer: Buffer, home: For) -> Kernel:
    accesses = kernel.uses(buffer)
    depth = len(kernel.place(home).loops) + 1
    origins: list[Dim | None] = []
    shape = []
    for ends, extent in zip(hull_of(kernel, accesses, depth), buffer.shape, strict=True):
        length = ends and ends[1] - ends[0] + 1
        origins.append(ends[0] if ends and isinstance(length, int) else None)
        shape.append(to_expr(max(length, 0)) if isinstance(length, int) else extent)
    tile = Buffer(shape, buffer.dtype, buffer.name, scope=buffer.storage_scope, span=buffer.span)

    def change(old: Any, new: Any) -> Any:
        if isinstance(new, LoadOrStore) and new.buffer is buffer:
            indices = (
                index if low is None else _moved(kernel, index, low)
                for index, low in zip(new.indices, origins, strict=True)
            )
            return new._replace(buffer=tile, indices=tuple(indices))
        if isinstance(new, SBlock) and buffer in new.alloc_buffers:
            others = tuple(other for other in new.alloc_buffers if other is not buffer)
            return new._replace(alloc_buffers=others)
        if isinstance(new, SBlock) and new is not old:
            return with_inferred_regions(new)
        return new._replace(body=stmt_seq(AllocBuffer(tile), new.body)) if old is home else new

    return kernel.with_body(rewrite(kernel.func.body, change))


def _moved(kernel: Kernel, index: PrimExpr, origin: Dim) -> PrimExpr:
    return to_expr(kernel.dimension(index) - origin, index.dtype if index.dtype == INT32 else INT64)
