"""What all replies share: errors as text, and limits on what the page has to show."""

from __future__ import annotations

from traceback import extract_tb, format_exception_only, format_list
from typing import Any

import rx

PASS_FILE = "my_pass.py"
MOST_ROWS = 1_000
LONGEST_TEXT = 20_000  # Characters of an error, a value, or what is printed.
_LONGEST_SCRIPT = 2_000_000  # Characters.


def cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}\n(and more)"


def described(error: BaseException) -> str:
    """An error, after the lines of the user's own pass that led to it."""
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename == PASS_FILE]
    text = str(error) if isinstance(error, rx.Error) else "".join(format_exception_only(error))
    return cut("".join([*format_list(frames), text]).rstrip())


def script_of(program: Any, abbreviate: bool = False) -> str:
    text: str = program.script(abbreviate=abbreviate, concise=True)
    if len(text) > _LONGEST_SCRIPT:
        message = (
            f"the script has {len(text):,} characters, and at most {_LONGEST_SCRIPT:,} are shown"
        )
        raise rx.UnsupportedError(message, "use the command `rx` for a program of this size")
    return text
