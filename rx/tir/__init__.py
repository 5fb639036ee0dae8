"""Loop IR: scalar expressions, buffers, statements and kernels."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tir import analysis as analysis
    from rx.tir import schedule as schedule
    from rx.tir import stmt_functor as stmt_functor
    from rx.arith._expr import *
    from rx.arith._build import *
    from rx.tir._buffer import *
    from rx.tir._stmt import *
    from rx.tir._function import *
    from rx.tir._intrinsics import *
    from rx.tir._reduce import *
    from rx.tir._index_map import *
    from rx.tir.schedule import Schedule as Schedule
    from rx.tir.schedule import ScheduleError as ScheduleError
    from rx.tir.schedule import Trace as Trace
else:
    __getattr__, __dir__ = facade(__name__)
