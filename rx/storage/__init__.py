"""A module with its weights, in one file."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.storage._modules import *

    # For rx's other packages.
    from rx.storage._atomic import replacing
    from rx.storage._modules import load_with, save_with
else:
    __getattr__, __dir__ = facade(__name__)
