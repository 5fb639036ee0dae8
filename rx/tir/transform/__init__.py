"""Passes over kernels. What each gives is again a kernel that prints, parses and runs."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.tir.transform._pass import *
    from rx.tir.transform._steps import *
    from rx.tir.transform._gpu_passes import *
    from rx.tir.transform._classic import *

    # For rx's other packages.
    from rx.tir.transform._axes import widen_axes
    from rx.tir.transform._blocks import lower_blocks
    from rx.tir.transform._checks import check_indices, needs_check
    from rx.tir.transform._compact import compact_buffers
    from rx.tir.transform._divergence import check_barriers
    from rx.tir.transform._outlines import outlines_of
    from rx.tir.transform._staging import leaves_barriers_to_lowering
    from rx.tir.transform._launches import Launch, has_threads, launches_in, refuse_barriers_on_host
    from rx.tir.transform._launch_checks import LaunchLimits, check_launch
    from rx.tir.transform._steps import desugared, lower_for_gpu
    from rx.tir.transform._kernel_calls import linked
    from rx.tir.transform._vectors import lower_vectors
    from rx.tir.transform._views import resolve_views
    from rx.tir.transform._registers import accumulate_in_registers
    from rx.tir.transform._guards import hoist_guards
    from rx.tir.transform._inline import inline_temporaries
    from rx.tir.transform._strips import MOST_LANES, split_long_vectors
    from rx.tir.transform._marks import verify_marks
    from rx.tir.transform._zeros import zero_temporaries
    from rx.tir.transform._raise import raise_blocks
else:
    __getattr__, __dir__ = facade(__name__)
