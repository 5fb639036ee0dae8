"""`rx viz`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import rx
from rx.cli._files import FINE, UsageError, add_output_option, writing
from rx.cli._formats import as_module, read_program
from rx.cli._progress import progress
from rx.ir._errors import ArgumentError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--entry", metavar="NAME", help="the function to draw")
    add_output_option(parser, "a .svg, .png, .pdf or .dot picture")


def execute(arguments: Namespace) -> int:
    """Draw a function's dataflow graph, or without -o print it as DOT."""
    picture = rx.viz.graph(as_module(read_program(arguments.file)), arguments.entry)
    if arguments.output in (None, "-"):
        print(picture.source, end="")
        return FINE
    try:
        with progress(f"drawing {arguments.output}"), writing(arguments.output):
            picture.save(arguments.output)
    except ArgumentError as error:
        raise UsageError(error.message, error.remedy) from None
    return FINE
