"""Pictures of programs."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.viz._graph import *
    from rx.viz._diff import *
    from rx.viz._threads import *
else:
    __getattr__, __dir__ = facade(__name__)
