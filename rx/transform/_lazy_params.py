"""The passes that make a function fetch its weights and hand over its results one by one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx import op
from rx.analysis import FORCE_PURE, Aliases, input_count, needs, uses
from rx.core import (
    OBJECT,
    VOID,
    Binding,
    Call,
    Expr,
    ExternFunc,
    FuncStructInfo,
    Function,
    PrimStructInfo,
    PrimValue,
    Rewriter,
    StringImm,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bindings_of,
    definable_variables,
)
from rx.ir import ArgumentError, IRModule
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.transform._dataflow import without_dataflow
from rx.transform._pass import StandardModulePass
from rx.transform._streaming import Results, fetching, uncalled, without_result


@makes_pass
def LazyGetInput() -> Pass:
    """Replace the weights of each public function by a callback `fget_param(index, name)`.

    The weights are the parameters after the first "num_input", or all without that attribute.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        public = uncalled(mod, _is_public)
        mod.update({name: _with_lazy_inputs(func) for name, func in public})
        return mod

    return StandardModulePass(run, PassInfo(0, "LazyGetInput"))


def _is_public(name: str, func: Function) -> bool:
    return "global_symbol" in func.attrs


def _inputs_before_weights(func: Function) -> int:
    return input_count(func) if "num_input" in func.attrs else 0


def _with_lazy_inputs(func: Function) -> Function:
    count = _inputs_before_weights(func)
    getter = Var("fget_param", FuncStructInfo([PrimStructInfo("int64"), OBJECT], OBJECT))
    sources = {
        weight: Call(getter, [PrimValue(index), StringImm(weight.name_hint)])
        for index, weight in enumerate(func.params[count:])
    }
    return fetching(func, [*func.params[:count], getter], sources).with_attr("num_input", count + 1)


