"""The importer of `torch.export` programs."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend.torch._program import *

    # For rx's other packages.
    from rx.frontend.torch._archive import read_archive
else:
    __getattr__, __dir__ = facade(__name__)
