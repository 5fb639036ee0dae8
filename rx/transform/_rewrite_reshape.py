"""Replacing kernels that only reshape by `R.reshape`, which copies nothing."""

from __future__ import annotations

from functools import cache
from typing import Any

from rx import op
from rx.analysis import has_reshape_pattern
from rx.analysis._effects import overwritten_in
from rx.analysis._variables import bindings_in
from rx.arith._poly import product
from rx.core._expr import Binding, DataflowVar, Function
from rx.core._rewriter import Rewriter
from rx.ir._module import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.tir._function import PrimFunc
from rx.transform._memory import known_dims, operator_name
from rx.transform._pass import StandardFunctionPass

__all__ = ["RewriteDataflowReshape"]


def RewriteDataflowReshape() -> Pass:
    """Turn each `call_tir` that only reshapes into `R.reshape`, unless it leaves its block."""

    def rewrite(func: Function, mod: IRModule, context: PassContext) -> Function:
        # A view would share what is written in place, and a copy does not.
        if overwritten_in(bindings_in(func)):
            return func
        return _ReshapeFinder(mod).rewrite(func)

    return StandardFunctionPass(rewrite, PassInfo(0, "RewriteDataflowReshape"))


class _ReshapeFinder(Rewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._reshapes = cache(lambda name: _is_reshape(mod.by_name.get(name)))

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if type(binding.var) is not DataflowVar or operator_name(call) != "relax.call_tir":
            return call
        kernel, inputs = call.args[:2]
        if not inputs.fields or not self._reshapes(kernel.name_hint):
            return call
        source, result = inputs.fields[0], call.struct_info
        if not self._holds_the_same(source.struct_info, result):
            return call
        return self.builder_.normalize(op.reshape(source, result.shape))

    def _holds_the_same(self, source: Any, result: Any) -> bool:
        before, after = known_dims(source), known_dims(result)
        if before is None or after is None or source.dtype != result.dtype:
            return False
        return self.builder_.scope.facts.proves_equal(product(before), product(after))


def _is_reshape(kernel: object) -> bool:
    return isinstance(kernel, PrimFunc) and has_reshape_pattern(kernel)
