"""The input, output and exit codes that all commands share."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import rx
from rx.ir._errors import Error

FINE, WRONG, USAGE = range(3)


class UsageError(Error):
    """The command line is at fault, and not a program."""

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.message, self.remedy)))


def report(error: BaseException) -> None:
    print(f"error: {str(error) or type(error).__name__}", file=sys.stderr)


def read_bytes(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def read_text(path: str) -> str:
    data = read_bytes(path)
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise Error(f"{display_name(path)} is not UTF-8 text")
    return text


def read_program(path: str) -> Any:
    """The well-formed function, kernel or module in a file."""
    return rx.script.from_source(read_text(path), filename=display_name(path))


def as_module(program: Any) -> rx.IRModule:
    return program if isinstance(program, rx.IRModule) else rx.IRModule.from_expr(program)


def add_output_option(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=f"write {what} to this file")


def write_text(path: str | None, text: str) -> None:
    """Write a script to a file, or else to standard output, in colour on a terminal."""
    from rx.printer._script import coloured

    if path is None or path == "-":
        print(coloured(text))
    else:
        write_bytes(path, f"{text}\n".encode())


def write_bytes(path: str, data: bytes) -> None:
    """Replace a file all at once, so that a failure leaves it as it was."""
    target = Path(path).resolve()
    draft = target.parent / f".{target.name}.{os.getpid()}.tmp"
    try:
        if target.exists() and not target.is_file():  # A pipe or device is not ours to replace.
            target.write_bytes(data)
            return
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
