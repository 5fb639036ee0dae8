"""A run, with each value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import rx
from rx_playground._inputs import arguments_for
from rx_playground._programs import chosen
from rx_playground._replies import MOST_ROWS, cut

_MOST_ELEMENTS = 100


def run(script: str, entry: str, inputs: str, seed: int) -> dict[str, Any]:
    choice = chosen(script, entry)
    arguments, note = arguments_for(choice.function, inputs, seed)
    try:
        trace = rx.trace(choice.module, *arguments, entry=choice.name)
    except rx.Error as error:
        error.message = "\n".join(filter(None, [error.message, note and f"note: {note}"]))
        raise
    names = list(trace)
    rows = [row for name in names[:MOST_ROWS] for row in _rows(name, trace[name])]
    returned = list(_rows("return", trace.result))
    return {
        "note": note,
        "rows": rows[:MOST_ROWS],
        "leftOut": sum(len(part[MOST_ROWS:]) for part in (names, rows, returned)),
        "returned": returned[:MOST_ROWS],
        "firstNonFinite": trace.first_non_finite,
    }


def _rows(name: str, value: Any) -> Iterator[dict[str, str]]:
    if type(value) is tuple and value:
        for index, field in enumerate(value):
            yield from _rows(f"{name}[{index}]", field)
    elif isinstance(value, (np.ndarray, np.generic)):
        text = np.array2string(np.asarray(value), 64, threshold=_MOST_ELEMENTS, separator=", ")
        yield {"name": name, "type": f"{value.dtype}{list(value.shape)}", "value": cut(text)}
    else:
        kind = "shape" if isinstance(value, rx.runtime.ShapeTuple) else type(value).__name__
        yield {"name": name, "type": kind, "value": cut(str(value))}
