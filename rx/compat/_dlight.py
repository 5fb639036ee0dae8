"""`dlight`, whose rules give kernels default schedules. On the CPU, `rx.build` has its own."""

from __future__ import annotations

from types import SimpleNamespace

from rx.ir import Device, IRModule, Target, UnsupportedError
from rx.ir.transform import Pass, PassContext, module_pass

__all__ = ["ApplyDefaultSchedule", "ScheduleRule", "cpu", "gpu"]


class ScheduleRule:
    """The base of the rules."""


def _rules(names: str) -> SimpleNamespace:
    return SimpleNamespace(**{name: type(name, (ScheduleRule,), {}) for name in names.split()})


cpu = _rules("GEMV Reduction")
gpu = _rules("Fallback GEMV GeneralReduction LowBatchGEMV Matmul RMSNorm Reduction Transpose")


def ApplyDefaultSchedule(*rules: ScheduleRule) -> Pass:
    """A pass that leaves the loops to `rx.build`. It refuses a GPU, and a rule of the user's."""
    for rule in rules:
        if type(rule) not in (*vars(cpu).values(), *vars(gpu).values()):
            remedy = "apply its steps with `rx.tir.Schedule`, in a pass of your own"
            raise UnsupportedError(f"rx cannot apply the rule {type(rule).__name__}", remedy)

    def check(mod: IRModule, context: PassContext) -> IRModule:
        if (target := Target.current()) is not None and not Device(target.kind).exist:
            remedy = 'use the target "llvm", or export the module to TVM'
            raise UnsupportedError(f"rx has no default schedules for {target.kind}", remedy)
        return mod

    return module_pass(check, 0, "ApplyDefaultSchedule")
