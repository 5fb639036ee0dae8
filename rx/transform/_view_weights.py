"""Transposing weights without a copy."""

from __future__ import annotations

from rx._lazy import np
from rx.analysis import bindings_in, uses
from rx.core import Binding, Call, Constant, Expr, Function, Id, Rewriter, VarBinding
from rx.ir import IRModule, Op
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardFunctionPass


def ViewTransposedWeights() -> Pass:
    """Replace a transposed constant that only `matmul` reads by a view of its data.

    BLAS takes either order, whereas `FoldConstant` would make a second copy of most of a model.
    """

    def view(func: Function, mod: IRModule, context: PassContext) -> Function:
        values = [binding.value for binding in bindings_in(func)]
        if not any(_calls(value, "relax.permute_dims") for value in values):
            return func
        readers = [
            value for value in (*values, func.body.body) if not _calls(value, "relax.matmul")
        ]
        return _Viewer(mod, {var.vid for value in readers for var in uses(value)}).rewrite(func)

    return StandardFunctionPass(view, PassInfo(0, "ViewTransposedWeights"))


def _calls(value: Expr, name: str) -> bool:
    return isinstance(value, Call) and value.op is Op.get(name)


class _Viewer(Rewriter):
    def __init__(self, mod: IRModule, read_otherwise: set[Id]) -> None:
        super().__init__(mod)
        self._read_otherwise = read_otherwise

    def visit_binding(self, binding: Binding) -> None:
        value = self.new_value(binding)
        is_for_blas = (
            isinstance(binding, VarBinding) and binding.var.vid not in self._read_otherwise
        )
        if is_for_blas and _calls(value, "relax.permute_dims"):
            weight = self.lookup_binding(value.args[0]) or value.args[0]
            if isinstance(weight, Constant):
                value = Constant(np.asarray(weight.data).transpose(value.attrs.axes))
        self.emit_like(binding, value)
