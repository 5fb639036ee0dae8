"""Dropping the results of a private function that no caller reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from math import nan
from typing import Any

from rx.analysis import (
    bindings_in,
    described_leaves,
    detect_recursion,
    only_called_directly,
    output_names,
    uses,
)
from rx.core import (
    Call,
    Expr,
    Function,
    MatchCast,
    Rewriter,
    SeqExpr,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    builder_over,
    convert_to_expr,
)
from rx.ir import GlobalVar, IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.rewrite import canonicalize
from rx.transform._dead_code import eliminate_dead_code
from rx.transform._pass import StandardModulePass, graph_functions


def RemoveUnusedOutputs() -> Pass:
    """Make private functions return only the tuple fields that are used, and clean up."""

    def remove(mod: IRModule, context: PassContext) -> IRModule:
        used = _partly_used(mod)
        mod.update({name: _returning(mod, mod[name], fields) for name, fields in used.items()})
        for name, func in graph_functions(mod):
            mod[name] = canonicalize(_CallUpdater(mod, used).rewrite(func), mod)
        return eliminate_dead_code(mod, [])

    return StandardModulePass(remove, PassInfo(0, "RemoveUnusedOutputs"))


def _partly_used(mod: IRModule) -> dict[str, list[int]]:
    """The fields that are read, for each function of whose result some are not."""
    recursive = {var.name_hint for group in detect_recursion(mod) for var in group}
    fields: dict[str, set[int]] = {
        name: set()
        for name, calls in only_called_directly(mod).items()
        if calls
        and name not in recursive
        and isinstance(mod[name].ret_struct_info, TupleStructInfo)
    }
    used_whole = set()
    for _, func in graph_functions(mod) if fields else ():
        callees = {}
        other_uses = Counter(var.vid for var in uses(func))
        for binding in bindings_in(func):
            value = binding.value
            if isinstance(value, Call) and isinstance(value.op, GlobalVar):
                callees[binding.var.vid] = value.op.name_hint
                other_uses[binding.var.vid] += isinstance(binding, MatchCast)
            elif isinstance(value, TupleGetItem) and isinstance(value.tuple_value, Var):
                other_uses[value.tuple_value.vid] -= 1
                fields.get(callees.get(value.tuple_value.vid, ""), set()).add(value.index)
        used_whole |= {name for vid, name in callees.items() if other_uses[vid]}
    return {
        name: sorted(read)
        for name, read in fields.items()
        if name not in used_whole and len(read) < len(mod[name].ret_struct_info.fields)
    }


def _returning(mod: IRModule, func: Function, fields: list[int]) -> Function:
    whole = func.body.body
    items = [whole[i] if isinstance(whole, Tuple) else TupleGetItem(whole, i) for i in fields]
    infos = [func.ret_struct_info.fields[index] for index in fields]  # type: ignore[attr-defined]
    result, sinfo = (
        (items[0], infos[0]) if len(items) == 1 else (Tuple(items), TupleStructInfo(infos))
    )
    body = SeqExpr(func.body.blocks, result)
    reduced = Function(func.params, body, sinfo, func.is_pure, func.attrs, func.span)
    if names := output_names(func):
        every = enumerate(func.ret_struct_info.fields)  # type: ignore[attr-defined]
        owners = (index for index, field in every for _ in described_leaves(field))
        kept = [name for name, index in zip(names, owners, strict=True) if index in fields]
        reduced = reduced.with_attr("output_names", kept)
    return builder_over(mod).normalize(reduced)  # type: ignore[no-any-return]


class _CallUpdater(Rewriter):
    def __init__(self, mod: IRModule, used: Mapping[str, list[int]]) -> None:
        super().__init__(mod)
        self._used = used

    def visit_call_(self, op: Call) -> Any:
        if not (isinstance(op.op, GlobalVar) and op.op.name_hint in self._used):
            return super().visit_call_(op)
        used = self._used[op.op.name_hint]
        callee = self.builder_.get().get_global_var(op.op.name_hint)
        args = [self.visit_expr(arg) for arg in op.args]
        result = self.builder_.emit(Call(callee, args, op.attrs, op.sinfo_args, op.span))
        # The old tuple is put together again, with a filler that nothing reads for each gap.
        fields: list[Expr] = [convert_to_expr(nan)] * len(op.struct_info.fields)  # type: ignore[attr-defined]
        for position, index in enumerate(used):
            fields[index] = result if len(used) == 1 else TupleGetItem(result, position)
        return Tuple(fields)
