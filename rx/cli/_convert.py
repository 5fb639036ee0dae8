"""`rx convert`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rx.cli._files import FINE, UsageError
from rx.cli._formats import SAVED, SCRIPT, output_format, read_program, write_program


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a .py, .onnx, .pt2 or saved file")
    parser.add_argument(
        "output", metavar="OUT", help="a .py or .onnx file; any other name is a saved file"
    )
    parser.add_argument(
        "--dialect", choices=["rx", "tvm-0.25", "tvm-0.27"], help="who will read the script"
    )


def execute(arguments: Namespace) -> int:
    """Convert between scripts, ONNX, torch.export programs and saved files."""
    kind = output_format(arguments.output, default=SAVED)
    if arguments.dialect and kind != SCRIPT:
        raise UsageError("--dialect applies only to scripts", "write a .py file")
    options = {"dialect": arguments.dialect} if arguments.dialect else {}
    write_program(arguments.output, kind, read_program(arguments.input), **options)
    return FINE
