"""Writing composite operators in terms of simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rx import op
from rx.arith._expr import Var as ScalarVar
from rx.core._builder import BlockBuilder
from rx.core._convert import rounded_const
from rx.core._expr import Binding, Call, Expr, ShapeExpr, Tuple
from rx.core._rewriter import Rewriter
from rx.core._struct_info import ShapeStructInfo
from rx.ir._module import IRModule
from rx.ir._op import Op
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardModulePass, find_function, graph_functions

Rule = Callable[[BlockBuilder, Any], Expr]


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Expand `batch_norm`, with its moving statistics, and `tensor_to_shape`."""
    rules = {"relax.nn.batch_norm": _batch_norm, "relax.tensor_to_shape": _tensor_to_shape}
    return _decomposing(rules, func_name, "DecomposeOpsForInference")


def DecomposeOpsForTraining(func_name: str | None = None) -> Pass:
    """Expand `batch_norm`, with the batch's statistics, `layer_norm` and `tensor_to_shape`."""
    rules = {
        "relax.nn.batch_norm": _training_batch_norm,
        "relax.nn.layer_norm": _layer_norm,
        "relax.tensor_to_shape": _tensor_to_shape,
    }
    return _decomposing(rules, func_name, "DecomposeOpsForTraining")


def _decomposing(rules: Mapping[str, Rule], func_name: str | None, name: str) -> Pass:
    def decompose(mod: IRModule, context: PassContext) -> IRModule:
        chosen = graph_functions(mod) if func_name is None else [find_function(mod, func_name)]
        mod.update({key: _Decomposer(mod, rules).rewrite(func) for key, func in chosen})
        return mod

    return StandardModulePass(decompose, PassInfo(0, name))


class _Decomposer(Rewriter):
    def __init__(self, mod: IRModule, rules: Mapping[str, Rule]) -> None:
        super().__init__(mod)
        self._rules = rules

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if isinstance(call, Call) and isinstance(call.op, Op) and call.op.name in self._rules:
            operand: Any = call.args[0].struct_info
            if operand.ndim >= 0 and operand.dtype:
                return self.builder_.normalize(self._rules[call.op.name](self.builder_, call))
        return call


def _other_axes(call: Any) -> list[int]:
    ndim = call.args[0].struct_info.ndim
    return [axis for axis in range(ndim) if axis != call.attrs.axis % ndim]


def _normalized(call: Any, mean: Expr, variance: Expr, gamma: Expr, beta: Expr) -> Expr:
    data, attrs = call.args[0], call.attrs
    deviation = op.sqrt(op.add(variance, rounded_const(attrs.epsilon, data.struct_info.dtype)))
    result = op.divide(op.subtract(data, mean), deviation)
    result = op.multiply(result, gamma) if attrs.scale else result
    return op.add(result, beta) if attrs.center else result


def _by_channel(call: Any, mean: Expr, variance: Expr) -> Expr:
    vectors = (mean, variance, *call.args[1:3])
    return _normalized(call, *(op.expand_dims(vector, _other_axes(call)) for vector in vectors))


def _batch_norm(builder: BlockBuilder, call: Any) -> Expr:
    return Tuple([_by_channel(call, *call.args[3:]), *call.args[3:]])


def _training_batch_norm(builder: BlockBuilder, call: Any) -> Expr:
    if not call.attrs.training:
        return _batch_norm(builder, call)
    data, momentum = call.args[0], call.attrs.momentum
    batch = [builder.emit(measure(data, _other_axes(call))) for measure in (op.mean, op.variance)]
    result = builder.emit(Tuple([_by_channel(call, *batch), *batch]))[0]
    old, new = (
        rounded_const(weight, data.struct_info.dtype) for weight in (1 - momentum, momentum)
    )
    pairs = zip(call.args[3:], batch, strict=True)
    return Tuple([result, *(op.add(op.multiply(old, a), op.multiply(new, b)) for a, b in pairs)])


def _layer_norm(builder: BlockBuilder, call: Any) -> Expr:
    data, axes = call.args[0], call.attrs.axes
    return _normalized(
        call, op.mean(data, axes, True), op.variance(data, axes, True), *call.args[1:]
    )


def _tensor_to_shape(builder: BlockBuilder, call: Any) -> Expr:
    sinfo = call.struct_info
    if sinfo.ndim < 0 or sinfo.values is not None:
        return call if sinfo.ndim < 0 else ShapeExpr(sinfo.values)
    unknown = ShapeStructInfo(ndim=sinfo.ndim)
    shape = op.call_pure_packed("vm.builtin.tensor_to_shape", call.args[0], sinfo_args=unknown)
    sizes = [ScalarVar("x", "int64") if dim is None else dim for dim in sinfo.dims]
    builder.match_cast(builder.emit(shape), ShapeStructInfo(sizes))
    return ShapeExpr(sizes)
