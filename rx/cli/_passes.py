"""The commands that run passes: `opt`, `fuzz` and `reduce`."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from math import inf
from pathlib import Path
from pkgutil import resolve_name
from runpy import run_path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import rx
from rx.cli._contents import Contents, Programs, as_module, chosen_module
from rx.cli._destination import Destination
from rx.cli._files import (
    FINE,
    WRONG,
    UsageError,
    check_writable,
    is_same_file,
    note,
    read_bytes,
    write_text,
)
from rx.cli._formats import SAVED, SCRIPT, TEXT
from rx.cli._options import (
    FILE,
    MODULE,
    ONNX_ENTRY,
    command,
    flag,
    option,
    output_option,
    refuse_options,
)
from rx.cli._progress import progress
from rx.ir import Error, count, suggest

Test = Callable[["rx.IRModule"], bool]
_PASSES_HELP = "built-in passes, or your own as FILE.py:NAME or MODULE:NAME, which runs that code"


@command(
    option("file", "FILE", nargs="?"),
    option("-p --passes", "A,B", "the passes to run, in order"),
    flag("--verify", "check that each pass keeps the program's results"),
    flag("--diff", "print what each pass changed instead of the result"),
    flag("--time", "report how long each pass took"),
    flag("--list", "list the passes, and exit"),
    MODULE,
    ONNX_ENTRY,
    output_option("the result"),
)
def opt(arguments: Namespace) -> int:
    """Run passes over a script, and print the result."""
    if arguments.list:
        if arguments.file:
            raise UsageError("--list takes no FILE")
        options = "passes verify diff time module entry output"
        refuse_options(arguments, options, "--list only lists the passes")
        _list_passes()
        return FINE
    if arguments.file is None or not arguments.passes:
        raise UsageError("`rx opt` needs a FILE and --passes", "`rx opt --list` shows the passes")
    names = [name.strip() for name in arguments.passes.split(",")]
    passes = [(name, _built_in_pass(name)) for name in names]
    destination = Destination(arguments.output, entry=arguments.entry)
    programs = destination.take(Contents(arguments.file), arguments.module)
    results: Programs = {}
    with _verifying() if arguments.verify else nullcontext():
        for name, program in programs.items():
            is_alone = len(programs) == 1
            where = "" if is_alone else f" on {name}"
            module = _apply(passes, as_module(program), where, arguments)
            if isinstance(program, rx.IRModule):
                results[name] = module
            elif is_alone:
                results[None] = module
            else:  # A function beside modules stays a function, unless it has gained others.
                function, *others = module.by_name.values()
                results[name] = module if others else function
    if arguments.output or not arguments.diff:
        destination.write(results)
    return FINE


def _apply(
    passes: list[tuple[str, Any]], module: rx.IRModule, where: str, arguments: Namespace
) -> rx.IRModule:
    for name, step in passes:
        before, start = module, perf_counter()
        with progress(f"running {name}{where}"):
            module = step(before)
        if before.by_name and not module.by_name:
            problem = f"{name} would leave nothing{where}, since no function is public"
            raise Error(problem, "take `private=True` off the one to keep")
        if arguments.time:
            print(f"{(perf_counter() - start) * 1000:9.1f} ms  {name}{where}", file=sys.stderr)
        if arguments.diff:
            _print_changes(name + where, before, module)
    return module


@contextmanager
def _verifying() -> Iterator[None]:
    with warnings.catch_warnings(), rx.transform.verifying() as verifier:
        warnings.simplefilter("ignore", rx.transform.NotCheckedWarning)
        yield
    for reason in verifier.not_checked:
        note(str(reason))


def _list_passes() -> None:
    passes = rx.transform.pass_summaries()
    width = max(map(len, passes))
    for name, summary in passes.items():
        print(f"{name:<{width}}  {summary}")


def _print_changes(name: str, before: rx.IRModule, after: rx.IRModule) -> None:
    from difflib import unified_diff

    from rx.printer import shown

    old, new = (shown(module).splitlines() for module in (before, after))
    lines = unified_diff(old, new, f"before {name}", f"after {name}", n=2, lineterm="")
    unseen = "nothing" if rx.structural_equal(before, after) else "only the data of constants"
    print("\n".join(lines) or f"{name} changed {unseen}")


@command(
    option("passes", "A,B", _PASSES_HELP),
    option("examples", "FILE", "programs to splice in", nargs="*"),
    option("--seconds", help="how long to search; 60 by default", type=float),
    option("--programs", "N", "stop after so many programs", type=int),
    option("--seed", "N", "0 by default", type=int),
    output_option("the test for a failure"),
)
def fuzz(arguments: Namespace) -> int:
    """Verify passes on generated programs, and reduce the first that fails."""
    from rx.testing import Fuzzer

    seconds, output = arguments.seconds, arguments.output
    for name in ("seconds", "programs"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            raise UsageError(f"--{name} must be above 0")
    if output and output != "-":
        check_writable(output)
        if not output.endswith(".py") or os.path.exists(output):
            raise UsageError(f"the test will not be written to {output}", "name a new .py file")
    a_pass, spelling = _named_passes(arguments.passes)
    examples = [p for path in arguments.examples for p in Contents(path).programs(None).values()]
    fuzzer = Fuzzer(a_pass, spelling, {})
    seconds = seconds or (inf if arguments.programs else 60)
    try:
        with progress(f"fuzzing {arguments.passes}"):
            report = fuzzer.run(seconds, arguments.seed or 0, arguments.programs, examples)
    except KeyboardInterrupt:
        print(fuzzer.report)
        raise
    except rx.transform.VerificationError as error:
        if output:
            write_text(output, vars(error)["test_case"].rstrip())
        raise
    print(report)
    return WRONG if report.is_idle else FINE


@command(
    FILE,
    option("-p --passes", "A,B", f"what fails on it: {_PASSES_HELP}"),
    option(
        "--command",
        "COMMAND",
        "or a command that fails on it, which gets a script's path as its last argument",
    ),
    MODULE,
    output_option("the result"),
)
def shrink(arguments: Namespace) -> int:
    """Shrink a program for as long as passes, or a command, fail on it in the same way."""
    from rx.testing import Reduction, size_of

    if (arguments.passes is None) == (arguments.command is None):
        raise UsageError("`rx reduce` needs either --passes or --command")
    if is_same_file(arguments.file, arguments.output):
        raise UsageError(f"the result would replace {arguments.file}", "write another file")
    destination = Destination(arguments.output, allowed=(SCRIPT, TEXT, SAVED))
    module = chosen_module(arguments)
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

    a_pass, options = as_pass(_named_passes(names)[0]), {"directory": scratch}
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


# The passes that a command line names


def _built_in_pass(name: str) -> Any:
    if maker := rx.transform.pass_maker(name):
        return maker()
    if name[:1].isupper() and name in dir(rx.transform):
        raise UsageError(f"{name} needs arguments", "run it from Python")
    remedy = suggest(name, rx.transform.pass_summaries()) or "`rx opt --list` shows the passes"
    raise UsageError(f"no pass is named {name!r}", remedy)


def _named_passes(names: str) -> tuple[Any, str]:
    """One pass that runs those of a list, and a Python expression for it."""
    passes, spellings = zip(*(_named_pass(name.strip()) for name in names.split(",")), strict=True)
    if len(passes) == 1:
        return passes[0], spellings[0]

    def in_turn(module: rx.IRModule) -> rx.IRModule:  # A `Sequential` would skip some by level.
        return reduce(lambda result, step: step(result), passes, module)

    in_turn.__name__ = names
    return in_turn, "lambda mod: " + reduce(lambda inner, p: f"{p}({inner})", spellings, "mod")


def _named_pass(text: str) -> tuple[Any, str]:
    place, _, name = text.rpartition(":")
    if not place:
        return _built_in_pass(name), f"rx.transform.{name}()"
    is_file = place.endswith(".py")
    if is_file:
        read_bytes(place, 0)
    sys.path.insert(0, str(Path(place).parent) if is_file else "")  # As `python` itself does.
    try:
        defined = run_path(place) if is_file else vars(resolve_name(place))
    except Exception as error:  # The user's code may fail in any way.
        raise UsageError(f"cannot load {place}: {type(error).__name__}: {error}") from None
    if name not in defined or not name.isidentifier():
        raise UsageError(f"{place} defines nothing named {name!r}", suggest(name, defined))
    loader = f"runpy.run_path({place!r})[{name!r}]"
    spelling = loader if is_file else f"importlib.import_module({place!r}).{name}"
    if not isinstance(found := defined[name], type):
        return found, spelling
    try:
        return found(), f"{spelling}()"
    except TypeError as error:
        raise UsageError(f"cannot make {name}: {error}", "name an instance of it") from None
