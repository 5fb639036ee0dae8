"""Replacing kernels that only reshape by `R.reshape`, which copies nothing."""

from __future__ import annotations

from functools import cache
from typing import Any

from rx import op
from rx.analysis import Aliases, has_reshape_pattern, known_dims
from rx.arith import product
from rx.core import Binding, DataflowVar, operator_name
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.tir import PrimFunc
from rx.transform._pass import StandardFunctionPass, StandardRewriter


@makes_pass
def RewriteDataflowReshape() -> Pass:
    """Turn each `call_tir` that only reshapes into `R.reshape`, unless it leaves its block."""
    return StandardFunctionPass(_ReshapeFinder.apply, PassInfo(0, "RewriteDataflowReshape"))


class _ReshapeFinder(StandardRewriter):
    def __init__(self, mod: IRModule, aliases: Aliases) -> None:
        super().__init__(mod, aliases)
        self._reshapes = cache(lambda name: _is_reshape(mod.by_name.get(name)))

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if type(binding.var) is not DataflowVar or operator_name(call) != "relax.call_tir":
            return call
        kernel, inputs = call.args[:2]
        if not inputs.fields or not self._reshapes(kernel.name_hint):
            return call
        if self.aliases.touched_by(binding.var) or self.aliases.touched_by(call):
            return call  # It needs its copy.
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
