"""The interpreter under the virtual machine: it runs built kernels, and can be watched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from rx.backend._executable import Executable
from rx.ir import BaseFunc, Tensor, get_global_func
from rx.runtime import Closure, Interpreter, from_host, map_arrays
from rx.tir import PrimFunc

__all__ = ["VMInstrumentReturnKind"]


class VMInstrumentReturnKind(IntEnum):
    """What an instrument may answer before a call."""

    NO_OP = 0
    SKIP_RUN = 1


class Instrumented(Interpreter):
    def __init__(self, executable: Executable) -> None:
        super().__init__(module := executable.ir_module)
        self.instrument: Callable[..., Any] | None = None
        self.executable = executable
        self._names = {function: name for name, function in module.by_name.items()}

    def taken(self, value: Any) -> Any:
        """A user's value as the interpreter holds it."""
        return from_host(value)

    def shown(self, value: Any) -> Any:
        """The interpreter's value as a user gets it."""
        return map_arrays(value, Tensor)

    def as_inputs(self, function: BaseFunc, args: list[Any]) -> list[Any]:
        """A user's arguments, each where `function` needs it."""
        return args

    def as_callback(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function passed as an argument gets its tensors as a registered one does."""
        if isinstance(function, Closure):
            return function
        return lambda *args: self.taken(function(*self.shown(args)))

    def run_kernel(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        return self.executable._run_kernel(kernel, args)

    def call_kernel(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        if self.instrument is None:
            return self.run_kernel(kernel, args)
        name = self._names.get(kernel, "")
        return self._watched(lambda *args: self.run_kernel(kernel, self.taken(args)), name, args)

    def call_packed(self, name: str, args: Sequence[Any]) -> Any:
        call = self.as_callback(lambda *args: get_global_func(name)(*args))
        return self._watched(lambda *args: call(*self.taken(args)), name, args)

    def _watched(self, function: Callable[..., Any], name: str, args: Sequence[Any]) -> Any:
        if self.instrument is None:
            return function(*args)
        shown = self.shown(tuple(args))
        if self.instrument(function, name, True, None, *shown) == VMInstrumentReturnKind.SKIP_RUN:
            return None
        result = function(*args)
        self.instrument(function, name, False, self.shown(result), *shown)
        return result
