"""Handing each result to a callback as soon as it is there."""

from __future__ import annotations

from rx.analysis import Aliases, input_count
from rx.core import (
    OBJECT,
    VOID,
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    PrimStructInfo,
    PrimValue,
    Var,
    VarBinding,
    bindings_of,
)
from rx.ir import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardModulePass
from rx.transform._streaming import Results, uncalled, without_result
from rx.transform._to_non_dataflow import without_dataflow


def LazySetOutput() -> Pass:
    """Have each public function give its results to a callback `fset_output(index, value)`.

    The callback is a new parameter after the inputs. The index is 0 if there is no tuple.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        aliases = Aliases(mod.by_name)
        for name, func in uncalled(mod, lambda _, func: "global_symbol" in func.attrs):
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
