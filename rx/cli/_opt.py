"""`rx opt`"""

from __future__ import annotations

import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter
from typing import Any

import rx
from rx.cli._contents import Contents, Programs, add_module_option, as_module
from rx.cli._destination import Destination, add_onnx_entry_option
from rx.cli._files import FINE, UsageError, add_output_option, note, refuse_options
from rx.cli._passes import built_in_pass
from rx.cli._progress import progress


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?")
    parser.add_argument("-p", "--passes", metavar="A,B", help="the passes to run, in order")
    parser.add_argument(
        "--verify", action="store_true", help="check that each pass keeps the program's results"
    )
    parser.add_argument(
        "--diff", action="store_true", help="print what each pass changed instead of the result"
    )
    parser.add_argument("--time", action="store_true", help="report how long each pass took")
    parser.add_argument("--list", action="store_true", help="list the passes, and exit")
    add_module_option(parser)
    add_onnx_entry_option(parser)
    add_output_option(parser, "the result")


def execute(arguments: Namespace) -> int:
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
    passes = [(name, built_in_pass(name)) for name in names]
    destination = Destination(arguments.output, entry=arguments.entry)
    programs = destination.take(Contents(arguments.file), arguments.module)
    results: Programs = {}
    with _verifying() if arguments.verify else nullcontext():
        for name, program in programs.items():
            is_alone = len(programs) == 1
            module = _apply(
                passes, as_module(program), "" if is_alone else f" on {name}", arguments
            )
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
