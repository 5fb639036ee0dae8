"""Feedback on a reader's answer, for notebooks that teach."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from traceback import extract_tb

from rx.ir import Error, MismatchError, display_in_notebook, in_notebook
from rx.printer import mismatch_html, plain_html

__all__ = ["exercise"]

_RIGHT, _WRONG = "#2a8f46", "#c4620a"


@contextmanager
def exercise(hint: str = "") -> Iterator[None]:
    """A `with` block of assertions that says "Correct", or what is wrong and the hint.

    In a notebook the hint is folded, so that running every cell gives nothing away. It raises
    nothing, so that a notebook with unsolved exercises runs to its end. Do not use it in a test,
    which would always pass.
    """
    try:
        yield
    except Exception as error:  # An answer may fail in any way.
        reason = _reason(error)
        html = mismatch_html(error) if isinstance(error, MismatchError) else plain_html(reason)
        _report(_WRONG, f"Not yet.\n{reason}", f"<b>Not yet.</b>{html}")
        if hint:  # An output of its own, which a stored notebook can leave out.
            folded = f"<details><summary>Hint</summary>{escape(hint)}</details>"
            _report(_WRONG, f"Hint: {hint}", folded)
    else:
        _report(_RIGHT, "Correct.", "<b>Correct.</b>")


def _reason(error: Exception) -> str:
    message = str(error).strip()
    if not isinstance(error, (Error, AssertionError)):
        return f"{type(error).__name__}: {message}"
    return message or f"this failed: {extract_tb(error.__traceback__)[-1].line}"


def _report(colour: str, text: str, html: str) -> None:
    if in_notebook():
        style = f"border-left:4px solid {colour};padding:2px 10px;line-height:1.8"
        display_in_notebook(f'<div style="{style}">{html}</div>', text)
    else:
        print(text)
