"""`rx convert`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rx.cli._contents import Contents, add_module_option
from rx.cli._destination import Destination, add_onnx_entry_option
from rx.cli._files import FINE, UsageError
from rx.cli._formats import SAVED


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a .py, .onnx, .pt2 or saved file")
    parser.add_argument("output", metavar="OUT", help="a .py, .onnx or saved (.rx) file")
    add_module_option(parser)
    add_onnx_entry_option(parser)
    parser.add_argument(
        "--dialect", choices=["rx", "tvm-0.25", "tvm-0.27"], help="who will read the script"
    )


def execute(arguments: Namespace) -> int:
    """Convert between scripts, ONNX, torch.export programs and saved files."""
    destination = Destination(arguments.output, default=SAVED, entry=arguments.entry)
    if arguments.dialect and not destination.is_script:
        raise UsageError("--dialect applies only to scripts", "write a .py file")
    programs = destination.take(Contents(arguments.input), arguments.module)
    destination.write(programs, dialect=arguments.dialect or "rx")
    return FINE
