"""Joining a model and a loss into one function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    Function,
    Rewriter,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    copy_with_new_vars,
)
from rx.ir import ArgumentError, IRModule, KindError, count
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.op import fields
from rx.rewrite import canonicalize
from rx.transform import StandardModulePass, find_function, inline_functions, regrouped


def AppendLoss(
    func_name: str,
    loss_function: Function,
    num_backbone_outputs: int = 1,
    new_func_name: str | None = None,
) -> Pass:
    """Add `{func_name}_loss`, which gives the first results of a function to a loss.

    It takes the function's parameters and then the loss's others, which are the targets. It
    returns the loss, and then any further results, which are the new states.
    """
    if not isinstance(loss_function, Function):
        remedy = "call a `Loss` on the StructInfo of its predictions and targets"
        raise KindError(f"the loss is a {type(loss_function).__name__}, not a function", remedy)

    def append(mod: IRModule, context: PassContext) -> IRModule:
        name = new_func_name or f"{func_name}_loss"
        joined = _joined(mod, find_function(mod, func_name)[1], loss_function, num_backbone_outputs)
        mod[name] = joined.with_attr("global_symbol", name)
        return mod

    return StandardModulePass(append, PassInfo(0, "AppendLoss"))


def _joined(mod: IRModule, backbone: Function, loss: Function, given: int) -> Function:
    declared: Any = backbone.ret_struct_info
    infos = declared.fields if isinstance(declared, TupleStructInfo) else [declared]
    _check(infos, loss, given)
    bb = BlockBuilder(mod)
    callees = {bb.add_func(f.without_attr("global_symbol"), "part"): f for f in (backbone, loss)}
    targets = _targets(loss.params, infos[:given])
    inputs, (first, second) = backbone.params, callees
    with bb.function("joined", [*inputs, *targets], pure=backbone.is_pure and loss.is_pure):
        output: Expr = bb.emit(Call(first, inputs), "outputs")
        results = fields(output) if isinstance(declared, TupleStructInfo) else [output]
        value = bb.emit(Call(second, [*results[:given], *targets]), "loss")
        name = bb.emit_func_output(Tuple([value, *results[given:]]) if results[given:] else value)
    joined = inline_functions(bb.get()[name], {var.name_hint: f for var, f in callees.items()})
    return copy_with_new_vars(canonicalize(regrouped(joined, 1), mod))


def _check(results: Sequence[Any], loss: Function, given: int) -> None:
    if not 0 <= given <= min(len(results), len(loss.params)):
        raise ArgumentError(
            f"`num_backbone_outputs` is {given}, but the backbone has "
            f"{count(len(results), 'result')} and the loss {count(len(loss.params), 'parameter')}"
        )
    if any(isinstance(sinfo, TupleStructInfo) for sinfo in results):
        raise KindError("the backbone's results are nested", "return them in one flat tuple")
    sinfo = loss.ret_struct_info
    if not (isinstance(sinfo, TensorStructInfo) and sinfo.ndim == 0):
        remedy = 'use the reduction "mean" or "sum"'
        raise KindError(f"a loss must be a tensor of rank 0, not {sinfo}", remedy)


def _targets(params: Sequence[Var], predictions: Sequence[Any]) -> list[Var]:
    """The loss's last parameters, with the sizes that it names in the backbone's terms."""
    renamer = Rewriter()
    for param, prediction in zip(params, predictions, strict=False):
        own, found = (getattr(x, "dims", None) or () for x in (param.struct_info, prediction))
        for size, value in zip(own, found, strict=False):
            if isinstance(size, ScalarVar) and value is not None:
                renamer.sizes.setdefault(size, value)
    rest = params[len(predictions) :]
    return [Var(param.name_hint, renamer.visit_struct_info(param.struct_info)) for param in rest]
