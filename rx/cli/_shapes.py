"""`rx shapes`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rx.cli._contents import Contents, add_module_option, as_module
from rx.cli._files import FINE, WRONG, report
from rx.cli._sizes import add_dim_option, checked_sizes


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    add_module_option(parser)
    add_dim_option(parser)


def execute(arguments: Namespace) -> int:
    """Print the StructInfo of every binding, and the requirements left for run time."""
    from rx.cli._shape_table import ShapeTable, dimensions_in

    programs = Contents(arguments.file).programs(arguments.module)
    modules = {name: as_module(program) for name, program in programs.items()}
    known = {var.name for module in modules.values() for var in dimensions_in(module)}
    sizes = checked_sizes(arguments.dim, known)
    tables = {name: ShapeTable(module, sizes) for name, module in modules.items()}
    heading = "# {}\n" if len(tables) > 1 else ""
    print("\n\n".join(heading.format(name) + "\n".join(t.lines) for name, t in tables.items()))
    failures = [failure for table in tables.values() for failure in table.failures]
    for failure in failures:
        report(failure)
    return WRONG if failures else FINE
