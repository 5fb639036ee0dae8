"""Schedules: changing the loops of a kernel, step by step, without changing what it computes."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tir.schedule._schedule import *
    from rx.tir.schedule._trace import *
    from rx.tir.schedule._tree import *

    # For rx's other packages.
    from rx.tir.schedule._accesses import Kernel
    from rx.tir.schedule._dependence import conflicts, has_effects, is_private, owns
    from rx.tir.schedule._footprint import hull_of
    from rx.tir.schedule._tree import Path, is_within, paths_from, shared_length
else:
    __getattr__, __dir__ = facade(__name__)
