"""Marking where each value is used for the last time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from rx.analysis import Aliases, bindings_in, calls_operator_with, free_vars, needs, uses
from rx.core import (
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    Id,
    If,
    ObjectStructInfo,
    SeqExpr,
    TensorStructInfo,
    TupleStructInfo,
    bindings_of,
)
from rx.ir import IRModule, Op, Trait
from rx.ir.transform import Pass, PassInfo
from rx.op import memory, vm
from rx.rewrite import canonicalize
from rx.transform._memory import EffectRewriter
from rx.transform._pass import alias_aware_pass
from rx.transform._to_non_dataflow import without_dataflow

_Kill = Callable[[Expr], Call]
_KILLS: list[_Kill] = [memory.kill_tensor, memory.kill_storage, vm.kill_object]  # In this order.


def KillAfterLastUse() -> Pass:
    """Kill each tensor, storage and object that a function makes, right after its last use."""

    def insert(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        func = canonicalize(without_dataflow(func), mod)
        return _Killer(mod, aliases, func).rewrite(func)

    return alias_aware_pass(insert, PassInfo(0, "KillAfterLastUse"))


def _kill_for(binding: Binding) -> _Kill | None:
    sinfo = binding.var.struct_info_
    if calls_operator_with(Trait.ALLOCATES, binding.value) and isinstance(sinfo, ObjectStructInfo):
        return memory.kill_storage
    if isinstance(sinfo, TensorStructInfo):
        return None if isinstance(binding.value, Constant) else memory.kill_tensor
    return vm.kill_object if isinstance(sinfo, (ObjectStructInfo, TupleStructInfo)) else None


def _is_kill(value: Expr) -> bool:
    return isinstance(value, Call) and type(value.op) is Op and value.op.get_attr("FMake") in _KILLS


class _Killer(EffectRewriter):
    def __init__(self, mod: IRModule, aliases: Aliases, func: Function) -> None:
        super().__init__(mod, aliases)
        self._dying: dict[Id, list[tuple[_Kill, Expr]]] = defaultdict(list)
        # A closure may run at any later time, so what it captures must stay.
        self._spared = {
            var.vid
            for binding in bindings_in(func)
            if _is_kill(binding.value) or isinstance(binding.value, Function)
            for var in free_vars(binding.value)
        }

    def visit_seq_expr_(self, op: SeqExpr) -> Any:
        bindings = bindings_of(op)
        last_user = {var.vid: binding for binding in bindings for var in needs(binding)}
        for var in uses(op.body):
            last_user.pop(var.vid, None)
        for binding in bindings:
            kill, user = _kill_for(binding), last_user.get(binding.var.vid)
            if kill is None or user is None or binding.var.vid in self._spared:
                continue
            if not isinstance(user.value, If):  # As in TVM, a branch ends nothing from outside.
                self._dying[user.var.vid].append((kill, binding.var))
        return super().visit_seq_expr_(op)

    def visit_binding(self, binding: Binding) -> None:
        super().visit_binding(binding)
        dying = self._dying.pop(binding.var.vid, ())
        for kill, var in sorted(dying, key=lambda pair: _KILLS.index(pair[0])):
            self.builder_.emit(kill(self.visit_expr(var)), "_")
