"""Giving each tensor that planning left alone a storage of its own."""

from __future__ import annotations

from typing import Any

from rx.arith import product
from rx.core import Binding, Rewriter, operator_name
from rx.ir.transform import Pass, PassInfo
from rx.transform._memory import ALLOC_TENSOR, emit_storage, known_dims, placed_in
from rx.transform._pass import StandardFunctionPass


def LowerAllocTensor() -> Pass:
    """Split `R.builtin.alloc_tensor` into `R.memory.alloc_storage` and `R.memory.alloc_tensor`.

    A call stays as it is if no expression gives its size.
    """
    return StandardFunctionPass(
        lambda func, mod, _: _Splitter(mod).rewrite(func), PassInfo(0, "LowerAllocTensor")
    )


class _Splitter(Rewriter):
    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if operator_name(call) != ALLOC_TENSOR:
            return call
        dims, dtype = known_dims(call.struct_info), call.struct_info.dtype
        if dims is None or not dtype:
            return call
        storage = emit_storage(self.builder_, call, product(dims) * dtype.itemsize, "uint8")
        return self.builder_.normalize(placed_in(storage, call))
