"""Loop IR: scalar expressions, buffers, statements and kernels."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tir import analysis as analysis
    from rx.tir import rules as rules
    from rx.tir import schedule as schedule
    from rx.tir import stmt_functor as stmt_functor
    from rx.tir import transform as transform
    from rx.arith.nodes import *
    from rx.arith.builders import *
    from rx.tir._buffer import *
    from rx.tir._stmt import *
    from rx.tir._function import *
    from rx.tir.intrinsics import *
    from rx.tir._reduce import *
    from rx.tir.calls import *
    from rx.tir.pointers import *
    from rx.tir.vectors import *
    from rx.tir.threads import *
    from rx.tir._index_map import *
    from rx.tir.stmt_functor import ExprFunctor as ExprFunctor
    from rx.tir.stmt_functor import PyStmtExprMutator as PyStmtExprMutator
    from rx.tir.stmt_functor import PyStmtExprVisitor as PyStmtExprVisitor
    from rx.tir.stmt_functor import renew_defs as renew_defs
    from rx.tir._tensor_intrin import *
    from rx.tir.schedule import Schedule as Schedule
    from rx.tir.schedule import ScheduleError as ScheduleError
    from rx.tir.schedule import ScheduleState as ScheduleState
    from rx.tir.schedule import StmtSRef as StmtSRef
    from rx.tir.schedule import SBlockDependenceInfo as SBlockDependenceInfo
    from rx.tir.schedule import SBlockScope as SBlockScope
    from rx.tir.schedule import Trace as Trace

    # For rx's other packages.
    from rx.tir import calls, intrinsics, pointers, special, threads, vectors
    from rx.tir._buffer import ITER_TYPES, USUAL_ALIGNMENT, as_region, as_tuple
    from rx.tir._inspect import Accumulation, as_accumulation, has_effect, is_stable
    from rx.tir._inspect import (
        as_choice,
        counts_through,
        jump_of,
        linear_in,
        mentions,
        operands,
        walk,
    )
    from rx.tir._inspect import DIVISIONS, LoadOrStore, offset_of, returned_value
    from rx.tir._inspect import is_one_element, CHECKED_INDEX, action_of, has_effects, substatements
    from rx.tir._inspect import expressions_of
    from rx.tir._edit import assigned, over_axes, over_shape
    from rx.tir.special import BINARY, on_arrays
    from rx.tir._reduce import identity_of
    from rx.tir.analysis._regions import infer_regions
    from rx.tir._stmt import guarded, in_loops, is_launch, launched, nest_of, statements_in
    from rx.tir._stmt import steps_in
else:
    __getattr__, __dir__ = facade(__name__)
