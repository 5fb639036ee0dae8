"""What rx asks of IPython when it runs there. rx never imports IPython itself."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from traceback import extract_tb, format_exception_only, format_list
from typing import Any

_PACKAGE = Path(__file__).parents[1]


def _shell() -> Any:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def in_notebook() -> bool:
    return hasattr(_shell(), "kernel")


def display_in_notebook(html: str, text: str) -> None:
    """Show HTML, with a text to fall back on."""
    _shell().display_pub.publish({"text/html": html, "text/plain": text})


def cell_name(filename: str) -> str:
    """A name such as "Cell In[3]" for the temporary file of a cell; any other name as it is."""
    describe = getattr(getattr(_shell(), "compile", None), "format_code_name", None)
    return " ".join((describe and describe(filename)) or [filename])


def is_internal(filename: str) -> bool:
    """Whether a file is part of rx."""
    return _PACKAGE in Path(filename).parents


def short_traceback(error: BaseException, message: str) -> list[str]:
    """The user's own frames, and then the message."""
    frames = [
        (cell_name(frame.filename), frame.lineno or 0, frame.name, frame.line)
        for frame in extract_tb(error.__traceback__)
        if not is_internal(frame.filename) and "IPython" not in Path(frame.filename).parts
    ]
    if frames and f"--> {frames[-1][0]}:{frames[-1][1]}:" in message:
        frames.pop()  # The message shows that line, with a caret.
    kind = type(error).__name__
    title = kind if os.environ.get("NO_COLOR") else f"\x1b[31m{kind}\x1b[0m"
    lines = [*format_list(frames), f"{title}: {message}"]
    if error.__cause__ is not None:
        lines.append("caused by " + "".join(format_exception_only(error.__cause__)))
    return [line.rstrip("\n") for line in lines]
