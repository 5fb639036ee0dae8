"""Passing the fields of a tuple to a private function one by one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from rx.analysis import Aliases, input_count, only_called_directly
from rx.core import (
    BindingBlock,
    BlockBuilder,
    Expr,
    Function,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
)
from rx.ir import IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.rewrite import canonicalize, without_unused
from rx.transform._callers import update_callers
from rx.transform._pass import StandardModulePass


def ExpandTupleArguments() -> Pass:
    """Replace each tuple parameter of a private function by its fields, and theirs in turn."""

    def expand(mod: IRModule, context: PassContext) -> IRModule:
        adapters = {}
        for name, calls in only_called_directly(mod).items():
            infos = [param.struct_info for param in mod[name].params]
            pairs = (pair for call in calls for pair in zip(call.args, infos, strict=True))
            has_tuple = any(isinstance(sinfo, TupleStructInfo) for sinfo in infos)
            if has_tuple and all(_has_fields(arg.struct_info, sinfo) for arg, sinfo in pairs):
                mod[name], adapters[name] = _expanded(mod[name]), partial(_leaves, infos)
        changed = {*adapters, *update_callers(mod, adapters)}
        mod.update({name: canonicalize(mod[name]) for name in changed})
        aliases = Aliases(mod.by_name)
        mod.update({name: without_unused(mod[name], aliases) for name in changed})
        return mod

    return StandardModulePass(expand, PassInfo(0, "ExpandTupleArguments"))


def _has_fields(given: StructInfo, wanted: StructInfo) -> bool:
    """False for an `R.Object` that only the call shows to be a tuple."""
    if not isinstance(wanted, TupleStructInfo):
        return True
    return isinstance(given, TupleStructInfo) and all(map(_has_fields, given.fields, wanted.fields))


def _leaves(infos: Sequence[StructInfo], values: Sequence[Expr]) -> list[Expr]:
    leaves: list[Expr] = []
    for sinfo, value in zip(infos, values, strict=True):
        if isinstance(sinfo, TupleStructInfo):
            items = [TupleGetItem(value, index) for index in range(len(sinfo.fields))]
            leaves += _leaves(sinfo.fields, value.fields if isinstance(value, Tuple) else items)
        else:
            leaves.append(value)
    return leaves


def _expanded(func: Function) -> Function:
    def of_new_variables(name: str, sinfo: StructInfo) -> Expr:
        if not isinstance(sinfo, TupleStructInfo):
            return Var(name, sinfo)
        return Tuple([of_new_variables(f"{name}_{i}", f) for i, f in enumerate(sinfo.fields)])

    def params_for(old: Sequence[Var]) -> Iterator[Var]:
        for param in old:
            yield from _leaves([param.struct_info], [tuples.get(param, param)])  # type: ignore[misc]

    packed = (param for param in func.params if isinstance(param.struct_info, TupleStructInfo))
    tuples = {param: of_new_variables(param.name_hint, param.struct_info) for param in packed}
    packing = BindingBlock([VarBinding(param, value) for param, value in tuples.items()])
    body = SeqExpr([packing, *func.body.blocks], func.body.body)
    if "num_input" in func.attrs:
        func = func.with_attr("num_input", len([*params_for(func.params[: input_count(func)])]))
    func = func._replace(params=tuple(params_for(func.params)), body=body)
    return BlockBuilder().normalize(func)  # type: ignore[no-any-return]
