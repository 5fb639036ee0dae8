"""The way from a node down to one of its parts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

__all__ = ["AccessPath"]


class Key(NamedTuple):
    """A step into a dict. A plain string is a step to a field, and an int one into a tuple."""

    key: Any


Step = str | int | Key
# Slots that a user reaches under another name, or without naming them.
_SPELLINGS = {"struct_info_": ".struct_info", "by_name": "", "entries": ""}


class AccessPath:
    """A path such as `<root>.body.blocks[0].bindings[2]`."""

    __slots__ = ("is_missing", "steps")

    def __init__(self, steps: Iterable[Step] = (), is_missing: bool = False) -> None:
        self.steps = tuple(steps)
        self.is_missing = is_missing  # Whether only the other side of a comparison has its end.

    @staticmethod
    def root() -> AccessPath:
        return AccessPath()

    def attr(self, attr_key: str) -> AccessPath:
        return AccessPath((*self.steps, attr_key))

    def array_item(self, index: int) -> AccessPath:
        return AccessPath((*self.steps, index))

    def map_item(self, key: Any) -> AccessPath:
        return AccessPath((*self.steps, Key(key)))

    def array_item_missing(self, index: int) -> AccessPath:
        return AccessPath((*self.steps, index), is_missing=True)

    def map_item_missing(self, key: Any) -> AccessPath:
        return AccessPath((*self.steps, Key(key)), is_missing=True)

    def seen_in(self, root: object) -> AccessPath:
        """The path, marked as missing if all of it but a last item exists in `root`."""
        ends_early = len(self.follow(root)) == len(self.steps)
        return AccessPath(self.steps, ends_early and not isinstance(self.steps[-1], str))

    def follow(self, root: object) -> list[Any]:
        """The values along the path, from `root` on, as far as they exist."""
        values: list[Any] = [root]
        for step in self.steps:
            try:
                if isinstance(step, str):
                    values.append(getattr(values[-1], step))
                else:
                    values.append(values[-1][step.key if isinstance(step, Key) else step])
            except (LookupError, AttributeError):
                break
        return values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AccessPath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        parts = list(map(_spell, self.steps))
        if self.is_missing:
            parts[-1] = f"[<missing:{parts[-1][1:-1]}>]"
        return "<root>" + "".join(parts)


def _spell(step: Step) -> str:
    if isinstance(step, str):
        return _SPELLINGS.get(step, f".{step}")
    return f"[{step.key!r}]" if isinstance(step, Key) else f"[{step}]"
