"""The passes that place tensors on a module's virtual devices."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from rx import op
from rx.analysis import bindings_in, uses
from rx.core import (
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    Id,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    operator_name,
    placement,
)
from rx.ir import ArgumentError, Device, IRModule, KindError, VDevice, rewrite
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.transform._pass import StandardModulePass
from rx.transform._reinfer import Reinferrer, update_callees_first

_HINT = "relax.hint_on_device"


@makes_pass
def RealizeVDevice() -> Pass:
    """Put each parameter on the virtual device that hints and annotations ask of its users.

    An `R.hint_on_device` goes, or becomes `R.to_vdevice` if its operand is elsewhere.
    """

    def realize(mod: IRModule, context: PassContext) -> IRModule:
        def realized(func: Function) -> Function:
            devices = _Placement(mod, func).devices
            params = [
                Var(param.vid, param.struct_info._replace(vdevice=devices[param.vid]), param.span)
                for param in func.params
                if isinstance(param.struct_info, TensorStructInfo)
                and param.vid in devices
                and placement(param.struct_info) is None
            ]
            return _HintRemover(mod, params).rewrite(func)

        return update_callees_first(mod, realized)

    return StandardModulePass(realize, PassInfo(0, "RealizeVDevice"))


def _hinted(mod: IRModule, hint: Any) -> VDevice:
    wanted, scope = Device(hint.attrs.device_type, hint.attrs.index), hint.attrs.memory_scope
    for device in mod.global_infos.get("vdevice", ()):
        if isinstance(device, VDevice) and device.target:
            physical = Device(device.target.get_target_device_type(), device.vdevice_id)
            if (physical, device.memory_scope) == (wanted, scope):
                return device
    raise ArgumentError(
        f"the module has no virtual device for {wanted} with the scope {scope!r}",
        'list one in `I.module_global_infos({"vdevice": [...]})`',
    ).at(hint.span)


class _Placement:
    """The device of each tensor that is computed with, or from, one whose device is stated."""

    def __init__(self, mod: IRModule, func: Function) -> None:
        self.devices: dict[Id, VDevice] = {}
        self._neighbours: dict[Id, list[Var]] = defaultdict(list)
        bindings = list(bindings_in(func))
        self._values = {binding.var.vid: binding.value for binding in bindings}
        hints: list[Any] = [b for b in bindings if operator_name(b.value) == _HINT]
        for binding in bindings:
            self._connect(binding)
        for var in (*func.params, *(binding.var for binding in bindings)):
            if operator_name(self._values.get(var.vid, var)) != _HINT:
                self._place(var, placement(var.struct_info))
        for hint in hints:
            self._place(hint.var, _hinted(mod, hint.value))
        self._place_as(func.body.body, func.ret_struct_info)
        for hint in hints:  # Last, because an operand that is elsewhere can be copied.
            self._place(hint.value.args[0], _hinted(mod, hint.value))

    def _connect(self, binding: Binding) -> None:
        is_copy = operator_name(binding.value) in (_HINT, "relax.to_vdevice")
        if is_copy or isinstance(binding.value, (Tuple, Function)):
            return
        for var in uses(binding.value):
            self._neighbours[var.vid].append(binding.var)
            self._neighbours[binding.var.vid].append(var)

    def _place_as(self, value: Expr, sinfo: StructInfo) -> None:
        bound = self._values.get(value.vid) if isinstance(value, Var) else value
        if isinstance(bound, Tuple) and isinstance(sinfo, TupleStructInfo):
            for field, stated in zip(bound.fields, sinfo.fields, strict=True):
                self._place_as(field, stated)
        else:
            self._place(value, placement(sinfo))

    def _place(self, value: Expr, device: VDevice | None) -> None:
        if device is None or not isinstance(value, Var):
            return
        pending = [value]
        while pending:
            var = pending.pop()
            is_data = isinstance(var.struct_info, (TensorStructInfo, TupleStructInfo))
            if is_data and var.vid not in self.devices:
                self.devices[var.vid] = device
                pending += self._neighbours[var.vid]


class _HintRemover(Reinferrer):
    def visit_call_(self, call: Call) -> Any:
        call = super().visit_call_(call)
        if operator_name(call) != _HINT:
            return call
        data, device = call.args[0], _hinted(self.builder_.get(), call)
        return data if placement(data.struct_info) == device else op.to_vdevice(data, device)


@makes_pass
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
        is_same = attrs is call.attrs
        return call if is_same else Call(call.op, call.args, attrs, call.sinfo_args, call.span)
