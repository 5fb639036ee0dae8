"""`rx diff`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import rx
from rx.cli._contents import Contents, add_module_option, as_module
from rx.cli._files import FINE, WRONG, UsageError
from rx.ir import count


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("left", metavar="A")
    parser.add_argument("right", metavar="B")
    add_module_option(parser)


def execute(arguments: Namespace) -> int:
    """List every structural difference, with bindings aligned. Variables' names do not count."""
    paths = arguments.left, arguments.right
    if paths == ("-", "-"):
        raise UsageError("only one of the two files can be standard input")
    left, right = map(Contents, paths)
    differences = list(_differences(left, right, arguments.module))
    if differences:
        heading = f"left is {left.label}, right is {right.label}"
        print(f"{heading}: {count(len(differences), 'difference')}", end="\n\n")
        print("\n\n".join(differences))
    return WRONG if differences else FINE


def _differences(left: Contents, right: Contents, wanted: str | None) -> Iterator[str]:
    if bool(left.named) != bool(right.named):  # `--module` is for the file that has names.
        yield from _mismatch(*(f.program(wanted if f.named else None) for f in (left, right)))
        return
    lefts, rights = left.programs(wanted), right.programs(wanted)
    if len(lefts) == len(rights) == 1:
        yield from _mismatch(*lefts.values(), *rights.values())
        return
    for name in left.named | right.named:
        if name in left.named and name in right.named:
            yield from (f"`{name}`: {m}" for m in _mismatch(left.named[name], right.named[name]))
        else:
            yield f"`{name}` is only on the {'left' if name in left.named else 'right'}"


def _mismatch(left: Any, right: Any) -> Iterator[str]:
    if isinstance(left, rx.IRModule) or isinstance(right, rx.IRModule):
        left, right = as_module(left), as_module(right)
    yield from rx.analysis.differences(left, right)
