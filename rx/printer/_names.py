"""Distinct names for the variables that are in scope."""

from __future__ import annotations

from collections.abc import Iterable

from rx.printer._literal import as_name


class Names:
    """A name for each key. Names are given up in the reverse of the order of their definition."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.of: dict[object, str] = {}
        self._taken = set(reserved)
        # The last suffix tried for each stem, so that many variables of one name take linear time.
        self._suffixes: dict[str, int] = {}

    def define(self, key: object, hint: str) -> str:
        """Name a key after its hint, unless it has a name."""
        if key in self.of:
            return self.of[key]
        name = stem = as_name(hint)
        while name in self._taken:
            suffix = self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{suffix}"
        self._taken.add(name)
        self.of[key] = name
        return name

    def keep_first(self, count: int) -> None:
        """Forget all later definitions."""
        while len(self.of) > count:
            self._taken.discard(self.of.popitem()[1])
        self._suffixes.clear()
