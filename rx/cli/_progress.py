"""Showing that long work is going on."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic

_INTERVAL = 0.5  # Seconds. Work that ends sooner shows nothing.
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Keep one line with the time so far on a terminal, and erase it at the end."""
    stream = sys.stderr
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    start, done = monotonic(), Event()

    def tick() -> None:
        ending = ""
        while not done.wait(_INTERVAL):
            line = f"{activity[:60]} ... {monotonic() - start:.0f} s"
            print(_ERASE_LINE + line, end="", file=stream, flush=True)
            ending = _ERASE_LINE
        print(ending, end="", file=stream, flush=True)

    ticker = Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
