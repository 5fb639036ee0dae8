"""IR to text that parses back to an equal node."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.printer._options import *
    from rx.printer._script import *

__getattr__, __dir__ = facade(__name__, "._script", "._options")
