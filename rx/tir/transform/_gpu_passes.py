"""The steps of `lower_for_gpu` as passes, under TVM's names.

Each first does the earlier steps that are still due. A kernel without threads stays as it is.
"""

from __future__ import annotations

from rx.ir import ArgumentError
from rx.ir.transform import Pass, PassInfo
from rx.tir._function import PrimFunc
from rx.tir.transform._across_threads import lower_cross_thread_reduction
from rx.tir.transform._all_reduce import lower_all_reduce
from rx.tir.transform._barriers import insert_barriers
from rx.tir.transform._gpu import Step, lowered_through
from rx.tir.transform._launches import has_threads, unify_threads
from rx.tir.transform._pass import PrimFuncPass
from rx.tir.transform._steps import without_sugar
from rx.tir.transform._virtual import lower_virtual_threads

__all__ = [
    "InjectVirtualThread",
    "LowerCrossThreadReduction",
    "LowerThreadAllreduce",
    "ThreadSync",
    "UnifyThreadBinding",
]


def _through(step: Step, name: str) -> Pass:
    def run(func: PrimFunc, *_: object) -> PrimFunc:
        return lowered_through(without_sugar(func), step) if has_threads(func) else func

    return PrimFuncPass(run, PassInfo(0, name))


def LowerCrossThreadReduction() -> Pass:
    """Replace a reduction axis that runs over threads by `T.tvm_thread_allreduce`."""
    return _through(lower_cross_thread_reduction, "LowerCrossThreadReduction")


def UnifyThreadBinding() -> Pass:
    """Give each launch one loop for each tag, around its buffers and one thread's statements."""
    return _through(unify_threads, "UnifyThreadBinding")


def InjectVirtualThread() -> Pass:
    """Run virtual threads in turn in each real one, and what they have in common once."""
    return _through(lower_virtual_threads, "InjectVirtualThread")


def LowerThreadAllreduce() -> Pass:
    """Replace `T.tvm_thread_allreduce` by a tree of steps in shared memory."""
    return _through(lower_all_reduce, "LowerThreadAllreduce")


def ThreadSync(storage_scope: str = "shared") -> Pass:
    """Put a barrier between statements in which two threads of a block may meet.

    One barrier serves all of a block's memory, so the result is right for every `storage_scope`.
    """
    if storage_scope not in ("shared", "shared.dyn", "warp"):
        raise ArgumentError(f"there is no barrier for the scope {storage_scope!r}", 'use "shared"')
    return _through(insert_barriers, "ThreadSync")
