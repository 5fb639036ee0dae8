"""`rx diff`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import rx
from rx.cli._files import FINE, WRONG, UsageError, display_name
from rx.cli._formats import as_module, read_program


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("left", metavar="A")
    parser.add_argument("right", metavar="B")


def execute(arguments: Namespace) -> int:
    """Show the first structural difference between two scripts. Variables' names do not count."""
    paths = arguments.left, arguments.right
    if paths == ("-", "-"):
        raise UsageError("only one of the two files can be standard input")
    left, right = map(read_program, paths)
    if isinstance(left, rx.IRModule) or isinstance(right, rx.IRModule):
        left, right = as_module(left), as_module(right)
    try:
        rx.assert_structural_equal(left, right)
    except rx.MismatchError as mismatch:
        print("left is {}, right is {}".format(*map(display_name, paths)))
        print(mismatch)
        return WRONG
    return FINE
