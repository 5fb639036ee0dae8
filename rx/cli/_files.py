"""The input, output and exit codes that all commands share."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import decode_source
from pathlib import Path

from rx.ir import Error

FINE, WRONG, USAGE = range(3)


class UsageError(Error):
    """The command line is at fault, and not a program."""

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.message, self.remedy)))


def report(error: BaseException) -> None:
    print(f"error: {str(error) or type(error).__name__}", file=sys.stderr)


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def read_bytes(path: str, limit: int = -1) -> bytes:
    if path == "-" and sys.stdin is None:
        raise UsageError("cannot read standard input: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def read_text(path: str) -> str:
    from rx.script import LONGEST_SOURCE

    data = read_bytes(path, LONGEST_SOURCE + 1)
    if len(data) > LONGEST_SOURCE:
        raise Error(f"{display_name(path)} is longer than {LONGEST_SOURCE:,} bytes")
    is_utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # As Windows PowerShell writes.
    try:
        text = data.decode("utf-16") if is_utf16 else decode_source(data)
    except (UnicodeError, SyntaxError, LookupError):
        text = None
    if text is None or "\0" in text:
        raise Error(f"{display_name(path)} is not UTF-8 text")
    return text


def check_writable(path: str) -> None:
    """Find a mistake in the name of an output before the work is done."""
    if os.path.isdir(path):
        raise UsageError(f"cannot write {path}: it is a directory")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise UsageError(f"cannot write {path}: there is no directory {folder}")


def is_same_file(source: str, target: str | None) -> bool:
    """Whether writing to `target` replaces `source`."""
    if target is None or "-" in (source, target):
        return False
    return os.path.isfile(source) and os.path.isfile(target) and os.path.samefile(source, target)


def write_text(path: str | None, text: str) -> None:
    """Write a script to a file, or else to standard output, in colour on a terminal."""
    from rx.printer import coloured

    if path is None or path == "-":
        print(coloured(text))
    else:
        write_bytes(path, f"{text}\n".encode())


def write_bytes(path: str, data: bytes) -> None:
    """Replace a file all at once, so that a failure leaves it as it was."""
    from rx.storage import replacing

    target = Path(path)
    is_stream = target.exists() and not target.is_file()  # A pipe is not ours to replace.
    with writing(path), nullcontext(target) if is_stream else replacing(target) as draft:
        draft.write_bytes(data)


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
