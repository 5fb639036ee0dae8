"""The schedule, which is all the families of steps together."""

from rx.tir.schedule._blockize import BlockizeSteps
from rx.tir.schedule._cache import CacheSteps
from rx.tir.schedule._cache_at import CacheAtSteps
from rx.tir.schedule._compute_at import ComputeAtSteps
from rx.tir.schedule._declarations import DeclarationSteps
from rx.tir.schedule._inline import InlineSteps
from rx.tir.schedule._layout import LayoutSteps
from rx.tir.schedule._loops import LoopSteps
from rx.tir.schedule._order import OrderSteps
from rx.tir.schedule._padding import PaddingSteps
from rx.tir.schedule._products import ProductSteps
from rx.tir.schedule._queries import QuerySteps
from rx.tir.schedule._reduction import ReductionSteps
from rx.tir.schedule._reindex import ReindexSteps
from rx.tir.schedule._rolling import RollingSteps
from rx.tir.schedule._sampling import SamplingSteps
from rx.tir.schedule._tensorize import TensorizeSteps

__all__ = ["Schedule"]


class Schedule(
    BlockizeSteps,
    CacheAtSteps,
    CacheSteps,
    ComputeAtSteps,
    InlineSteps,
    LayoutSteps,
    DeclarationSteps,
    LoopSteps,
    OrderSteps,
    PaddingSteps,
    ProductSteps,
    QuerySteps,
    ReductionSteps,
    ReindexSteps,
    RollingSteps,
    SamplingSteps,
    TensorizeSteps,
):
    """Changes the loops of a module's kernels, one step at a time. `mod` is the result so far.

    A step that could change what a kernel computes raises `ScheduleError`, and changes nothing.
    """
