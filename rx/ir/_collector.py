"""Keeping Python's cycle collector out of work that builds large trees."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A tree is many objects and no garbage. Scanning it as it grows doubles the time."""
    was_enabled = gc.isenabled()
    if was_enabled:  # Otherwise this could undo another thread's enabling it, for good.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
