"""Each launch as a kernel of its own, which the host's part calls."""

from __future__ import annotations

from functools import partial
from itertools import count

from rx.arith import substitute, variables_in
from rx.arith.nodes import Var
from rx.ir import GlobalVar, IRModule
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import walk
from rx.tir._stmt import Evaluate, For, Stmt
from rx.tir.analysis._variables import undefined_vars
from rx.tir.calls import KernelCall
from rx.tir.transform._kernel_calls import linked
from rx.tir.transform._launches import has_threads, with_launches
from rx.tir.transform._steps import lower_for_gpu

__all__ = ["SplitHostDevice"]

_ON_DEVICE = "tirx.is_global_func"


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
