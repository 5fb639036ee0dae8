"""Asking a callback for each weight when it is first needed."""

from __future__ import annotations

from rx.analysis import input_count
from rx.core import (
    OBJECT,
    Call,
    FuncStructInfo,
    Function,
    PrimStructInfo,
    PrimValue,
    StringImm,
    Var,
)
from rx.ir import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardModulePass
from rx.transform._streaming import fetching, uncalled


def LazyGetInput() -> Pass:
    """Replace the weights of each public function by a callback `fget_param(index, name)`.

    The weights are the parameters after the first "num_input", or all without that attribute.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        public = uncalled(mod, lambda _, func: "global_symbol" in func.attrs)
        mod.update({name: _with_lazy_inputs(func) for name, func in public})
        return mod

    return StandardModulePass(run, PassInfo(0, "LazyGetInput"))


def _with_lazy_inputs(func: Function) -> Function:
    count = input_count(func) if "num_input" in func.attrs else 0
    getter = Var("fget_param", FuncStructInfo([PrimStructInfo("int64"), OBJECT], OBJECT))
    sources = {
        weight: Call(getter, [PrimValue(index), StringImm(weight.name_hint)])
        for index, weight in enumerate(func.params[count:])
    }
    return fetching(func, [*func.params[:count], getter], sources).with_attr("num_input", count + 1)
