"""From a model to a module with all that training it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.core import Function, StructInfo, TupleStructInfo, Var
from rx.ir import ArgumentError, IRModule, KindError, UnknownNameError
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.training._append_loss import AppendLoss
from rx.training.loss import Loss
from rx.training.optimizer import Optimizer
from rx.transform import (
    DecomposeOpsForInference,
    Gradient,
    LegalizeOps,
    StandardModulePass,
    find_function,
    require_no_callers,
    with_merged_batches,
)

BACKBONE, LOSS, OPTIMIZER = "backbone", "backbone_loss", "optimizer"
ADJOINT = f"{LOSS}_adjoint"


def parts_of(mod: IRModule) -> tuple[Sequence[Var], Sequence[Var], Sequence[Var]]:
    """The backbone's inputs, its parameters and its states."""
    remedy = "for an imported model, use `rx.training.as_backbone`"
    if not isinstance(mod.by_name.get(BACKBONE), Function):
        raise UnknownNameError(f"the module has no graph-level function `{BACKBONE}`", remedy)
    if missing := [key for key in ("param_num", "state_num") if key not in mod.attrs]:
        raise ArgumentError(f"the module lacks the attribute {missing[0]!r}", remedy)
    every, params, states = mod[BACKBONE].params, mod.attrs["param_num"], mod.attrs["state_num"]
    inputs = len(every) - int(params) - int(states)
    if min(inputs, int(params), int(states)) < 0:
        counts = f"{params} parameters and {states} states"
        raise ArgumentError(f"`{BACKBONE}` takes {len(every)} values, so it cannot have {counts}")
    return every[:inputs], every[inputs : inputs + int(params)], every[inputs + int(params) :]


def results_of(func: Function) -> Sequence[StructInfo]:
    sinfo = func.ret_struct_info
    return sinfo.fields if isinstance(sinfo, TupleStructInfo) else [sinfo]


def SetupTrainer(
    loss: Loss, optimizer: Optimizer, loss_args: Sequence[StructInfo], legalize: bool = True
) -> Pass:
    """Add `backbone_loss`, `backbone_loss_adjoint` and `optimizer`, for a `Trainer` to run.

    `backbone` takes inputs, parameters and states, and returns predictions and the new states. The
    module's attributes "param_num" and "state_num" count them.

    loss_args: What the loss is called on: the StructInfo of the predictions and the targets.
    legalize: Lower the operators to kernels.
    """

    def set_up(mod: IRModule, context: PassContext) -> IRModule:
        inputs, params, states = parts_of(mod)
        results, predictions = len(results_of(mod[BACKBONE])), loss.num_backbone_outputs
        if results != predictions + len(states):
            raise ArgumentError(
                f"`{BACKBONE}` has {results} results, but needs {predictions} for the loss "
                f"and {len(states)} for its states"
            )
        step = optimizer.init(params).get_function()
        function: Any = loss
        mod = AppendLoss(BACKBONE, function(*loss_args), predictions)(mod)
        mod = Gradient(LOSS, list(range(len(inputs), len(inputs) + len(params))))(mod)
        mod[ADJOINT] = with_merged_batches(mod[ADJOINT], mod)
        mod = DecomposeOpsForInference(BACKBONE)(mod)
        mod[OPTIMIZER] = step.with_attr("global_symbol", OPTIMIZER)
        mod = mod.with_attrs({"input_num": len(inputs), "optim_state": list(optimizer.state)})
        return LegalizeOps()(mod) if legalize else mod

    return StandardModulePass(set_up, PassInfo(0, "SetupTrainer"))


def as_backbone(mod: IRModule, entry: str = "main") -> IRModule:
    """A model that was imported with its parameters kept as inputs, as `SetupTrainer` wants it.

    Its weights and the first values of its state stay with it, and a `Trainer` starts from them.
    """
    name, func = find_function(mod, entry)
    if "num_input" not in func.attrs:
        remedy = "import it with `keep_params_as_input` or, from ONNX, `keep_params_in_input`"
        raise KindError(f"`{entry}` does not say which of its inputs are parameters", remedy)
    require_no_callers(mod, name)
    state, count = func.attrs.get("state", {}), int(func.attrs["num_input"])
    inputs = [x for x in func.params[:count] if x.name_hint not in state]
    states, params = [x for x in func.params[:count] if x.name_hint in state], func.params[count:]
    attrs = {k: v for k, v in func.attrs.items() if k != "num_input"} | {"global_symbol": BACKBONE}
    mod = mod.with_attrs({"param_num": len(params), "state_num": len(states)})
    del mod[name]
    every = [*inputs, *params, *states]
    mod[BACKBONE] = Function(every, func.body, func.ret_struct_info, func.is_pure, attrs)
    return mod
