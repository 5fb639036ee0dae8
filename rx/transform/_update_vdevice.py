"""Replacing one of a module's virtual devices."""

from __future__ import annotations

from typing import Any

from rx.core import Call, Constant, StructInfo
from rx.ir import ArgumentError, IRModule, KindError, VDevice, rewrite
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._callers import Reinferrer, update_callees_first
from rx.transform._pass import StandardModulePass


def UpdateVDevice(new_vdevice: VDevice, index: int) -> Pass:
    """Replace the module's virtual device at `index`, in its list and wherever it is used."""
    if not isinstance(new_vdevice, VDevice):
        raise KindError(f"expected a VDevice, got {new_vdevice!r}", 'write `rx.VDevice("llvm")`')

    def update(mod: IRModule, context: PassContext) -> IRModule:
        devices = list(mod.global_infos.get("vdevice", ()))
        if index not in range(len(devices)):
            raise ArgumentError(f"`index` is {index}, but there are {len(devices)} virtual devices")
        old, devices[index] = devices[index], new_vdevice
        mod.update_global_info("vdevice", devices)
        return update_callees_first(mod, lambda func: _Mover(mod, old, new_vdevice).rewrite(func))

    return StandardModulePass(update, PassInfo(0, "UpdateVDevice"))


class _Mover(Reinferrer):
    def __init__(self, mod: IRModule, old: object, new: VDevice) -> None:
        super().__init__(mod, ())
        self._old, self._new = old, new

    def _moved(self, root: Any) -> Any:
        def change(node: Any, rebuilt: Any) -> Any:
            return self._new if isinstance(node, VDevice) and node == self._old else rebuilt

        return None if root is None else rewrite(root, change)

    def visit_struct_info(self, sinfo: StructInfo) -> Any:
        return self._moved(super().visit_struct_info(sinfo))

    def visit_constant_(self, op: Constant) -> Any:
        sinfo = self._moved(op.struct_info)
        return op if sinfo is op.struct_info else Constant(op.data, sinfo, op.span)

    def visit_call_(self, op: Call) -> Any:
        call = super().visit_call_(op)
        attrs = self._moved(call.attrs)
        return call if attrs is call.attrs else Call(call.op, call.args, attrs, call.sinfo_args)
