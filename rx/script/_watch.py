"""What Python's objects hold, and noticing that an arm changes one from outside it.

Both arms of a run-time `if` are read, and a kernel's loop is read once, so such a change would
happen whichever way the program goes. An arm can reach an object only by reading a name, and then
the object and all that it holds are remembered, to be compared after each statement.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from operator import is_, length_hint
from types import BuiltinMethodType, CellType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from rx.ir import Node, ScriptError
from rx.script._frame import Frame, moment

UNCHANGING = (Node, int, float, str, bytes, range, ModuleType, type(None))
_LARGE = 1 << 20  # The bytes of an array that is compared only at the end.
_UNSEEN = object()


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


class Watch:
    def __init__(self, place: str) -> None:
        self._place, self._birth = place, moment()
        self._states: dict[int, tuple[str, Any, tuple[Any, ...], object]] = {}
        self._journals: dict[Frame, int] = {}

    def covers(self, frame: Frame) -> None:
        """Say that the arm's journal is the next one that a frame gets."""
        self._journals[frame] = len(frame.journals)

    def read(self, name: str, value: Any, frame: Frame | None) -> None:
        """Take note of a name's value, unless the arm made it. `frame` is where the name lives."""
        if frame is not None:
            own = frame.journals[self._journals.get(frame, len(frame.journals)) :]
            if frame.birth > self._birth or any(name in journal for journal in own):
                return
        pending = [value]
        while pending:
            value = pending.pop()
            if not isinstance(value, UNCHANGING) and id(value) not in self._states:
                parts = parts_of(value)
                self._states[id(value)] = name, value, parts, _progress(value, True)
                pending += parts

    def check(self, is_last: bool = True) -> None:
        for name, value, parts, progress in self._states.values():
            now = parts_of(value)
            if (
                len(now) != len(parts)
                or not all(map(is_, now, parts))
                or _progress(value, is_last) not in (progress, _UNSEEN)
                or isinstance(value, cycle)  # It does not show its position.
            ):
                self._states.clear()
                raise ScriptError(
                    f"this changes the {type(value).__name__} in `{name}`, inside {self._place}",
                    "assign a number, tensor or tuple to a name there, and change it afterwards",
                )


def _progress(value: Any, is_thorough: bool) -> object:
    """The state that lies in no parts: an iterator's position, or an array's elements."""
    if isinstance(value, GeneratorType):
        frame = value.gi_frame
        return frame and (frame.f_lasti, *map(id, frame.f_locals.values()))
    if isinstance(value, Iterator):
        return length_hint(value), repr(value)
    if isinstance(value, bytearray):
        return bytes(value)
    if hasattr(type(value), "tobytes") and hasattr(value, "nbytes"):
        return hash(value.tobytes()) if is_thorough or value.nbytes <= _LARGE else _UNSEEN
    return None
