"""Sparing Python's cycle collector from scanning what lasts again and again."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_SHORTEST_TEXT = 10_000  # Characters. A shorter one is gone before it would be scanned again.
_YOUNG_SCANS = 500  # Between two scans of older objects, where Python's default is 10.
_LOADED_OBJECTS = 100_000  # Between two scans of new objects. Loading the parser makes fewer.


def fewer_rescans(text: str | None = None) -> AbstractContextManager[None]:
    """During a long job, or a long text, scan old objects less often, and new ones as ever.

    Its trees live just long enough to count as old, and so set off scans of the whole heap,
    which would double the time.
    """
    is_short = text is not None and len(text) < _SHORTEST_TEXT
    return nullcontext() if is_short else _with_one_rescan()


@contextmanager
def _with_one_rescan() -> Iterator[None]:
    with _raised(1, _YOUNG_SCANS):
        yield
    # The scan that was put off is this job's. It would stall whatever small one came next.
    young, older = gc.get_threshold()[:2]
    if gc.isenabled() and young and gc.get_count()[1] > older:
        gc.collect(1)


@contextmanager
def lasting() -> Iterator[None]:
    """Count what an import makes as old without scanning it. Hardly any of it is garbage."""
    with _raised(0, _LOADED_OBJECTS):
        yield
        if not gc.get_freeze_count():  # What a user has frozen must stay so.
            gc.freeze()
            gc.unfreeze()  # Into the oldest generation, where garbage is still found.


@contextmanager
def _raised(generation: int, threshold: int) -> Iterator[None]:
    """A setting that the user's code makes meanwhile stays."""

    def change(old: int, new: int) -> None:
        thresholds = list(gc.get_threshold())
        if thresholds[generation] == old:
            thresholds[generation] = new
            gc.set_threshold(*thresholds)

    # A thread that finds the threshold raised leaves it to the thread that raised it.
    usual = gc.get_threshold()[generation]
    if not 0 < usual < threshold:
        yield
        return
    change(usual, threshold)
    try:
        yield
    finally:
        change(threshold, usual)
