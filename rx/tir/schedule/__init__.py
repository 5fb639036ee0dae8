"""Schedules: changing the loops of a kernel, step by step, without changing what it computes."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tir.schedule._schedule import *  # isort: skip  # First, since it fills the registry.
    from rx.tir.schedule._instruction import *
    from rx.tir.schedule._queries import *
    from rx.tir.schedule._trace import *
    from rx.tir.schedule._tree import *
    from rx.tir.schedule import analysis as analysis
    from rx.tir.schedule import testing as testing
    from rx.tir.schedule import transform as transform
else:
    __getattr__, __dir__ = facade(__name__)
