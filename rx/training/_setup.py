"""From a model to a module with all that training it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.analysis import named_functions
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Constant,
    Expr,
    Function,
    Rewriter,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    copy_with_new_vars,
)
from rx.ir import (
    ArgumentError,
    IRModule,
    KindError,
    Tensor,
    UnknownNameError,
    check_callback,
    count,
)
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.op import fields
from rx.rewrite import canonicalize
from rx.runtime import tensor
from rx.training.loss import Loss
from rx.training.optimizer import Optimizer
from rx.transform import (
    DecomposeOpsForInference,
    Gradient,
    LegalizeOps,
    StandardModulePass,
    find_function,
    inline_functions,
    regrouped,
    require_no_callers,
    with_merged_batches,
)

BACKBONE, LOSS, OPTIMIZER = "backbone", "backbone_loss", "optimizer"
ADJOINT = f"{LOSS}_adjoint"


@makes_pass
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
    infos = _results_of(backbone)
    _check(infos, loss, given)
    bb = BlockBuilder(mod)
    parts = ("the_backbone", backbone), ("the_loss", loss)
    callees = {bb.add_func(f.without_attr("global_symbol"), name): f for name, f in parts}
    targets = _targets(loss.params, infos[:given])
    inputs, (first, second) = backbone.params, callees
    with bb.function("joined", [*inputs, *targets], pure=backbone.is_pure and loss.is_pure):
        output: Expr = bb.emit(Call(first, inputs), "outputs")
        is_tuple = isinstance(backbone.ret_struct_info, TupleStructInfo)
        results = fields(output) if is_tuple else [output]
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


def _results_of(func: Function) -> Sequence[StructInfo]:
    sinfo = func.ret_struct_info
    return sinfo.fields if isinstance(sinfo, TupleStructInfo) else [sinfo]


@makes_pass
def SetupTrainer(
    loss: Loss, optimizer: Optimizer, loss_args: Sequence[StructInfo], legalize: bool = True
) -> Pass:
    """Add `backbone_loss`, `backbone_loss_adjoint` and `optimizer`, for a `Trainer` to run.

    `backbone` takes inputs, parameters and states, and returns predictions and the new states. The
    module's attributes "param_num" and "state_num" count them.

    loss_args: What the loss is called on: the StructInfo of the predictions and the targets.
    legalize: Lower the operators to kernels.
    """
    for kind in (given for given in (loss, optimizer) if isinstance(given, type)):
        raise KindError(f"`{kind.__name__}` is a class", f"give `{kind.__name__}(...)`")
    check_callback(loss, "for these `loss_args`, the loss", *map(str, loss_args))

    def set_up(mod: IRModule, context: PassContext) -> IRModule:
        inputs, params, states = parts_of(mod)
        results, predictions = len(_results_of(mod[BACKBONE])), loss.num_backbone_outputs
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
    func = _without_frozen(func)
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


def _without_frozen(func: Function) -> Function:
    """The parameters that the attribute "frozen" names become constants."""
    if not (frozen := func.attrs.get("frozen")):
        return func
    if "params" not in func.attrs:
        raise ArgumentError(f"the frozen `{frozen[0]}` has no value", "leave out `detach_params`")
    count = func.attrs["num_input"]
    values = dict(
        zip((x.name_hint for x in func.params[count:]), func.attrs["params"], strict=True)
    )
    bound = func.bind_params({name: Constant(values.pop(name)) for name in frozen})
    return bound.without_attr("frozen").with_attrs(
        {"num_input": count, "params": [*values.values()]}
    )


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