@makes_pass
def LazySetOutput() -> Pass:
    """Have each public function give its results to a callback `fset_output(index, value)`.

    The callback is a new parameter after the inputs. The index is 0 if there is no tuple.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        aliases = Aliases(mod.by_name)
        for name, func in uncalled(mod, _is_public):
            mod[name] = _with_lazy_outputs(without_dataflow(func), aliases)
        return mod

    return StandardModulePass(run, PassInfo(0, "LazySetOutput"))


def _with_lazy_outputs(func: Function, aliases: Aliases) -> Function:
    setter = Var("fset_output", FuncStructInfo([PrimStructInfo("int64"), OBJECT], VOID, False))
    results, count = Results.of(func, aliases), input_count(func)

    def handed(index: int, value: Expr) -> Binding:
        return VarBinding(Var("_", VOID), Call(setter, [PrimValue(index), value]))

    def handing(var: Var) -> list[Binding]:
        return [handed(index, var) for index in results.final.get(var, ())]

    bindings = [binding for param in func.params for binding in handing(param)]
    for binding in bindings_of(func.body):
        if binding is not results.packing:
            bindings += [binding, *handing(binding.var)]
    bindings += (handed(index, value) for index, value in results.others)
    lazy = without_result(func, [*func.params[:count], setter, *func.params[count:]], bindings)
    return lazy.with_attr("num_input", count + 1) if "num_input" in func.attrs else lazy


@makes_pass
def LazyTransformParams(
    fget_item: str = "get_item",
    fset_item: str | None = "set_item",
    extra_get_item_params: Sequence[Var] | None = None,
    extra_set_item_params: Sequence[Var] | None = None,
) -> Pass:
    """Make each function whose name ends in "transform_params" hold few weights at a time.

    It loads a weight by `fget_item(*extra_get_item_params, index)`, and stores a result by
    `fset_item(*extra_set_item_params, index, value)`, or returns them all if that is None.
    The extra variables become parameters.
    """
    if fget_item is None or (fset_item is None and extra_set_item_params):
        missing = "fget_item" if fget_item is None else "fset_item"
        raise ArgumentError(f"`{missing}` is None", "give the name of a registered function")

    def run(mod: IRModule, context: PassContext) -> IRModule:
        aliases = Aliases(mod.by_name)
        for name, func in uncalled(mod, lambda name, _: name.endswith("transform_params")):
            # Each function needs variables of its own.
            extras = (*(extra_get_item_params or ()), *(extra_set_item_params or ()))
            own = {var: Var(var.name_hint, var.struct_info_ or OBJECT) for var in extras}
            loader = [own[var] for var in extra_get_item_params or ()]
            storer = [own[var] for var in extra_set_item_params or ()]
            mod[name], items = _loading(without_dataflow(func), fget_item, loader)
            if fset_item is not None:
                mod[name] = _storing(mod[name], fset_item, storer, items, aliases)
        return mod

    return StandardModulePass(run, PassInfo(0, "LazyTransformParams"))


def _packed(name: str, *args: Expr) -> Call:
    return Call(ExternFunc(name), args, sinfo_args=[OBJECT])


def _loading(func: Function, getter: str, extras: list[Var]) -> tuple[Function, set[Var]]:
    """The function with calls of `getter`, and the variables that were items of its tuple."""
    count = _inputs_before_weights(func)
    inputs, weights, items = func.params[:count], func.params[count:], set()
    if len(weights) == 1 and isinstance(sinfo := weights[0].struct_info, TupleStructInfo):
        bundle, weights = weights[0], tuple(Var("param", field) for field in sinfo.fields)
        func = _Unbundler(bundle, weights).rewrite(func._replace(params=(*inputs, *weights)))
        fields = set(weights)
        items = {binding.var for binding in bindings_of(func.body) if binding.value in fields}
    # Shapes and scalars say which part of the weights to make, and are no data to load.
    sizes = [w for w in weights if not isinstance(w.struct_info, TensorStructInfo)]
    sizes = [weight for weight in sizes if definable_variables([weight.struct_info])]
    sources = {
        weight: _packed(getter, *extras, PrimValue(index))
        for index, weight in enumerate(weights)
        if weight not in set(sizes)
    }
    impure = func._replace(is_pure=False).without_attr(FORCE_PURE)
    return fetching(impure, [*inputs, *extras, *sizes], sources), items


class _Unbundler(Rewriter):
    def __init__(self, bundle: Var, fields: Sequence[Var]) -> None:
        super().__init__()
        self._bundle, self._fields = bundle, fields
        self.replacements[bundle.vid] = Tuple(fields)

    def visit_tuple_getitem_(self, op: TupleGetItem) -> Any:
        is_field = op.tuple_value is self._bundle
        return self._fields[op.index] if is_field else super().visit_tuple_getitem_(op)


def _storing(
    func: Function, setter: str, extras: list[Var], items: set[Var], aliases: Aliases
) -> Function:
    """After its last use, each result is stored and each of the `items` is released."""
    results, old = Results.of(func, aliases), bindings_of(func.body)
    waiting = {var for _, value in results.others for var in uses(value)}
    work = [binding for binding in old if binding is not results.packing]
    outer = {*func.params, *(binding.var for binding in work)}
    last_use = {var: b for b in work for var in (*needs(b), b.var) if var in outer}

    def stored(index: int, value: Expr) -> Binding:
        return VarBinding(Var("_", OBJECT), _packed(setter, *extras, PrimValue(index), value))

    def finishing(var: Var) -> list[Binding]:
        steps = [stored(index, var) for index in results.final.get(var, ())]
        if var in items and var not in waiting:
            steps.append(VarBinding(Var("_", VOID), op.vm.kill_object(var)))
        return steps

    bindings = [step for param in func.params if param not in last_use for step in finishing(param)]
    for binding in work:
        done = (
            v for v in dict.fromkeys((*needs(binding), binding.var)) if last_use.get(v) is binding
        )
        bindings += [binding, *(step for var in done for step in finishing(var))]
    if results.packing is not None:
        bindings.append(VarBinding(Var(results.packing.var.name_hint, VOID), Tuple([])))
    bindings += (stored(index, value) for index, value in results.others)
    return without_result(func, [*dict.fromkeys((*func.params, *extras))], bindings)
