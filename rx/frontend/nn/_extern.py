"""Functions that are registered by name, with the shapes that they give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rx.frontend.nn._trace import current
from rx.frontend.nn.op import extern
from rx.ir import Error, UnknownNameError, suggest

__all__ = ["ExternModule", "add_extern"]


class ExternModule:
    """symbols: By name, a function from the arguments to placeholders for the outputs."""

    def __init__(self, symbols: Mapping[str, Callable[..., Any]]) -> None:
        self.symbols = dict(symbols)

    def __getitem__(self, func_name: str) -> Callable[..., Any]:
        if func_name not in self.symbols:
            raise UnknownNameError(f"there is no `{func_name}`", suggest(func_name, self.symbols))

        def call(*args: Any) -> Any:
            add_extern(self)
            return extern(func_name, args, self.symbols[func_name](*args))

        return call


def add_extern(mod: ExternModule) -> None:
    """Have `export_tvm` return a module among those that the model needs."""
    if (trace := current.get()) is None:
        raise Error("no model is being exported", "call this in a method of the model")
    if mod not in trace.externs:
        trace.externs.append(mod)
