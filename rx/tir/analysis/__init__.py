"""Questions about loop IR. One engine answers those on bounds and dependences."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tir.analysis._variables import *
    from rx.tir.analysis._summaries import *

    # For rx's other packages.
    from rx.tir.analysis._accesses import Kernel
    from rx.tir.analysis._dependence import conflicts, is_independent, owns, reduces_in_full
    from rx.tir.analysis._memory import Filling, filling_of
    from rx.tir.analysis._memory import pointers_in, stores_through_alias, written_parameters
    from rx.tir.analysis._limits import is_index, may_fail, open_ended
    from rx.tir.analysis._limits import overflows, refuse_long_loops
    from rx.tir.analysis._limits import Ends, ends_from, ends_of, fits, whole_range
    from rx.tir.analysis._ranges import Doubt, doubtful_indices
    from rx.tir.analysis._stages import as_stage, root_of, steps_of
    from rx.tir.analysis._work import work_of
    from rx.tir.analysis._paths import paths_from
else:
    __getattr__, __dir__ = facade(__name__)
