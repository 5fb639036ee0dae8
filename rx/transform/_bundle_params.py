"""Passing a function's weights as one tuple."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rx.analysis import input_count
from rx.core import Expr, Function, Rewriter, Tuple, TupleGetItem, TupleStructInfo, Var
from rx.ir import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._callers import update_callers
from rx.transform._pass import StandardModulePass, graph_functions


def BundleModelParams(param_tuple_name: str | None = None) -> Pass:
    """In each function with "num_input", replace the parameters after the inputs by one tuple."""

    def bundle(mod: IRModule, context: PassContext) -> IRModule:
        models = {name: func for name, func in graph_functions(mod) if "num_input" in func.attrs}
        for name, func in models.items():
            mod[name] = bundle_params(func, param_tuple_name or "model_params")
        update_callers(mod, {name: partial(_bundled, input_count(f)) for name, f in models.items()})
        return mod

    return StandardModulePass(bundle, PassInfo(1, "BundleModelParams"))


def _bundled(count: int, args: Sequence[Expr]) -> list[Expr]:
    return [*args[:count], Tuple(args[count:])]


def bundle_params(func: Function, name: str) -> Function:
    if "num_input" not in func.attrs:
        return func
    inputs, weights = func.params[: input_count(func)], func.params[input_count(func) :]
    bundle = Var(name, TupleStructInfo(weight.struct_info for weight in weights))
    return _Bundler(bundle, weights).rewrite(func._replace(params=(*inputs, bundle)))


class _Bundler(Rewriter):
    def __init__(self, bundle: Var, weights: tuple[Var, ...]) -> None:
        super().__init__()
        self._bundle = bundle
        self._positions = {weight.vid: index for index, weight in enumerate(weights)}

    def visit_var_(self, op: Var) -> Any:
        if op.vid not in self._positions:
            return super().visit_var_(op)
        return self.builder_.emit(TupleGetItem(self._bundle, self._positions[op.vid]), op.name_hint)
