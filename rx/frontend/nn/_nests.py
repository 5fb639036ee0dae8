"""Lists, tuples and dicts, in which layers pass their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any


def leaves(nest: Any) -> Iterator[Any]:
    if type(nest) in (list, tuple, dict):
        for item in nest.values() if type(nest) is dict else nest:
            yield from leaves(item)
    else:
        yield nest


def map_leaves(change: Callable[[Any], Any], nest: Any) -> Any:
    if type(nest) is dict:
        return {key: map_leaves(change, item) for key, item in nest.items()}
    if type(nest) in (list, tuple):
        return type(nest)(map_leaves(change, item) for item in nest)
    return change(nest)
