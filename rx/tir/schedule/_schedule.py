"""The schedule, which is all the families of steps together."""

from rx.tir.schedule._annotations import AnnotationSteps
from rx.tir.schedule._block_layout import BlockLayoutSteps
from rx.tir.schedule._blockize import BlockizeSteps
from rx.tir.schedule._cache import CacheSteps
from rx.tir.schedule._cache_at import CacheAtSteps
from rx.tir.schedule._cache_index import CacheIndexSteps
from rx.tir.schedule._compute_at import ComputeAtSteps
from rx.tir.schedule._declarations import DeclarationSteps
from rx.tir.schedule._decompose_padding import DecomposePaddingSteps
from rx.tir.schedule._inline import InlineSteps
from rx.tir.schedule._kinds import KindSteps
from rx.tir.schedule._layout import LayoutSteps
from rx.tir.schedule._loops import LoopSteps
from rx.tir.schedule._merge import MergeSteps
from rx.tir.schedule._pad_einsum import PadEinsumSteps
from rx.tir.schedule._partition import PartitionSteps
from rx.tir.schedule._prepare import PrepareSteps
from rx.tir.schedule._products import ProductSteps
from rx.tir.schedule._queries import QuerySteps
from rx.tir.schedule._reduction import ReductionSteps
from rx.tir.schedule._reindex import ReindexSteps
from rx.tir.schedule._reorder import ReorderSteps
from rx.tir.schedule._rfactor import RFactorSteps
from rx.tir.schedule._rolling import RollingSteps
from rx.tir.schedule._sampling import SamplingSteps
from rx.tir.schedule._spread import SpreadSteps
from rx.tir.schedule._state import StateSteps
from rx.tir.schedule._storage import StorageSteps
from rx.tir.schedule._tensorize import TensorizeSteps
from rx.tir.schedule._totals import TotalsSteps

__all__ = ["Schedule"]


class Schedule(
    AnnotationSteps,
    BlockLayoutSteps,
    BlockizeSteps,
    CacheAtSteps,
    CacheIndexSteps,
    CacheSteps,
    ComputeAtSteps,
    DeclarationSteps,
    DecomposePaddingSteps,
    InlineSteps,
    KindSteps,
    SpreadSteps,
    LayoutSteps,
    LoopSteps,
    MergeSteps,
    PadEinsumSteps,
    PartitionSteps,
    PrepareSteps,
    ProductSteps,
    QuerySteps,
    ReductionSteps,
    ReindexSteps,
    ReorderSteps,
    RollingSteps,
    RFactorSteps,
    SamplingSteps,
    StateSteps,
    StorageSteps,
    TensorizeSteps,
    TotalsSteps,
):
    """Changes the loops of a module's kernels, one step at a time. `mod` is the result so far.

    A step that could change what a kernel computes raises `ScheduleError`, and changes nothing.
    """
