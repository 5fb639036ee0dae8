"""One line that tells how a search is going."""

from __future__ import annotations

import sys


class Progress:
    """A terminal or notebook sees the line change. A log gets only its last state."""

    def __init__(self, is_shown: bool) -> None:
        is_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._stream = sys.stdout if is_notebook else sys.stderr
        self._is_shown, self._width = is_shown, 0
        self._is_live = is_notebook or (is_shown and self._stream.isatty())

    def update(self, line: str) -> None:
        if self._is_shown and self._is_live:
            print(f"\r{line:{self._width}}", end="", file=self._stream, flush=True)
            self._width = len(line)

    def finish(self, line: str) -> None:
        if self._is_shown:
            self.update(line)
            print("" if self._is_live else line, file=self._stream, flush=True)
            self._width = 0


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"
