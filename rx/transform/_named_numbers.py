"""Passing numbers to a kernel, where writing them into it would make many kernels of one."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from rx.analysis import bindings_in
from rx.core import Binding, Call, Expr, Function, Rewriter
from rx.ir import IRModule, Op
from rx.op import is_immediate

_FEW_NUMBERS = 16


class NumbersAsOperands(Rewriter):
    """Names the numbers that differ from call to call, as the scales of a quantised model do."""

    def __init__(self, mod: IRModule, func: Function) -> None:
        super().__init__(mod)
        self._numbers: dict[Expr, set[bytes]] = defaultdict(set)  # By operator.
        for call in (b.value for b in bindings_in(func) if isinstance(b.value, Call)):
            numbers: Any = filter(is_immediate, call.args) if isinstance(call.op, Op) else ()
            self._numbers[call.op].update(x.data.numpy().tobytes() for x in numbers)

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if not isinstance(call, Call) or len(self._numbers[call.op]) <= _FEW_NUMBERS:
            return call
        named = (self.builder_.emit(x, "number") if is_immediate(x) else x for x in call.args)
        return call._replace(args=tuple(named))
