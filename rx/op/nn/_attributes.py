"""Checking the attributes of layers, and bringing them to the one form that is stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from rx.ir import ArgumentError, KindError, attr_value
from rx.op._attributes import integer, integers

Ints: TypeAlias = int | Sequence[int]


def at_least(least: int, value: Any, name: str) -> int:
    number = integer(value, name)
    if number < least:
        raise ArgumentError(f"`{name}` must be at least {least}, not {number}")
    return number


def real(value: Any, name: str) -> float:
    number = attr_value(value)
    if not isinstance(number, (int, float)):
        raise KindError(f"`{name}` must be a constant number, not {value!r}")
    return float(number) if float(number) == number else number  # Such as the largest int64.


def per_axis(values: Ints, name: str, rank: int, least: int = 1) -> list[int]:
    """A value for each of `rank` spatial axes, from one for all or one for each."""
    found = [at_least(least, value, name) for value in integers(values, name)]
    if len(found) not in (1, rank):
        raise ArgumentError(f"`{name}` needs one value, or one for each of {rank} axes: {found}")
    return found * (rank // len(found))


def per_side(padding: Ints, rank: int) -> list[int]:
    """The padding before each spatial axis, then the padding after each."""
    found = [at_least(0, value, "padding") for value in integers(padding, "padding")]
    if len(found) not in (1, rank, 2 * rank):
        raise ArgumentError(
            f"`padding` needs one value, one for each of {rank} axes, or one for each side: {found}"
        )
    return found * (2 * rank // len(found))
