"""Making the allocation of a kernel's outputs explicit."""

from __future__ import annotations

from functools import partial
from typing import Any

from rx.analysis import calls_operator_with
from rx.core import Binding, Call, Expr, Tuple, TupleGetItem, TupleStructInfo
from rx.ir import GlobalVar, Trait
from rx.ir.transform import Pass
from rx.op import builtin, vm
from rx.runtime import outputs_read_first
from rx.tir import PrimFunc
from rx.transform._memory import EffectRewriter, lowering_pass

_allocates_outputs = partial(calls_operator_with, Trait.PASSES_OUTPUTS)


def CallTIRRewrite() -> Pass:
    """Split `call_tir` and `call_dps_packed` into `R.builtin.alloc_tensor` and a direct call."""
    return lowering_pass("CallTIRRewrite", _allocates_outputs, _Allocator)


class _Allocator(EffectRewriter):
    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if not _allocates_outputs(call):
            return call
        callee, packed, *sizes = call.args
        inputs, result = _fields_of(packed), call.struct_info
        kernel = self.aliases.functions.get(callee.name_hint) if type(callee) is GlobalVar else None
        if isinstance(kernel, PrimFunc) and outputs_read_first(kernel, len(inputs)):
            return call  # It is refused when it runs, which a direct call would not be.
        wanted = result.fields if isinstance(result, TupleStructInfo) else (result,)
        reused = (call.attrs or {}).get("inplace_indices", [-1] * len(wanted))
        outputs = [
            self._allocate(sinfo) if index < 0 else inputs[index]
            for sinfo, index in zip(wanted, reused, strict=True)
        ]
        args = [*inputs, *(out for out, index in zip(outputs, reused, strict=True) if index < 0)]
        if sizes:
            direct = vm.call_tir_dyn(callee, Tuple([*args, *sizes]))._replace(span=call.span)
        else:
            direct = Call(callee, args, span=call.span)
        self.builder_.emit(direct, "_")
        return Tuple(outputs) if isinstance(result, TupleStructInfo) else outputs[0]

    def _allocate(self, sinfo: Any) -> Expr:
        vdevice, known = sinfo.vdevice, self.builder_.get().global_infos.get("vdevice", ())
        device = known.index(vdevice) if vdevice in known else 0
        scope = "global" if vdevice is None else vdevice.memory_scope
        allocation = builtin.alloc_tensor(sinfo.shape, sinfo.dtype, device, scope, [sinfo])
        return self.builder_.emit(allocation, "alloc")


def _fields_of(packed: Any) -> list[Expr]:
    if isinstance(packed, Tuple):
        return list(packed.fields)
    return [TupleGetItem(packed, index) for index in range(len(packed.struct_info.fields))]
