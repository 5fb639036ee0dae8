"""Checking attributes as a call is made, and bringing them to the one form that is stored."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from operator import index
from typing import Any, TypeAlias

from rx.ir._attrs import attr_value
from rx.ir._errors import ArgumentError, KindError, suggest

Ints: TypeAlias = int | Sequence[int]


def integer(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = index(value)
    except TypeError:
        raise KindError(f"`{name}` takes constant integers, not {value!r}") from None
    if least is not None and number < least:
        raise ArgumentError(f"`{name}` must be at least {least}, not {number}")
    return number


def integers(name: str, values: Ints, least: int | None = None) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    items = values if isinstance(values, Iterable) else [values]
    return tuple(integer(name, item, least) for item in items)


def real(name: str, value: Any) -> float:
    number = attr_value(value)
    if not isinstance(number, (int, float)):
        raise KindError(f"`{name}` must be a constant number, not {value!r}")
    return float(number)


def per_axis(name: str, values: Ints, rank: int, least: int = 1) -> tuple[int, ...]:
    """A value for each of `rank` spatial axes, from one for all or one for each."""
    found = integers(name, values, least)
    if len(found) not in (1, rank):
        raise ArgumentError(f"`{name}` needs one value, or one for each of {rank} axes: {found}")
    return found * (rank // len(found))


def per_side(padding: Ints, rank: int) -> tuple[int, ...]:
    """The padding before each spatial axis, then the padding after each."""
    found = integers("padding", padding, 0)
    if len(found) not in (1, rank, 2 * rank):
        raise ArgumentError(
            f"`padding` needs one value, one for each of {rank} axes, or one for each side: {found}"
        )
    return found * (2 * rank // len(found))


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(
            f"`{name}` must be one of {listed}, not {value!r}", suggest(str(value), choices)
        )
    return value
