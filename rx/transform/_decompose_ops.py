"""Writing composite operators in terms of simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rx import op
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    BlockBuilder,
    Expr,
    Rewriter,
    ShapeExpr,
    ShapeStructInfo,
    Tuple,
    operator_name,
)
from rx.ir import Attrs, IRModule
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.transform._pass import StandardModulePass, find_function, graph_functions

Rule = Callable[[BlockBuilder, Any], Expr]


@makes_pass
def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Expand `batch_norm`, with its moving statistics, and `tensor_to_shape`."""
    rules = {"relax.nn.batch_norm": _batch_norm, "relax.tensor_to_shape": _tensor_to_shape}
    return _decomposing(rules, func_name, "DecomposeOpsForInference")


@makes_pass
def DecomposeOpsForTraining(func_name: str | None = None) -> Pass:
    """Expand `batch_norm`, with the batch's statistics, `layer_norm` and `tensor_to_shape`."""
    rules = {
        "relax.nn.batch_norm": _training_batch_norm,
        "relax.nn.layer_norm": _by_definition,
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
        if rule := self._rules.get(operator_name(call)):
            operand: Any = call.args[0].struct_info
            if operand.ndim >= 0 and operand.dtype:
                return self.builder_.normalize(rule(self.builder_, call))
        return call


def _by_definition(builder: BlockBuilder, call: Any) -> Expr:
    return call.op.get_attr("TDefinition").decomposed(call)  # type: ignore[no-any-return]


def _batch_norm(builder: BlockBuilder, call: Any) -> Expr:
    return _by_definition(builder, call._replace(attrs=Attrs({**call.attrs, "training": False})))


def _training_batch_norm(builder: BlockBuilder, call: Any) -> Expr:
    data, attrs = call.args[0], call.attrs
    if not attrs.training or data.dtype.working != data.dtype:
        return _by_definition(builder, call)
    # TVM's order: the batch's statistics, inference with those, and then the moving ones.
    others = [axis for axis in range(data.ndim) if axis != attrs.axis % data.ndim]
    batch = [builder.emit(measure(data, others)) for measure in (op.mean, op.variance)]
    result = builder.emit(_batch_norm(builder, call._replace(args=(*call.args[:3], *batch))))[0]
    pairs = zip(call.args[3:], batch, strict=True)
    return Tuple([result, *((1 - attrs.momentum) * a + attrs.momentum * b for a, b in pairs)])


def _tensor_to_shape(builder: BlockBuilder, call: Any) -> Expr:
    sinfo = call.struct_info
    if sinfo.ndim < 0 or sinfo.values is not None:
        return call if sinfo.ndim < 0 else ShapeExpr(sinfo.values)
    unknown = ShapeStructInfo(ndim=sinfo.ndim)
    shape = op.call_pure_packed("vm.builtin.tensor_to_shape", call.args[0], sinfo_args=unknown)
    sizes = [ScalarVar("x", "int64") if dim is None else dim for dim in sinfo.dims]
    builder.match_cast(builder.emit(shape), ShapeStructInfo(sizes))
    return ShapeExpr(sizes)
