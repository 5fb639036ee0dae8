"""`rx print`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rx.cli._contents import Contents, add_module_option
from rx.cli._destination import Destination
from rx.cli._files import (
    FINE,
    UsageError,
    add_output_option,
    display_name,
    is_same_file,
    read_text,
    refuse_options,
    write_text,
)
from rx.cli._formats import SCRIPT, TEXT, output_format
from rx.cli._layers import add_fold_option, add_layer_option


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    add_module_option(parser)
    parser.add_argument("--ast", action="store_true", help="print the Python syntax tree instead")
    parser.add_argument("--abbreviate", action="store_true", help="leave out large constants")
    add_layer_option(parser)
    add_fold_option(parser, default="none")
    add_output_option(parser, "the text")


def execute(arguments: Namespace) -> int:
    """Print a script in normal form, with every annotation."""
    layer, fold = arguments.layer, arguments.fold
    if (arguments.ast or arguments.abbreviate or layer or fold) and is_same_file(
        arguments.file, arguments.output
    ):
        message = f"this text is not the whole program, so it cannot replace {arguments.file}"
        raise UsageError(message, "write another file")
    if arguments.ast:
        refuse_options(
            arguments, "abbreviate module layer fold", "--ast prints the whole file's syntax"
        )
        output_format(arguments.output or "-", [TEXT], TEXT)
        write_text(arguments.output, _syntax_tree(arguments.file))
    else:
        destination = Destination(arguments.output, allowed=(SCRIPT, TEXT))
        programs = destination.take(Contents(arguments.file), arguments.module)
        options = {"layer": layer, "fold": False if fold is None else fold}
        destination.write(programs, abbreviate=arguments.abbreviate, **options)
    return FINE


def _syntax_tree(path: str) -> str:
    import ast

    import astor

    from rx.ir import ScriptError
    from rx.script import Source

    tree = ast.Module(Source(read_text(path), display_name(path)).statements, [])
    try:
        return str(astor.dump_tree(tree))
    except RecursionError:
        raise ScriptError(f"{display_name(path)} is nested too deeply to print") from None
