"""The commands that compare two files: `diff` and `prove`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import rx
from rx.cli._contents import Contents, as_module
from rx.cli._files import FINE, WRONG, UsageError
from rx.cli._options import (
    MODULE,
    command,
    entry_option,
    option,
)
from rx.ir import count


@command(option("left", "A"), option("right", "B"), MODULE)
def diff(arguments: Namespace) -> int:
    """List every structural difference, with bindings aligned. Variables' names do not count."""
    left, right = _both_files(arguments)
    differences = list(_differences(left, right, arguments.module))
    if differences:
        heading = f"left is {left.label}, right is {right.label}"
        print(f"{heading}: {count(len(differences), 'difference')}", end="\n\n")
        print("\n\n".join(differences))
    return WRONG if differences else FINE


def _differences(left: Contents, right: Contents, wanted: str | None) -> Iterator[str]:
    if bool(left.named) != bool(right.named):
        yield from _mismatch(*_one_of_each(left, right, wanted))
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


@command(
    option("left", "A"),
    option("right", "B"),
    MODULE,
    entry_option("compare; main by default"),
    option("--seconds", help="how long the solver may take", type=float),
)
def prove(arguments: Namespace) -> int:
    """Prove that B computes what A does, or show inputs on which it does not."""
    programs = _one_of_each(*_both_files(arguments), arguments.module)
    given = {"entry": arguments.entry, "seconds": arguments.seconds}
    verdict = rx.prove(*programs, **{name: x for name, x in given.items() if x is not None})
    print(verdict)
    return FINE if verdict else WRONG


def _both_files(arguments: Namespace) -> tuple[Contents, Contents]:
    if arguments.left == arguments.right == "-":
        raise UsageError("only one of the two files can be standard input")
    return Contents(arguments.left), Contents(arguments.right)


def _one_of_each(left: Contents, right: Contents, wanted: str | None) -> list[Any]:
    """Where only one file has names, `--module` is for that one."""
    has_names = left.named or right.named
    return [file.program(wanted if file.named or not has_names else None) for file in (left, right)]
