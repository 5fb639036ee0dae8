"""`rx lsp`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import rx
from rx.cli._files import FINE
from rx.ir import import_extra


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--stdio", action="store_true", help="the only transport; some editors name it"
    )


def execute(_: Namespace) -> int:
    """Serve an editor by the Language Server Protocol, on standard input and output."""
    import_extra("pygls", "lsp")
    from rx.lsp import serve

    serve(rx.__version__)
    return FINE
