"""How long each explicitly allocated tensor is in use, through its aliases, tuples and views."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

from rx.analysis import Aliases, Memory, callee_and_arguments, calls_operator_with, uses
from rx.core import Call, Expr, ExternFunc, Function, Id, If, SeqExpr, operator_name
from rx.ir import Op, Trait
from rx.runtime import filling
from rx.tir import PrimFunc
from rx.tir.analysis import Filling
from rx.transform._memory import ALLOC_TENSOR


@dataclass(eq=False)
class Lifetime:
    """One call of `R.builtin.alloc_tensor`. Times are places in its block's timeline."""

    vid: Id
    allocation: Call
    timeline: Timeline
    start: int
    end: int = -1  # The last time that a kernel is given it.
    escapes: bool = False  # Whether it may be used where the timeline does not show it.
    is_filled: bool = True  # Whether its first kernel leaves nothing of the earlier contents.


Timeline: TypeAlias = list[Lifetime]  # An entry for each allocation and each use, in order.


def timelines_of(func: Function, aliases: Aliases) -> list[Timeline]:
    """A timeline for each block of a function, its branches and its local functions."""
    scanner = _Scanner(aliases)
    scanner.scan(func.body)
    return scanner.timelines


class _Scanner:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._tensors: dict[Memory, list[Lifetime]] = defaultdict(list)
        self.timelines: list[Timeline] = []

    def scan(self, seq: SeqExpr) -> None:
        for block in seq.blocks:
            timeline: Timeline = []
            self.timelines.append(timeline)
            for binding in block.bindings:
                value = binding.value
                if isinstance(value, If):
                    self._let_escape(value.cond)
                    self.scan(value.true_branch)
                    self.scan(value.false_branch)
                elif isinstance(value, Function):
                    self.scan(value.body)
                elif isinstance(value, Call) and operator_name(value) == ALLOC_TENSOR:
                    timeline.append(Lifetime(binding.var.vid, value, timeline, len(timeline)))
                    for memory in self._aliases.memory_of(binding.var):
                        self._tensors[memory].append(timeline[-1])
                elif isinstance(value, Call) and not calls_operator_with(Trait.VIEW, value):
                    self._call(value, timeline)
        self._let_escape(seq.body)

    def _call(self, call: Call, timeline: Timeline) -> None:
        callee, args = callee_and_arguments(call, self._aliases.functions)
        is_direct = type(call.op) is not Op or operator_name(call) == "relax.vm.call_tir_dyn"
        if not (is_direct and isinstance(callee, (PrimFunc, ExternFunc))):
            self._let_escape(call)
            return
        for position, arg in enumerate(args):
            for tensor in self._held_by(arg):
                if tensor.timeline is not timeline:
                    tensor.escapes = True
                    continue
                if tensor.end < 0 and isinstance(callee, PrimFunc):
                    is_whole = arg.struct_info_ == tensor.allocation.struct_info
                    tensor.is_filled = is_whole and filling(callee, position) is Filling.WHOLE
                tensor.end = len(timeline)
                timeline.append(tensor)

    def _held_by(self, value: Expr) -> list[Lifetime]:
        memories = (memory for var in uses(value) for memory in self._aliases.memory_of(var))
        held = (tensor for memory in memories for tensor in self._tensors[memory])
        return sorted(held, key=lambda tensor: tensor.start)

    def _let_escape(self, value: Expr) -> None:
        for tensor in self._held_by(value):
            tensor.escapes = True
