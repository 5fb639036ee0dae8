"""Lowering operators to the functions that a virtual machine provides."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rx.core import (
    VIEW_FUNC,
    Binding,
    Call,
    DataTypeImm,
    Expr,
    ExternFunc,
    PrimValue,
    Tuple,
    is_void,
    operator_name,
)
from rx.ir import Trait
from rx.ir.transform import Pass
from rx.op import call_builtin_with_ctx, call_packed, vm
from rx.transform._memory import EffectRewriter, lowering_pass


def LowerRuntimeBuiltin() -> Pass:
    """Turn memory, shape and closure operators into `R.vm` operators and "vm.builtin" calls."""
    return lowering_pass("LowerRuntimeBuiltin", lambda v: operator_name(v) in _LOWERINGS, _Lowerer)


class _Lowerer(EffectRewriter):
    def new_value(self, binding: Binding) -> Any:
        value = super().new_value(binding)
        lower = _LOWERINGS.get(operator_name(value))
        # The builtin would always share, whereas the operator copies what is overwritten.
        if lower is None or (_may_copy(value) and self.aliases.touched_by(binding.var)):
            return value
        return self.builder_.normalize(lower(value))


def _may_copy(call: Any) -> bool:
    return bool(call.op.has_trait(Trait.VIEW) and not call.op.has_trait(Trait.ALIAS))


def _packed(name: str, call: Call, args: Iterable[Any]) -> Call:
    return call_packed(name, *args, sinfo_args=call.struct_info)._replace(span=call.span)


def _builtin(call: Call, args: Iterable[Any] | None = None) -> Call:
    """The call of the builtin that is named after the operator."""
    name = operator_name(call).rpartition(".")[2]
    return _packed(f"vm.builtin.{name}", call, call.args if args is None else args)


def _spread(call: Any) -> list[Expr]:
    """A callee, and then the fields of its tuple of arguments."""
    callee, args = call.args
    return [callee, *(args[index] for index in range(len(args.struct_info.fields)))]


def _invoke_closure(call: Call) -> Call:
    name = "vm.builtin.invoke_closure"
    return call_builtin_with_ctx(name, Tuple(_spread(call)), sinfo_args=call.struct_info)


def _alloc_storage(call: Call) -> Call:
    size, device, scope, _ = call.args
    return vm.alloc_storage(size, device, "uint8", scope)


def _to_device(call: Any) -> Call:
    vdevice = call.attrs.dst_vdevice
    place = vdevice.target.get_target_device_type(), vdevice.vdevice_id, vdevice.memory_scope
    return _packed("vm.builtin.to_device", call, [*call.args, *place])


def _view(call: Any) -> Expr:
    data, *given = call.args
    if all(is_void(operand.struct_info) for operand in given):
        return data  # type: ignore[no-any-return]
    result = call.struct_info
    if result.shape is None or not result.dtype:
        return call  # type: ignore[no-any-return]
    shape, _, offset = given
    operands = (
        data,
        result.shape if is_void(shape.struct_info) else shape,
        DataTypeImm(result.dtype),
        PrimValue(0) if is_void(offset.struct_info) else offset,
    )
    return Call(ExternFunc("runtime.TVMTensorCreateView", VIEW_FUNC), operands, span=call.span)


_LOWERINGS: dict[str, Callable[[Call], Expr]] = {
    "relax.reshape": _builtin,
    "relax.shape_of": _builtin,
    "relax.tensor_to_shape": _builtin,
    "relax.memory.ensure_zero_offset": _builtin,
    "relax.call_py_func": lambda call: _builtin(call, [Tuple(call.args)]),
    "relax.make_closure": lambda call: _builtin(call, _spread(call)),
    "relax.vm.call_tir_dyn": lambda call: _builtin(call, _spread(call)),
    "relax.invoke_closure": _invoke_closure,
    "relax.to_vdevice": _to_device,
    "relax.memory.view": _view,
    "relax.memory.alloc_storage": _alloc_storage,
    "relax.memory.alloc_tensor": lambda call: vm.alloc_tensor(*call.args),
    "relax.memory.kill_storage": lambda call: vm.kill_object(*call.args),
    "relax.memory.kill_tensor": lambda call: vm.kill_object(*call.args),
}
