"""How long each explicitly allocated tensor is in use, through its aliases, tuples and views."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from rx.analysis._variables import uses
from rx.core._expr import (
    Binding,
    Call,
    Expr,
    ExternFunc,
    Function,
    Id,
    If,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
)
from rx.core._struct_info import is_void
from rx.ir._expr import GlobalVar
from rx.ir._module import IRModule
from rx.tir._function import PrimFunc
from rx.transform._memory import ALLOC_TENSOR, operator_name

_VIEWS = ("relax.reshape", "relax.memory.view", "relax.memory.ensure_zero_offset")


@dataclass(eq=False)
class Lifetime:
    """One call of `R.builtin.alloc_tensor`. Times are places in its block's timeline."""

    vid: Id
    allocation: Call
    timeline: Timeline
    start: int
    end: int = -1  # The last time that a kernel is given it.
    escapes: bool = False  # Whether it may be used where the timeline does not show it.


Timeline: TypeAlias = list[Lifetime]  # An entry for each allocation and each use, in order.
# The tensors whose memory a value may share: a list of them, or a tuple with that for each field.
_Shared: TypeAlias = "list[Lifetime] | tuple[_Shared, ...]"


def timelines_of(func: Function, mod: IRModule) -> list[Timeline]:
    """A timeline for each block of a function, its branches and its local functions."""
    scanner = _Scanner(mod)
    scanner.scan(func.body)
    return scanner.timelines


def _flattened(shared: _Shared) -> Iterator[Lifetime]:
    pending = [shared]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending += reversed(item)
        else:
            yield from item


class _Scanner:
    def __init__(self, mod: IRModule) -> None:
        self._mod = mod
        self._shared: dict[Id, _Shared] = {}
        self.timelines: list[Timeline] = []

    def scan(self, seq: SeqExpr) -> None:
        for block in seq.blocks:
            timeline: Timeline = []
            self.timelines.append(timeline)
            for binding in block.bindings:
                self._shared[binding.var.vid] = self._bind(binding, timeline)
        self._let_escape(seq.body)

    def _bind(self, binding: Binding, timeline: Timeline) -> _Shared:
        value = binding.value
        if isinstance(value, Call):
            return self._call(binding.var.vid, value, timeline)
        if isinstance(value, If):
            self._let_escape(value.cond)
            self.scan(value.true_branch)
            self.scan(value.false_branch)
        elif isinstance(value, Function):
            self.scan(value.body)
        return self._shared_by(value)

    def _call(self, vid: Id, call: Call, timeline: Timeline) -> _Shared:
        name = operator_name(call)
        if name == ALLOC_TENSOR:
            timeline.append(Lifetime(vid, call, timeline, start=len(timeline)))
            return timeline[-1:]
        if name in _VIEWS:
            return self._shared_by(call.args[0])
        if not (name == "relax.vm.call_tir_dyn" or self._is_kernel(call.op)):
            self._let_escape(call)
            return []
        given = list(_flattened(tuple(map(self._shared_by, call.args))))
        for tensor in given:
            if tensor.timeline is timeline:
                tensor.end = len(timeline)
                timeline.append(tensor)
            else:
                tensor.escapes = True
        # A registered function may return one of its arguments.
        return [] if is_void(call.struct_info_) else list(dict.fromkeys(given))

    def _is_kernel(self, callee: Expr) -> bool:
        if isinstance(callee, GlobalVar):
            return isinstance(self._mod.by_name.get(callee.name_hint), (PrimFunc, ExternFunc))
        return isinstance(callee, ExternFunc)

    def _shared_by(self, value: Expr) -> _Shared:
        if isinstance(value, Tuple):
            return tuple(map(self._shared_by, value.fields))
        if isinstance(value, TupleGetItem):
            whole = self._shared_by(value.tuple_value)
            return whole[value.index] if isinstance(whole, tuple) else whole
        return self._shared.get(value.vid, []) if isinstance(value, Var) else []

    def _let_escape(self, value: Expr) -> None:
        for tensor in _flattened(tuple(map(self._shared_by, uses(value)))):
            tensor.escapes = True
