"""Catching a misspelt name where a name that matches nothing is otherwise allowed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from rx.ir._errors import UnknownNameError


def refuse_misspelt(
    unknown: Iterable[str],
    candidates: Collection[str],
    role: str,
    stem: Callable[[str], str] = str.casefold,
    likeness: float = 0.8,
) -> None:
    """Refuse a name that means nothing, if its stem is nearly that of a candidate."""
    for name in unknown:
        from difflib import get_close_matches

        by_stem = {stem(candidate): candidate for candidate in candidates}
        if close := get_close_matches(stem(name), by_stem, n=1, cutoff=likeness):
            remedy = f"did you mean `{by_stem[close[0]]}`?"
            raise UnknownNameError(f"`{role}` has the unknown name `{name}`", remedy)
