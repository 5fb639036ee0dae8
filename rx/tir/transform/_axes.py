"""Indexing by the wide values that fusing an int32 loop with an int64 one casts down."""

from __future__ import annotations

from typing import Any

from rx.arith import builders
from rx.arith.nodes import Cast, PrimExpr, Range, Var
from rx.ir import INT64, rewrite
from rx.tir._buffer import IterVar
from rx.tir._edit import swapped
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, operands, substatements
from rx.tir._stmt import SBlockRealize, statements_in
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.analysis._sweep import facts_of


def widen_axes(func: PrimFunc) -> PrimFunc:
    """Drop each cast of a block's axis that loses nothing, since no analysis sees through one."""
    blocks = (stmt for stmt in statements_in(func.body) if isinstance(stmt, SBlockRealize))
    if not any(_is_narrowed(value) for realize in blocks for value in realize.iter_values):
        return func
    kernel = Kernel(func)

    def is_lossless(realize: SBlockRealize, value: Any) -> bool:
        facts = facts_of(kernel.place(realize).loops, kernel.sizes)
        dim, ends = kernel.dimension(value.value), value.dtype._integer_range
        return facts.proves(dim >= ends.start) and facts.proves(dim < ends.stop)

    def change(old: Any, new: Any) -> Any:
        if not isinstance(old, SBlockRealize):
            return new
        for place, value in enumerate(old.iter_values):
            if _is_narrowed(value) and is_lossless(old, value):
                new = _widened(new, place)
        return new

    return func.with_body(rewrite(func.body, change, substatements))


def _is_narrowed(value: PrimExpr) -> bool:
    return isinstance(value, Cast) and value.value.dtype == INT64


def _widened(realize: Any, place: int) -> Any:
    """Only an index that is the axis itself changes its dtype: arithmetic may wrap around."""
    axes, values = list(realize.block.iter_vars), list(realize.iter_values)
    old, wide = axes[place], Var(axes[place].var.name, INT64)
    narrow = Cast(old.var.dtype, wide)

    def change(_: Any, new: Any) -> Any:
        if not isinstance(new, LoadOrStore):
            return new
        return new._replace(indices=tuple(wide if x is narrow else x for x in new.indices))

    start, extent = (builders.cast(INT64, end) for end in (old.dom.min, old.dom.extent))
    axes[place] = IterVar(Range.from_min_extent(start, extent), wide, old.iter_type)
    values[place] = values[place].value
    block = swapped(realize.block._replace(iter_vars=tuple(axes)), {old.var: narrow})
    block = with_inferred_regions(rewrite(block, change, operands))
    return realize._replace(iter_values=tuple(values), block=block)
