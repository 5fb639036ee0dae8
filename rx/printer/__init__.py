"""IR to text that parses back to an equal node."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.printer._script import *
    from rx.printer._options import *
else:
    __getattr__, __dir__ = facade(__name__)
