"""The built-in steps as passes, and the order in which they run."""

from __future__ import annotations

from rx.tir._function import PrimFunc
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._checks import check_indices
from rx.tir.transform._compact import compact_buffers
from rx.tir.transform._jumps import lower_jumps
from rx.tir.transform._lockstep import lower_threads
from rx.tir.transform._pass import as_pass
from rx.tir.transform._views import resolve_views

__all__ = [
    "CheckIndices",
    "CompactBuffers",
    "LowerBlocks",
    "LowerJumps",
    "LowerThreads",
    "ResolveViews",
]

LowerJumps = as_pass(lower_jumps)
LowerThreads = as_pass(lower_threads)
ResolveViews = as_pass(resolve_views)
CheckIndices = as_pass(check_indices)
CompactBuffers = as_pass(compact_buffers)
LowerBlocks = as_pass(lower_blocks)


def desugared(func: PrimFunc) -> PrimFunc:
    """A kernel in the small language that every other step knows, which still has blocks."""
    for step in (lower_jumps, resolve_views, lower_threads):
        func = step(func)
    return func


def as_plain_loops(func: PrimFunc) -> PrimFunc:
    """A kernel as the reference executor runs it."""
    return lower_blocks(desugared(func))
