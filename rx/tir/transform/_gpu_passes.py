"""The steps of `lower_for_gpu` as passes, under TVM's names.

Each first does the earlier steps that are still due. A kernel without threads stays as it is.
"""

from __future__ import annotations

from functools import partial
from itertools import count

from rx.arith import substitute, variables_in
from rx.arith.nodes import Var
from rx.ir import ArgumentError, GlobalVar, IRModule
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo, makes_pass
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import walk
from rx.tir._stmt import Evaluate, For, Stmt
from rx.tir.analysis._variables import undefined_vars
from rx.tir.calls import KernelCall
from rx.tir.threads import BARRIER_SCOPES
from rx.tir.transform._across_threads import lower_all_reduce, lower_cross_thread_reduction
from rx.tir.transform._barriers import insert_barriers
from rx.tir.transform._gpu import Step, lowered_through
from rx.tir.transform._kernel_calls import linked
from rx.tir.transform._launches import has_threads, unify_threads, with_launches
from rx.tir.transform._pass import PrimFuncPass
from rx.tir.transform._steps import lower_for_gpu, without_sugar
from rx.tir.transform._virtual import lower_virtual_threads

__all__ = [
    "InjectVirtualThread",
    "LowerCrossThreadReduction",
    "LowerThreadAllreduce",
    "SplitHostDevice",
    "ThreadSync",
    "UnifyThreadBinding",
]

_ON_DEVICE = "tirx.is_global_func"


def _through(step: Step, name: str) -> Pass:
    def run(func: PrimFunc, *_: object) -> PrimFunc:
        return lowered_through(without_sugar(func), step) if has_threads(func) else func

    return PrimFuncPass(run, PassInfo(0, name))


@makes_pass
def LowerCrossThreadReduction() -> Pass:
    """Replace a reduction axis that runs over threads by `T.tvm_thread_allreduce`."""
    return _through(lower_cross_thread_reduction, "LowerCrossThreadReduction")


@makes_pass
def UnifyThreadBinding() -> Pass:
    """Give each launch one loop for each tag, around its buffers and one thread's statements."""
    return _through(unify_threads, "UnifyThreadBinding")


@makes_pass
def InjectVirtualThread() -> Pass:
    """Run virtual threads in turn in each real one, and what they have in common once."""
    return _through(lower_virtual_threads, "InjectVirtualThread")


@makes_pass
def LowerThreadAllreduce() -> Pass:
    """Replace `T.tvm_thread_allreduce` by a tree of steps in shared memory."""
    return _through(lower_all_reduce, "LowerThreadAllreduce")


@makes_pass
def ThreadSync(storage_scope: str = "shared") -> Pass:
    """Put a barrier between statements in which two threads of a block may meet.

    One barrier serves all of a block's memory, so the result is right for every `storage_scope`.
    """
    if storage_scope not in BARRIER_SCOPES:
        raise ArgumentError(f"there is no barrier for the scope {storage_scope!r}", 'use "shared"')
    return _through(insert_barriers, "ThreadSync")


@makes_pass
def SplitHostDevice() -> Pass:
    """Lower each kernel with threads, and move its launches to `name_kernel` and so on."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        given = dict(mod.by_name)
        for name, func in sorted(given.items()):
            if isinstance(func, PrimFunc) and has_threads(func) and _ON_DEVICE not in func.attrs:
                lowered = lower_for_gpu(linked(func, given))
                mod[name] = with_launches(lowered, partial(_called, mod, f"{name}_kernel"))
        return mod

    return ModulePass(run, PassInfo(0, "SplitHostDevice"))


def _called(mod: IRModule, stem: str, launch: For) -> Stmt:
    """Add a launch to a module, and give its call."""
    free = undefined_vars(launch)
    used = (node for node in walk(launch) if isinstance(node, Buffer))
    buffers = {buffer.data: buffer for buffer in used if buffer.data in set(free)}
    params: list[Buffer | Var] = [*buffers.values(), *(var for var in free if var not in buffers)]
    kernel = PrimFunc(params, launch, attrs={_ON_DEVICE: True}, span=launch.span)
    names = (f"{stem}_{n}" if n else stem for n in count())
    name = next(name for name in names if name not in mod.by_name)
    mod[name] = substitute(kernel, {var: var._replace() for var in variables_in(kernel)})
    return Evaluate(KernelCall(GlobalVar(name), params), launch.span)
