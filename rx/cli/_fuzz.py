"""`rx fuzz`"""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from math import inf

import rx
from rx.cli._contents import Contents
from rx.cli._files import FINE, WRONG, UsageError, add_output_option, check_writable, write_text
from rx.cli._passes import PASSES_HELP, named_passes
from rx.cli._progress import progress


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("passes", metavar="A,B", help=PASSES_HELP)
    parser.add_argument("examples", metavar="FILE", nargs="*", help="programs to splice in")
    parser.add_argument("--seconds", type=float, help="how long to search; 60 by default")
    parser.add_argument("--programs", type=int, metavar="N", help="stop after so many programs")
    parser.add_argument("--seed", type=int, metavar="N", help="0 by default")
    add_output_option(parser, "the test for a failure")


def execute(arguments: Namespace) -> int:
    """Verify passes on generated programs, and reduce the first that fails."""
    from rx.testing import Fuzzer

    seconds, output = arguments.seconds, arguments.output
    for option in ("seconds", "programs"):
        if (value := getattr(arguments, option)) is not None and not value > 0:
            raise UsageError(f"--{option} must be above 0")
    if output and output != "-":
        check_writable(output)
        if not output.endswith(".py") or os.path.exists(output):
            raise UsageError(f"the test will not be written to {output}", "name a new .py file")
    a_pass, spelling = named_passes(arguments.passes)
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
