"""The option `--dim n=8`."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Collection

from rx.cli._files import UsageError
from rx.ir import suggest


def add_dim_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dim",
        metavar="NAME=SIZE",
        type=_assignments,
        action="extend",
        default=[],
        help="give a symbolic dimension a value; repeat it, or separate several with commas",
    )


def _assignments(text: str) -> list[tuple[str, int]]:
    pairs = [part.strip().partition("=") for part in text.split(",")]
    if not all(name and size.isdecimal() and int(size) < 2**63 for name, _, size in pairs):
        raise ArgumentTypeError(f"expected a name and a size, as in n=8, not {text!r}")
    return [(name, int(size)) for name, _, size in pairs]


def checked_sizes(given: list[tuple[str, int]], names: Collection[str]) -> dict[str, int]:
    sizes = dict(given)
    for name, size in given:
        if size != sizes[name]:
            raise UsageError(f"--dim gives {name} two sizes, {size} and {sizes[name]}")
        if name not in names:
            known = f"the dimensions are {', '.join(sorted(names))}" if names else "all are fixed"
            raise UsageError(f"no dimension is named {name!r}", suggest(name, names) or known)
    return sizes
