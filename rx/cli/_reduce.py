"""`rx reduce`"""

from __future__ import annotations

import re
import shlex
import subprocess
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import rx
from rx.cli._contents import Contents, add_module_option, as_module
from rx.cli._destination import Destination
from rx.cli._files import FINE, UsageError, add_output_option, is_same_file, note
from rx.cli._formats import SAVED, SCRIPT, TEXT
from rx.cli._passes import PASSES_HELP, named_passes
from rx.cli._progress import progress
from rx.ir import Error, count

Test = Callable[["rx.IRModule"], bool]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("-p", "--passes", metavar="A,B", help=f"what fails on it: {PASSES_HELP}")
    parser.add_argument(
        "--command",
        metavar="COMMAND",
        help="or a command that fails on it, which gets a script's path as its last argument",
    )
    add_module_option(parser)
    add_output_option(parser, "the result")


def execute(arguments: Namespace) -> int:
    """Shrink a program for as long as passes, or a command, fail on it in the same way."""
    from rx.testing import Reduction, size_of

    if (arguments.passes is None) == (arguments.command is None):
        raise UsageError("`rx reduce` needs either --passes or --command")
    if is_same_file(arguments.file, arguments.output):
        raise UsageError(f"the result would replace {arguments.file}", "write another file")
    destination = Destination(arguments.output, allowed=(SCRIPT, TEXT, SAVED))
    module = as_module(Contents(arguments.file).program(arguments.module))
    with TemporaryDirectory(prefix="rx-reduce-") as scratch:
        if arguments.passes:
            still_fails = _test_of_passes(arguments.passes, module, scratch)
        else:
            still_fails = _test_of_command(arguments.command, module, scratch)
        reduction = Reduction(module, still_fails)
        try:
            with progress("reducing"):
                reduction.run()
        finally:  # Interrupted, it keeps its best.
            destination.write({None: reduction.best})
    before, after = (size_of(each).bindings for each in (module, reduction.best))
    note(f"{count(before, 'binding')} became {after}")
    return FINE


def _test_of_passes(names: str, module: rx.IRModule, scratch: str) -> Test:
    from rx.testing import Check, as_pass, failing_like

    a_pass, options = as_pass(named_passes(names)[0]), {"directory": scratch}
    first = Check(a_pass, module, options)
    if not first.failure:
        raise Error(f"{names} does not fail on this program, so there is nothing to reduce")
    return failing_like(a_pass, first, options)


def _test_of_command(command: str, module: rx.IRModule, scratch: str) -> Test:
    script = Path(scratch, "candidate.py")

    def failure(candidate: rx.IRModule) -> tuple[int, bytes]:
        """The exit code, and the type of the exception if Python died of one."""
        imports = "from rx.script import I, R, T"
        script.write_text(f"{imports}\n\n{candidate.script()}\n", encoding="utf-8")
        words = [*shlex.split(command), str(script)]
        ended = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        traceback = ended.stderr.rpartition(b"Traceback (most recent call last):")
        raised = re.search(rb"(?m)^[\w.]+", traceback[2]) if traceback[1] else None
        return ended.returncode, raised[0] if raised else b""

    try:
        first = failure(module)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot run {command!r}: {error}") from None
    if not first[0]:
        raise Error("the command exits with 0 on this program, so there is nothing to reduce")
    return lambda candidate: failure(candidate) == first
