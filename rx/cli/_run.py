"""`rx run`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import rx
from rx.cli._contents import Contents, add_module_option, as_module, entry_of
from rx.cli._files import FINE, add_output_option
from rx.cli._formats import ARRAY, ARRAYS, output_format
from rx.cli._progress import progress
from rx.cli._sizes import add_dim_option


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="*",
        help="a .npy file for the next parameter, NAME=FILE.npy, or a .npz file with arrays "
        "named after parameters; with no INPUT at all, the inputs are random",
    )
    add_module_option(parser)
    parser.add_argument("--entry", metavar="NAME", help="the function to run (default: main)")
    parser.add_argument(
        "--random", action="store_true", help="give random values to parameters without an INPUT"
    )
    add_dim_option(parser)
    parser.add_argument("--seed", type=int, help="for the random inputs (default: 0)")
    add_output_option(parser, "the result, as .npy or .npz,")


def execute(arguments: Namespace) -> int:
    """Run a function on NumPy, with inputs from files or random ones."""
    from rx.cli._inputs import arguments_for
    from rx.cli._results import check_savable, save, show

    if arguments.output:
        output_format(arguments.output, (ARRAY, ARRAYS))
    module = as_module(Contents(arguments.file).program(arguments.module))
    entry = entry_of(module, arguments.entry)
    if arguments.output:
        check_savable(arguments.output, module[entry].ret_struct_info)
    function = module[entry]
    names = rx.analysis.output_names(function) if isinstance(function, rx.Function) else None
    values = arguments_for(function, arguments)
    with progress(f"running {entry}"):
        result = rx.run(module, *values, entry=entry)
    if arguments.output:
        save(arguments.output, result, names)
    else:
        show(result, names)
    return FINE
