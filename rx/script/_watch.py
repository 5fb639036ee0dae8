"""Noticing that an arm changes an object from outside it.

Both arms of a run-time `if` are read, and a kernel's loop is read once, so such a change would
happen whichever way the program goes. An arm can reach an object only by reading a name, and then
the object and all that it holds are remembered, to be compared after each statement.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle
from operator import is_, length_hint
from types import GeneratorType
from typing import Any

from rx.ir import ScriptError
from rx.script._frame import Frame, moment
from rx.script._objects import UNCHANGING, parts_of

_LARGE = 1 << 20  # The bytes of an array that is compared only at the end.
_UNSEEN = object()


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
