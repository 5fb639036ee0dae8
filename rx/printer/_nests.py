"""Nested calls that would be too deep for Python to read, or exponentially long, on one line."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rx.core import Call, Tuple, TupleGetItem
from rx.ir import post_order
from rx.printer._printer import Printer, Spelling

_NESTING = frozenset((Call, Tuple, TupleGetItem))
_DEEPEST = 32
_MOST_REPEATS = 64

Speller = Callable[[Printer, Any], Spelling[str]]


def nesting(speller: Speller) -> Speller:
    """Make a speller bind the inner calls of such a nest on earlier lines, as parsing would."""

    def spell(p: Printer, expr: Any) -> Spelling[str]:
        if id(expr) in p.nested or _is_unwieldy(p, expr):
            return _unnested(p, expr, speller)
        return speller(p, expr)

    return spell


def _is_unwieldy(p: Printer, root: Any) -> bool:
    level, repeats = _unnamed_parts(p, root), 0
    seen: set[int] = set()
    for _ in range(_DEEPEST):
        if not level:
            return False
        repeats += len(level) + len(seen)
        seen.update(map(id, level))
        repeats -= len(seen)
        if repeats > _MOST_REPEATS:
            break
        level = [part for whole in level for part in _unnamed_parts(p, whole)]
    return True


def _unnamed_parts(p: Printer, expr: Any) -> list[Any]:
    kind = type(expr)
    parts = expr.args if kind is Call else expr.fields if kind is Tuple else (expr.tuple_value,)
    return [part for part in parts if type(part) in _NESTING and id(part) not in p.nested]


def _unnested(p: Printer, root: Any, speller: Speller) -> Spelling[str]:
    if id(root) in p.nested:
        return p.nested[id(root)]
    count = len(p.nested)
    for part in list(post_order(root, partial(_unnamed_parts, p)))[:-1]:
        text = yield part
        if type(part) is not Tuple:  # In normal form, a tuple stays where it is.
            name = p.names.define(object(), "nested")
            p.write(f"{name} = {text}")
            text = name
        p.nested[id(part)] = text
    text = yield from speller(p, root)
    while len(p.nested) > count:
        p.nested.popitem()
    return text
