"""Searching for fast schedules by timing them, and keeping what was found."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tune._tune import *
    from rx.tune._records import *
    from rx.tune._tasks import *

    # For rx's other packages.
    from rx.tune._records import best_schedule, with_best_schedules
    from rx.tune._machine import Machine
    from rx.tune._tasks import kernels_of
else:
    __getattr__, __dir__ = facade(__name__)
