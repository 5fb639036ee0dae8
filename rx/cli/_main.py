"""Reading the command line, and turning failures into messages and exit codes."""

from __future__ import annotations

import os
import sys
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import rx
from rx.cli import _comparing, _destination, _inspecting, _passes
from rx.cli._files import FINE, USAGE, WRONG, UsageError, report
from rx.cli._options import command, flag
from rx.ir import import_extra


@command(flag("--stdio", "the only transport; some editors name it"))
def _serve(_: Namespace) -> int:
    """Serve an editor by the Language Server Protocol, on standard input and output."""
    import_extra("pygls", "lsp")
    from rx.lsp import serve

    serve(rx.__version__)
    return FINE


_COMMANDS = {
    "check": _inspecting.check,
    "print": _inspecting.normal_form,
    "summary": _inspecting.summary,
    "diff": _comparing.diff,
    "prove": _comparing.prove,
    "shapes": _inspecting.shapes,
    "run": _inspecting.run,
    "opt": _passes.opt,
    "fuzz": _passes.fuzz,
    "reduce": _passes.shrink,
    "convert": _destination.convert,
    "viz": _inspecting.viz,
    "lsp": _serve,
}
# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _StoreOnce(Action):
    """In place of argparse's default, which keeps only the last of an option that is repeated."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None
    ) -> None:
        if values == "":
            raise ArgumentError(self, "is empty")
        if self.option_strings and getattr(namespace, self.dest) is not None:
            raise ArgumentError(self, "is given twice")
        setattr(namespace, self.dest, values)


def _parse(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser(
        prog="rx",
        description="Check, print, compare, run, optimise, reduce and convert Relax programs, and "
        "fuzz passes. A FILE is a script, an .onnx or .pt2 model, or a saved module. Scripts are "
        "read as text, not executed; the FILE `-` is standard input.",
        epilog="Exit codes: 0 fine, 1 wrong or different, 2 usage.",
    )
    parser.add_argument("--version", action="version", version=f"rx {rx.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (options, execute) in _COMMANDS.items():
        own = commands.add_parser(name, help=execute.__doc__, description=execute.__doc__)
        own.set_defaults(execute=execute)
        own.register("action", None, _StoreOnce)
        for add_to in options:
            add_to(own)
        if list(argv[:1]) == [name]:  # Only by itself can a command have options between files.
            return own.parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    if sys.stdout is None:  # It was closed, as by `>&-`, so only the exit code is wanted.
        with open(os.devnull, "w") as sink, redirect_stdout(sink):
            return main(argv)
    try:
        code = _execute(argv)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Python's own last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        print("rx: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (rx.Error, OSError, UnicodeError, MemoryError) as error:
        report(error)
        return USAGE if isinstance(error, UsageError) else WRONG
    return code


def _execute(argv: Sequence[str] | None) -> int:
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
    except SystemExit as ending:
        return USAGE if ending.code else FINE
    return int(arguments.execute(arguments))
