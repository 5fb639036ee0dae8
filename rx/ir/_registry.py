"""Python functions that programs reach by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx._late import late
from rx.ir._errors import ArgumentError, UnknownNameError, suggest
from rx.ir._node import Node

__all__ = [
    "EnvFunc",
    "get_global_func",
    "register_func",
    "register_global_func",
    "remove_global_func",
]

_functions: dict[str, Callable[..., Any]] = {}


def register_func(
    func_name: Any, f: Callable[..., Any] | None = None, override: bool = True
) -> Any:
    """Make a Python function reachable from `call_packed` and its kin. Also a decorator.

    A later function replaces an earlier one of the same name, so that a notebook cell can run
    twice. With `override=False` that is an error.
    """
    if callable(func_name):
        func_name, f = func_name.__name__, func_name

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if not override and func_name in _functions:
            raise ArgumentError(f"{func_name!r} is registered already", "pass `override=True`")
        _functions[func_name] = function
        return function

    return register if f is None else register(f)


register_global_func = register_func


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function registered under a name, or else the builtin of that name."""
    is_builtin = name not in _functions and str(name).startswith(("vm.builtin.", "runtime."))
    known = late.builtins if is_builtin else _functions
    if name not in known and not allow_missing:
        remedy = suggest(name, known) or f"define it under `@rx.register_func({name!r})`"
        raise UnknownNameError(f"no function is registered as {name!r}", remedy)
    return known.get(name)


def remove_global_func(name: str) -> None:
    get_global_func(name)
    if _functions.pop(name, None) is None:
        raise ArgumentError(f"{name!r} comes with rx", "register a function to take its place")


class EnvFunc(Node):
    """A registered function as a piece of IR: it is stored and compared by name."""

    __slots__ = ("name",)
    name: str

    def __init__(self, name: str) -> None:
        self._init(name=name)

    @staticmethod
    def get(name: str) -> EnvFunc:
        get_global_func(name)
        return EnvFunc(name)

    @property
    def func(self) -> Any:
        return get_global_func(self.name)

    def __call__(self, *args: Any) -> Any:
        return self.func(*args)

    def __repr__(self) -> str:
        return f"EnvFunc({self.name})"
