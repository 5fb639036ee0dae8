"""`rx summary`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import rx
from rx.cli._contents import Contents, add_module_option, as_module, entry_of
from rx.cli._files import FINE
from rx.cli._layers import add_layer_option
from rx.cli._progress import progress
from rx.cli._sizes import add_dim_option, checked_sizes


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    add_module_option(parser)
    parser.add_argument("--entry", metavar="NAME", help="the function to describe (default: main)")
    add_layer_option(parser)
    add_dim_option(parser)


def execute(arguments: Namespace) -> int:
    """List a function's inputs, outputs, operators, layers, parameters, FLOPs and peak memory."""
    from rx.arith import variables_in

    module = as_module(Contents(arguments.file).program(arguments.module))
    entry = entry_of(module, arguments.entry)
    sizes = checked_sizes(arguments.dim, {size.name for size in variables_in(module[entry])})
    with progress("counting"):
        summary = rx.summary(module, entry, sizes=sizes, layer=arguments.layer)
    print(summary)
    return FINE
