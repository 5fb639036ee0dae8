"""Sparing Python's cycle collector from scanning a large syntax tree again and again."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SHORTEST_TEXT = 10_000  # Characters. A shorter one is gone before it would be scanned again.
_YOUNG_SCANS = 500  # Between two scans of older objects, where Python's default is 10.


@contextmanager
def fewer_rescans(text: str) -> Iterator[None]:
    """While a long text is read, scan old objects less often, and new ones as often as ever.

    The tree lives just long enough to count as old, and so sets off scans of the whole heap,
    which would double the time. A setting that the user's code makes meanwhile stays.
    """
    young, usual, old = gc.get_threshold()
    # A thread that finds the threshold raised leaves it to the thread that raised it.
    if len(text) < _SHORTEST_TEXT or usual >= _YOUNG_SCANS:
        yield
        return
    gc.set_threshold(young, _YOUNG_SCANS, old)
    try:
        yield
    finally:
        young, middle, old = gc.get_threshold()
        if middle == _YOUNG_SCANS:
            gc.set_threshold(young, usual, old)
