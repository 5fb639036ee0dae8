"""The importer of `torch.export` programs and `torch.fx` graphs."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend.torch._program import *
    from rx.frontend.torch._fx import *
    from rx.frontend.torch._importer import Importer as Importer

    # For rx's other packages.
    from rx.frontend.torch._archive import read_archive
else:
    __getattr__, __dir__ = facade(__name__)
