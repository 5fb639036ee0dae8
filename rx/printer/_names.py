"""Distinct names for the variables that are in scope."""

from __future__ import annotations

from collections.abc import Container
from keyword import kwlist

from rx.printer._literal import RESERVED, as_name

_UNUSABLE = frozenset((*kwlist, "__debug__"))


class Names:
    """A name for each key. Names are given up in the reverse of the order of their definition."""

    def __init__(self, *reserved: str) -> None:
        self.of: dict[object, str] = {}
        self._taken = {*RESERVED, *reserved}
        self.class_name = ""
        self.given_up: set[str] = set()
        # The last suffix tried for each stem, so that many variables of one name take linear time.
        self._suffixes: dict[str, int] = {}

    def define(self, key: object, hint: str, avoiding: Container[str] = ()) -> str:
        """Name a key after its hint, unless it has a name."""
        if key in self.of:
            return self.of[key]
        is_usual = hint.isidentifier() and hint.isascii() and hint not in _UNUSABLE
        name = stem = hint if is_usual else as_name(hint)
        if stem[0] == "_" and self.class_name and stem.startswith(f"_{self.class_name}_"):
            name = stem = stem[1:]  # In the class, `_Module__x` is what Python makes of `__x`.
        while name in self._taken or name in avoiding:
            suffix = self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{suffix}"
        self._taken.add(name)
        self.of[key] = name
        return name

    def forget_after(self, count: int, keep_names: bool, outliving: Container[object]) -> None:
        """Forget all but the first definitions, except for the keys in `outliving`."""
        names, kept = self.of, {}
        for _ in range(len(names) - count):
            key, name = names.popitem()
            if keep_names or key in outliving:
                kept[key if key in outliving else object()] = name
            else:
                self._taken.discard(name)
                self.given_up.add(name)
        names.update(kept)
        if not keep_names:
            self._suffixes.clear()
