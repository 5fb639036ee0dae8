"""What an editor shows about scripts. Only the server needs pygls."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.lsp._document import *
    from rx.lsp._results import *

    # For the command.
    from rx.lsp._server import serve
else:
    __getattr__, __dir__ = facade(__name__)
