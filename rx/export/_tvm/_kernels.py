"""Kernels for a release without `tir_vars`, where a call's sizes are among its inputs."""

from __future__ import annotations

from rx.core._expr import Call, Function
from rx.core._struct_info import TupleStructInfo
from rx.ir._expr import GlobalVar
from rx.ir._module import IRModule
from rx.ir._op import Op
from rx.ir._walk import post_order
from rx.printer._obstacles import Obstacles
from rx.tir._function import PrimFunc


def is_kernel_call(call: Call) -> bool:
    return isinstance(call.op, Op) and call.op.name.startswith("relax.call_tir")


def _moved_outputs(call: Call) -> range:
    """The positions of the outputs that stand before sizes among a kernel's parameters."""
    if not is_kernel_call(call) or len(call.args) < 3:
        return range(0)
    result, first = call.struct_info, len(call.args[1].struct_info.fields)  # type: ignore[attr-defined]
    count = len(result.fields) if isinstance(result, TupleStructInfo) else 1
    in_place = sum(index >= 0 for index in (call.attrs or {}).get("inplace_indices", ()))
    return range(first, first + count - in_place)


def with_sizes_before_outputs(mod: IRModule, obstacles: Obstacles) -> IRModule:
    moves: dict[str, range] = {}
    functions = (f for f in mod.by_name.values() if isinstance(f, Function))
    for call in (n for f in functions for n in post_order(f) if isinstance(n, Call)):
        callee = call.args[0] if is_kernel_call(call) else call.op
        if isinstance(callee, GlobalVar):
            outputs = _moved_outputs(call)
            if moves.setdefault(callee.name_hint, outputs) != outputs:
                problem = "a kernel whose calls disagree on which parameters are `tir_vars`"
                obstacles.add(problem, callee, call, "call it in one way")
    for name, outputs in moves.items():
        if outputs and isinstance(kernel := mod.by_name.get(name), PrimFunc):
            old, start, stop = kernel.params, outputs.start, outputs.stop
            params = (*old[:start], *old[stop:], *old[start:stop])
            mod[name] = kernel._replace(params=params, struct_info_=None)
    return mod
