"""`rx prove`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import rx
from rx.cli._contents import Contents, add_module_option
from rx.cli._files import FINE, WRONG, UsageError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("before", metavar="A")
    parser.add_argument("after", metavar="B")
    add_module_option(parser)
    parser.add_argument("--entry", metavar="NAME", help="the function to compare; main by default")
    parser.add_argument("--seconds", type=float, help="how long the solver may take")


def execute(arguments: Namespace) -> int:
    """Prove that B computes what A does, or show inputs on which it does not."""
    paths = arguments.before, arguments.after
    if paths == ("-", "-"):
        raise UsageError("only one of the two files can be standard input")
    files = list(map(Contents, paths))
    has_names = any(file.named for file in files)  # `--module` is for those that have.
    programs = (f.program(arguments.module if f.named or not has_names else None) for f in files)
    given = {"entry": arguments.entry, "seconds": arguments.seconds}
    verdict = rx.prove(*programs, **{name: x for name, x in given.items() if x is not None})
    print(verdict)
    return FINE if verdict else WRONG
