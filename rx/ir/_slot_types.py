"""Checking what a file puts in a node's slots against the annotations of the node's class."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from rx._late import late
from rx.ir._attrs import Attrs
from rx.ir._device import TargetKind
from rx.ir._expr import RelaxExpr
from rx.ir._node import Node

Check = Callable[[Any], bool]

_SAVED_AS = {bool: int, TargetKind: str}
# A call's fields are annotated loosely, to spare its users casts.
_BEHIND_ANY = {"op": RelaxExpr, "attrs": Attrs | None}


@cache
def slot_checks(kind: type[Node]) -> dict[str, Check]:
    """For each slot that is saved, whether a value may be in it."""
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__[:-2]):  # All but Node, whose span is not saved.
        annotations = {k: v for k, v in base.__annotations__.items() if k in kind._state}
        names = {"Var": late.core.Var} | vars(sys.modules[base.__module__])
        hints |= get_type_hints(SimpleNamespace(__annotations__=annotations), names)
    hints |= {slot: hint for slot, hint in _BEHIND_ANY.items() if hints.get(slot) is Any}
    return {slot: _check_for(hint) for slot, hint in hints.items()}


def _check_for(hint: Any) -> Check:
    origin, parts = get_origin(hint), [_check_for(a) for a in get_args(hint) if a is not ...]
    if origin in (Union, UnionType):
        return lambda value: any(check(value) for check in parts)
    if origin is tuple:
        return lambda value: type(value) is tuple and all(map(parts[0], value))
    if origin is dict:
        is_key, is_entry = parts
        return lambda value: (
            type(value) is dict and all(map(is_key, value)) and all(map(is_entry, value.values()))
        )
    classes = object if hint is Any else _SAVED_AS.get(hint, hint)
    return lambda value: isinstance(value, classes)
