"""`rx check`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

import rx
from rx.cli._contents import Contents
from rx.cli._files import FINE, USAGE, WRONG, UsageError, display_name, report
from rx.ir import Error


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+")
    parser.add_argument("-q", "--quiet", action="store_true", help="report only failures")


def execute(arguments: Namespace) -> int:
    """Parse files, infer every shape and check that they are well formed."""
    code = FINE
    for path in arguments.files:
        try:
            contents = Contents(path)
            if not contents.named:  # Reading checks only a script.
                _check(contents.whole)
        except Error as error:
            report(error)
            code = max(code, USAGE if isinstance(error, UsageError) else WRONG)
        else:
            if not arguments.quiet:
                print(f"{display_name(path)}: ok")
    return code


def _check(program: Any) -> None:
    if isinstance(program, rx.IRModule):
        rx.analysis.well_formed(rx.transform.NormalizeGlobalVar()(program))
    elif isinstance(program, rx.Function):
        rx.analysis.well_formed(program)
