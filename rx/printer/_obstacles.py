"""Reporting everything in a program that another format cannot express, at once."""

from __future__ import annotations

from rx.ir import Node, UnsupportedError

_MOST_PLACES_SHOWN = 5


class Obstacles:
    """Each problem with the places where it occurs."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}
        self._remedies: dict[str, None] = {}

    def add(self, problem: str, owner: Node, value: Node, remedy: str = "") -> None:
        """Note a problem with a value, which the variable `owner` is bound to."""
        span = getattr(value, "span", None) or getattr(owner, "span", None)
        name = f"`{getattr(owner, 'name_hint', 'return')}`"
        self._places.setdefault(problem, {})[f"{name} (line {span.line})" if span else name] = None
        self._remedies[remedy] = None

    def raise_if_any(self, heading: str) -> None:
        lines = []
        for problem, places in self._places.items():
            shown, rest = (
                ", ".join([*places][:_MOST_PLACES_SHOWN]),
                len(places) - _MOST_PLACES_SHOWN,
            )
            lines.append(f"  {problem}, at {shown}" + (f" and {rest} more" if rest > 0 else ""))
        if lines:
            remedy = "; ".join(filter(None, self._remedies))
            raise UnsupportedError("\n".join([f"{heading}:", *lines]), remedy)
