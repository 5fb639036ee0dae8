"""A point of the built-in space, as the values of named knobs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class Choices:
    """Answers a space's questions, and notes the other answers that each one has."""

    def __init__(self, given: Mapping[str, Any], prefix: str = "", weight: float = 1) -> None:
        self._given, self._prefix, self._weight = given, prefix, weight
        self.made: dict[str, Any] = {}  # Those that are not the usual ones.
        self._others: list[tuple[float, str, Any]] = []

    def within(self, name: object, weight: float = 1) -> Choices:
        """For the knobs of one part, which matters so much."""
        part = Choices(self._given, f"{self._prefix}{name}.", self._weight * weight)
        part.made, part._others = self.made, self._others
        return part

    def pick(self, name: str, options: Iterable[T], usual: T, weight: float = 1) -> T:
        """One of some options, of which neighbours are alike."""
        name, listed = self._prefix + name, list(dict.fromkeys(options))
        if usual not in listed:
            listed = sorted([*listed, usual])  # type: ignore[type-var]
        wanted = self._given.get(name, usual)
        at = listed.index(wanted if wanted in listed else usual)
        if listed[at] != usual:
            self.made[name] = listed[at]
        self._others += (
            (self._weight * weight / abs(n - at) ** 1.5, name, option)
            for n, option in enumerate(listed)
            if n != at
        )
        return listed[at]

    def neighbours(self) -> Iterator[tuple[float, dict[str, Any]]]:
        """The points that differ in one knob, each with its promise."""
        return ((weight, self.made | {name: value}) for weight, name, value in self._others)
