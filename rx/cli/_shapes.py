"""`rx shapes`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rx.cli._files import FINE, WRONG, report
from rx.cli._formats import as_module, read_program
from rx.cli._sizes import add_dim_option


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    add_dim_option(parser)


def execute(arguments: Namespace) -> int:
    """Print the StructInfo of every binding, and the requirements left for run time."""
    from rx.cli._shape_table import ShapeTable

    table = ShapeTable(as_module(read_program(arguments.file)), arguments.dim)
    print("\n".join(table.lines))
    for failure in table.failures:
        report(failure)
    return WRONG if table.failures else FINE
