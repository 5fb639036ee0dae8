"""From a model to a module with all that training it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.analysis import named_functions
from rx.core import Function, StructInfo, TupleStructInfo, Var
from rx.ir import ArgumentError, IRModule, KindError, Tensor, UnknownNameError
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.runtime import tensor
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
    remedy = "for an imported model or an `nn.Module`, use `rx.training.as_backbone`"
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


def as_backbone(mod: IRModule | tuple[IRModule, Any], entry: str | None = None) -> IRModule:
    """A model as `SetupTrainer` wants it. A `Trainer` starts from its weights and its state.

    mod: An import whose parameters were kept as inputs, or both results of `export_tvm`.
    entry: The function to train, unless it is `main` or the only one.
    """
    mod, weights = mod if isinstance(mod, tuple) and len(mod) == 2 else (mod, None)
    if not isinstance(mod, IRModule):
        remedy = "for an `nn.Module`, pass `model.export_tvm(spec)`"
        raise KindError(f"`as_backbone` takes an IRModule, not a {type(mod).__name__}", remedy)
    names = [name for name, _ in named_functions(mod)]
    name, func = find_function(mod, entry or (names[0] if len(names) == 1 else "main"))
    if "num_input" not in func.attrs:
        remedy = "import it with `keep_params_as_input` or, from ONNX, `keep_params_in_input`"
        raise KindError(f"`{name}` does not say which of its inputs are parameters", remedy)
    require_no_callers(mod, name)
    state, count = func.attrs.get("state", {}), int(func.attrs["num_input"])
    inputs = [x for x in func.params[:count] if x.name_hint not in state]
    states = [x for x in func.params[:count] if x.name_hint in state]
    params: Sequence[Var] = func.params[count:]
    attrs = {k: v for k, v in func.attrs.items() if k != "num_input"} | {"global_symbol": BACKBONE}
    if weights is not None:
        params, attrs["params"] = _with_values(params, weights)
    attrs.setdefault("params", [])  # From the zeros that a trainer would take, no network learns.
    mod = mod.with_attrs({"param_num": len(params), "state_num": len(states)})
    del mod[name]
    every = [*inputs, *params, *states]
    mod[BACKBONE] = Function(every, func.body, func.ret_struct_info, func.is_pure, attrs)
    return mod


def _with_values(params: Sequence[Var], weights: Any) -> tuple[tuple[Var, ...], list[Tensor]]:
    """The variables for the named `nn.Parameter`s, and their values if all have them."""
    if [var.name_hint for var in params] != [name for name, *_ in weights]:
        remedy = 'pass both results of one `export_tvm`, whose "param_mode" is "plain"'
        raise ArgumentError("these weights are not the function's parameters", remedy)
    # The function reads a shared weight under its last name only.
    used = {
        id(weight): (var, weight.data) for var, (_, weight) in zip(params, weights, strict=True)
    }
    values = [tensor(data) for _, data in used.values() if data is not None]
    return tuple(var for var, _ in used.values()), values if len(values) == len(used) else []
