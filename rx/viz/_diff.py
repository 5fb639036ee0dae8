"""What a pass or a schedule has changed."""

from __future__ import annotations

from rx.ir import BaseFunc, IRModule, KindError, structural_equal
from rx.printer import changes, side_by_side, unified

__all__ = ["Diff", "diff"]


def diff(before: BaseFunc | IRModule, after: BaseFunc | IRModule) -> Diff:
    """The scripts of two functions or two modules side by side, around the lines that changed."""
    if not any(isinstance(before, k) and isinstance(after, k) for k in (BaseFunc, IRModule)):
        given = " and ".join(type(side).__name__ for side in (before, after))
        raise KindError(f"`diff` takes two functions or two modules, not {given}")
    return Diff(before, after)


class Diff:
    """A table in a notebook. As text, it has `-` for the lines before and `+` for those after."""

    def __init__(self, before: BaseFunc | IRModule, after: BaseFunc | IRModule) -> None:
        self._sides, self._rows = (before, after), list(changes(before, after))

    def _repr_html_(self) -> str | None:
        return side_by_side(self._rows, "before", "after") if any(self._rows) else None

    def __repr__(self) -> str:
        if any(self._rows):
            return unified(self._rows)
        if structural_equal(*self._sides):
            return "no difference"
        return "they differ only in what a script does not show, such as a large constant's values"
