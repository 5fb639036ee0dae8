"""Computing symbolic scalars in kernels."""

from __future__ import annotations

from typing import Any

from rx import tir
from rx.analysis import bindings_in, callee_and_arguments, has_effect, uses
from rx.arith import substitute, variables_in
from rx.core import Call, ExternFunc, Function, PrimValue, Rewriter, VarBinding
from rx.ir import IRModule, PrimType
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.transform._pass import StandardFunctionPass


@makes_pass
def ComputePrimValue() -> Pass:
    """Replace each `R.prim_value` of a compound expression by the call of a kernel.

    One stays where shapes may be inferred from it: as an operand of an operator without effects,
    or of a function in the module.
    """
    return StandardFunctionPass(
        lambda func, mod, _: _Outliner(mod, func).rewrite(func), PassInfo(0, "ComputePrimValue")
    )


class _Outliner(Rewriter):
    def __init__(self, mod: IRModule, func: Function) -> None:
        super().__init__(mod)
        self._read = {var.vid for binding in bindings_in(func) for var in uses(binding.value)}
        self._is_inferred_from = False

    def visit_var_binding_(self, binding: VarBinding) -> None:
        # The readers of a variable may rely on the value in its annotation.
        bind = self.emit if binding.var.vid in self._read else self.rebind
        bind(binding, self.new_value(binding))

    def visit_call_(self, op: Call) -> Any:
        callee, _ = callee_and_arguments(op, {})
        is_opaque = isinstance(callee, ExternFunc) or (callee is None and has_effect(op))
        self._is_inferred_from = not is_opaque
        call = super().visit_call_(op)
        self._is_inferred_from = False
        return call

    def visit_prim_value_(self, op: PrimValue) -> Any:
        if self._is_inferred_from or isinstance(op.value, (tir.IntImm, tir.Var)):
            return op
        params = {size: size._replace() for size in variables_in(op.value)}
        body = tir.Evaluate(tir.ret(substitute(op.value, params)))
        attrs = {"tirx.is_host_func": True}
        kernel = tir.PrimFunc(params.values(), body, PrimType(op.value.dtype), attrs=attrs)
        callee = self.builder_.add_func(kernel, "compute_symbolic_expr")
        return Call(callee, [PrimValue(size) for size in params], span=op.span)
