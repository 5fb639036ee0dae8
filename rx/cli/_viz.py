"""`rx viz`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import rx
from rx.cli._contents import Contents, add_module_option, as_module, entry_of
from rx.cli._files import FINE, add_output_option, writing
from rx.cli._formats import PICTURE, output_format
from rx.cli._layers import add_fold_option, add_layer_option
from rx.cli._progress import progress


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    add_module_option(parser)
    parser.add_argument("--entry", metavar="NAME", help="the function to draw")
    add_layer_option(parser)
    add_fold_option(parser, default="auto")
    add_output_option(parser, "a .svg, .png, .pdf or .dot picture")


def execute(arguments: Namespace) -> int:
    """Draw a function's dataflow graph, or without -o print it as DOT."""
    is_to_file = arguments.output not in (None, "-")
    if is_to_file:
        output_format(arguments.output, [PICTURE])
    module = as_module(Contents(arguments.file).program(arguments.module))
    entry, fold = (
        entry_of(module, arguments.entry),
        True if arguments.fold is None else arguments.fold,
    )
    picture = rx.viz.graph(module, entry, layer=arguments.layer, fold=fold)
    if is_to_file:
        with progress(f"drawing {arguments.output}"), writing(arguments.output):
            picture.save(arguments.output)
    else:
        print(picture.source, end="")
    return FINE
