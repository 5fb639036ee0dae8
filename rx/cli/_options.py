"""How a command states its options, and those that several commands have."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from rx.cli._files import UsageError
from rx.ir import suggest

Option = Callable[[ArgumentParser], object]
Execute = Callable[[Namespace], int]


class Command(NamedTuple):
    """execute: It gives the exit code, and its docstring describes the command."""

    options: tuple[Option, ...]
    execute: Execute


def command(*options: Option) -> Callable[[Execute], Command]:
    return lambda execute: Command(options, execute)


def option(names: str, metavar: str | None = None, help: str | None = None, **more: Any) -> Option:
    return lambda parser: parser.add_argument(*names.split(), metavar=metavar, help=help, **more)


def flag(names: str, help: str) -> Option:
    return lambda parser: parser.add_argument(*names.split(), action="store_true", help=help)


def output_option(what: str) -> Option:
    return option("-o --output", "FILE", f"write {what} to this file")


def entry_option(purpose: str) -> Option:
    return option("--entry", "NAME", f"the function to {purpose}")


def fold_option(default: str) -> Option:
    return option(
        "--fold",
        "WHICH",
        "show layers as single calls: auto for as many as it takes to fit a page, none, "
        f"a depth, or names such as 'h.*.mlp,embeddings' (default: {default})",
        type=_fold,
    )


def _fold(text: str) -> bool | int | list[str]:
    if text in ("auto", "none"):
        return text == "auto"
    return int(text) if text.isdecimal() else text.split(",")


def _assignments(text: str) -> list[tuple[str, int]]:
    pairs = [part.strip().partition("=") for part in text.split(",")]
    if not all(name and size.isdecimal() and int(size) < 2**63 for name, _, size in pairs):
        raise ArgumentTypeError(f"expected a name and a size, as in n=8, not {text!r}")
    return [(name, int(size)) for name, _, size in pairs]


FILE = option("file", "FILE")
MODULE = option("--module", "NAME", "take only this module, or top-level function, of the file")
ONNX_ENTRY = entry_option("write as an ONNX model")
LAYER = option("--layer", "NAME", "take only a layer such as encoder.layer.0")
DIM = option(
    "--dim",
    "NAME=SIZE",
    "give a symbolic dimension a value; repeat it, or separate several with commas",
    type=_assignments,
    action="extend",
    default=[],
)


def checked_sizes(given: list[tuple[str, int]], names: Collection[str]) -> dict[str, int]:
    sizes = dict(given)
    for name, size in given:
        if size != sizes[name]:
            raise UsageError(f"--dim gives {name} two sizes, {size} and {sizes[name]}")
        if name not in names:
            known = f"the dimensions are {', '.join(sorted(names))}" if names else "all are fixed"
            raise UsageError(f"no dimension is named {name!r}", suggest(name, names) or known)
    return sizes


def refuse_options(arguments: Namespace, options: str, reason: str) -> None:
    """Refuse any of some options that was given, since it would have no effect."""
    for name in options.split():
        value = getattr(arguments, name)
        if value is not False and value not in (None, []):
            raise UsageError(f"--{name} has no effect, since {reason}")
