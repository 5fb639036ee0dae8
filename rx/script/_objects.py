"""What Python's objects hold, as far as a script could reach it through them."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

from rx.ir import Node

UNCHANGING = (Node, int, float, str, bytes, range, ModuleType, type(None))


def package_of(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def is_from_library(value: Any) -> bool:
    """Whether a function or class is one of Python's or NumPy's."""
    return package_of(value) in sys.stdlib_module_names or package_of(value) == "numpy"


def parts_of(value: Any) -> tuple[Any, ...]:
    if isinstance(value, dict):
        return *value, *value.values()
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return tuple(value)
    if isinstance(value, (MethodType, BuiltinMethodType)):
        return value.__self__, getattr(value, "__func__", None)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if package_of(value) == "rx":
        return (getattr(value, "defaults", None),)  # Those of a helper in the script.
    if isinstance(value, (FunctionType, type)) and is_from_library(value):
        return ()
    if isinstance(value, FunctionType):
        return tuple(_reach(value))
    if isinstance(value, type):
        return *value.__bases__, *(part for name, part in vars(value).items() if name[:2] != "__")
    if isinstance(value, Iterator) or hasattr(value, "__slots__"):  # No attribute lists these.
        return tuple(gc.get_referents(value))
    return type(value), *getattr(value, "__dict__", {}).values()


def _reach(function: FunctionType) -> Iterator[Any]:
    yield function.__defaults__
    yield from map(function.__globals__.get, function.__code__.co_names)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The name has no value yet.
            yield None


def held_by(root: Any) -> Iterator[Any]:
    """A value and all that it holds, nearest first. Classes hold only what was there before."""
    seen, pending = {id(root)}, deque([root])
    while pending:
        yield (value := pending.popleft())
        if not isinstance(value, (*UNCHANGING, type)):
            for part in _data_of(value):
                if id(part) not in seen:
                    seen.add(id(part))
                    pending.append(part)


def _data_of(value: Any) -> Any:
    if isinstance(value, FunctionType):
        return value.__defaults__, value.__closure__
    return gc.get_referents(value) if isinstance(value, CellType) else parts_of(value)
