"""Noticing that an arm changes an object from outside it.

Both arms of a run-time `if` are read, and a kernel's loop is read once, so such a change would
happen whichever way the program goes. An arm can reach an object only by reading a name, and then
the object and all that it holds are remembered, to be compared after each statement.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from operator import is_, length_hint
from types import BuiltinMethodType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from rx.ir._errors import ScriptError
from rx.ir._node import Node
from rx.script._frame import Frame, moment

UNCHANGING = (Node, int, float, str, bytes, range, type, ModuleType, type(None))
_LARGEST_ARRAY = 1 << 20  # bytes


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
                parts = _parts(value)
                self._states[id(value)] = name, value, parts, _progress(value)
                pending += parts

    def check(self) -> None:
        for name, value, parts, progress in self._states.values():
            now = _parts(value)
            if (
                len(now) != len(parts)
                or not all(map(is_, now, parts))
                or _progress(value) != progress
            ):
                self._states.clear()
                raise ScriptError(
                    f"this changes the {type(value).__name__} in `{name}`, inside {self._place}",
                    "assign a number, tensor or tuple to a name there, and change it afterwards",
                )


def _parts(value: Any) -> tuple[Any, ...]:
    if isinstance(value, dict):
        return *value, *value.values()
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return tuple(value)
    if isinstance(value, (MethodType, BuiltinMethodType)):
        return value.__self__, getattr(value, "__func__", None)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    if package == "rx":
        return (getattr(value, "defaults", None),)  # Those of a helper in the script.
    if isinstance(value, FunctionType):
        return () if package in sys.stdlib_module_names else tuple(_reach(value))
    return tuple(getattr(value, "__dict__", {}).values())


def _reach(function: FunctionType) -> Iterator[Any]:
    yield function.__defaults__
    yield from map(function.__globals__.get, function.__code__.co_names)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The name has no value yet.
            yield None


def _progress(value: Any) -> object:
    """The state that lies in no parts: an iterator's position, or an array's elements."""
    if isinstance(value, GeneratorType):
        frame = value.gi_frame
        return frame and (frame.f_lasti, *map(id, frame.f_locals.values()))
    if isinstance(value, (enumerate, zip, map, filter)):  # Pickling shows the iterators inside.
        return [_progress(part) for part in value.__reduce__()[1]]
    if isinstance(value, Iterator):
        return length_hint(value)
    is_array = hasattr(type(value), "tobytes") and getattr(value, "nbytes", 0) <= _LARGEST_ARRAY
    return value.tobytes() if is_array else None
