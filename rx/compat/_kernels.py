"""`tvm.build`, which leaves the loops of lone kernels alone."""

from __future__ import annotations

from typing import Any

from rx import backend
from rx.backend import Executable
from rx.ir import IRModule, Target
from rx.tir import PrimFunc


def build(
    mod: Any, target: Any = None, *args: Any, target_host: Any = None, **options: Any
) -> Executable:
    """`rx.build`, but a module of nothing but kernels runs on a CPU as it is written.

    Programs for TVM time such a build as the baseline that their schedules improve on.
    """
    module = IRModule.from_expr(mod) if isinstance(mod, PrimFunc) else mod
    functions = module.by_name if isinstance(module, IRModule) else {}
    if functions and all(isinstance(function, PrimFunc) for function in functions.values()):
        marked = {name: f.with_attr("tirx.is_scheduled", True) for name, f in functions.items()}
        mod = IRModule(marked, module.attrs, module.global_infos)
    if target_host is not None:
        target = Target(target or Target.current() or target_host, target_host)
    return backend.build(mod, target, *args, **options)
