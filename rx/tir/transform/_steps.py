"""The built-in steps as passes, and the order in which they run."""

from __future__ import annotations

from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.tir._function import PrimFunc
from rx.tir.transform._axes import widen_axes
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._checks import check_indices
from rx.tir.transform._compact import compact_buffers
from rx.tir.transform._gpu import lower_launches
from rx.tir.transform._guards import hoist_guards
from rx.tir.transform._inline import inline_temporaries
from rx.tir.transform._jumps import lower_jumps
from rx.tir.transform._kernel_calls import linked
from rx.tir.transform._lockstep import lower_threads
from rx.tir.transform._marks import verify_marks
from rx.tir.transform._pass import PrimFuncPass, as_pass
from rx.tir.transform._raise import raise_blocks
from rx.tir.transform._registers import accumulate_in_registers
from rx.tir.transform._strips import split_long_vectors
from rx.tir.transform._vectorize import vectorize_loop
from rx.tir.transform._vectors import lower_vectors
from rx.tir.transform._views import resolve_views
from rx.tir.transform._zeros import zero_temporaries

__all__ = [
    "AccumulateInRegisters",
    "CheckIndices",
    "CompactBuffers",
    "HoistGuards",
    "InlineKernelCalls",
    "InlineTemporaries",
    "LowerBlocks",
    "LowerForGpu",
    "LowerJumps",
    "LowerThreads",
    "LowerVectors",
    "RaiseBlocks",
    "ResolveViews",
    "SplitLongVectors",
    "VectorizeLoop",
    "VerifyMarks",
    "WidenAxes",
    "ZeroTemporaries",
]

VectorizeLoop = as_pass(vectorize_loop)
LowerVectors = as_pass(lower_vectors)
LowerJumps = as_pass(lower_jumps)
LowerThreads = as_pass(lower_threads)
ResolveViews = as_pass(resolve_views)
WidenAxes = as_pass(widen_axes)
CheckIndices = as_pass(check_indices)
CompactBuffers = as_pass(compact_buffers)
AccumulateInRegisters = as_pass(accumulate_in_registers)
HoistGuards = as_pass(hoist_guards)
InlineTemporaries = as_pass(inline_temporaries)
SplitLongVectors = as_pass(split_long_vectors)
VerifyMarks = as_pass(verify_marks)
ZeroTemporaries = as_pass(zero_temporaries)
RaiseBlocks = as_pass(raise_blocks)
LowerBlocks = as_pass(lower_blocks)


def without_sugar(func: PrimFunc, overlapping: bool = False) -> PrimFunc:
    return resolve_views(lower_jumps(lower_vectors(linked(func, {}), overlapping)))


@makes_pass
def InlineKernelCalls() -> Pass:
    """Replace each call that a kernel makes of another by that one's body."""
    return PrimFuncPass(lambda f, mod, _: linked(f, mod.by_name), PassInfo(0, "InlineKernelCalls"))


def desugared(func: PrimFunc, overlapping: bool = False) -> PrimFunc:
    """A kernel in the small language that every other step knows, which still has blocks.

    It must be `linked` if it calls others. `overlapping` allows for arrays that share memory.
    """
    return lower_threads(without_sugar(func, overlapping))


def lower_for_gpu(func: PrimFunc, add_barriers: bool = True, overlapping: bool = False) -> PrimFunc:
    """A kernel as a GPU runs it: launches, and around them what the host does.

    A launch is a nest of `T.thread_binding` loops from 0, one for each tag, with blocks outside
    threads. It holds one thread's statements, with buffers that are "shared" or "local".
    """
    return lower_launches(without_sugar(func, overlapping), add_barriers)


LowerForGpu = as_pass(lower_for_gpu)
