"""`dlight`, whose rules give kernels default schedules. On the CPU, `rx.build` has its own."""

from __future__ import annotations

from typing import cast

from rx.ir import Device, IRModule, Target, UnsupportedError
from rx.ir.transform import Pass, PassContext, module_pass


class ScheduleRule:
    """The base of the rules."""


_NAMES = "Fallback GEMV GeneralReduction LowBatchGEMV Matmul RMSNorm Reduction Transpose".split()
_RULES = {name: type(name, (ScheduleRule,), {}) for name in _NAMES}
globals().update(_RULES)

__all__: list[str] = []
__all__ += _RULES


def _is_built(target: Target) -> bool:
    return target.kind in ("cuda", "opencl") or Device(target.kind).type == "cpu"


def ApplyDefaultSchedule(*rules: ScheduleRule) -> Pass:
    """A pass that leaves the loops to `rx.build`. It refuses a rule of the user's."""
    for rule in rules:
        if type(rule) not in _RULES.values():
            remedy = "apply its steps with `rx.tir.Schedule`, in a pass of your own"
            raise UnsupportedError(f"rx cannot apply the rule {type(rule).__name__}", remedy)

    def check(mod: IRModule, context: PassContext) -> IRModule:
        if (target := Target.current()) is not None and not _is_built(target):
            remedy = 'use the target "llvm", "cuda" or "opencl", or export the module to TVM'
            raise UnsupportedError(f"rx has no default schedules for {target.kind}", remedy)
        return mod

    return cast(Pass, module_pass(check, 0, "ApplyDefaultSchedule"))
