"""`rx print`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rx.cli._files import FINE, add_output_option, display_name, read_text, write_text
from rx.cli._formats import read_program


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--ast", action="store_true", help="print the Python syntax tree instead")
    parser.add_argument("--abbreviate", action="store_true", help="leave out large constants")
    add_output_option(parser, "the text")


def execute(arguments: Namespace) -> int:
    """Print a script in normal form, with every annotation."""
    if arguments.ast:
        text = _syntax_tree(arguments.file)
    else:
        text = read_program(arguments.file).script(abbreviate=arguments.abbreviate)
    write_text(arguments.output, text)
    return FINE


def _syntax_tree(path: str) -> str:
    import ast

    import astor

    from rx.ir._errors import ScriptError
    from rx.script._source import Source

    tree = ast.Module(Source(read_text(path), display_name(path)).statements, [])
    try:
        return str(astor.dump_tree(tree))
    except RecursionError:
        raise ScriptError(f"{display_name(path)} is nested too deeply to print") from None
