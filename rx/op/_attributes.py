"""Checking the plain Python arguments that become a call's attributes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from operator import index
from typing import Any

from rx.ir import BOOL, ArgumentError, KindError, exact_number


def integer(value: Any, name: str, remedy: str = "") -> int:
    try:
        return index(value)
    except TypeError:
        raise KindError(f"`{name}` must be a constant integer, not `{value!r}`", remedy) from None


def optional_integer(value: Any, name: str) -> int | None:
    return None if value is None else integer(value, name)


def integers(values: Any, name: str, remedy: str = "") -> list[int]:
    """A list of constants. One alone is a list of one."""
    is_list = isinstance(values, Iterable) and not hasattr(values, "struct_info_")
    return [integer(value, name, remedy) for value in (values if is_list else [values])]


def flag(value: Any, name: str) -> bool:
    """True or False, which 1, 0 and None may stand for."""
    return exact_number(False if value is None else value, BOOL, f"`{name}`")  # type: ignore[no-any-return]


def choice(value: str, name: str, options: Collection[str]) -> str:
    if value not in options:
        raise ArgumentError(f"`{name}` is {value!r}, but must be one of {list(options)}")
    return value
