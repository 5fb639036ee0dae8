"""Default schedules: rules that are made of ordinary steps."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tir.rules import cpu as cpu
    from rx.tir.rules import gpu as gpu
    from rx.tir.rules._apply import *
    from rx.tir.rules._processor import *

    # For rx's other packages.
    from rx.tir.rules._apply import Rule, first_that_fits, is_scheduled
    from rx.tir.rules._nest import Nest
    from rx.tir.rules._tiling import Tiling, tilings
else:
    __getattr__, __dir__ = facade(__name__)
