"""A mark on a loop is a wish. It holds only if it cannot change what the kernel computes."""

from __future__ import annotations

from typing import Any

from rx.ir import rewrite
from rx.tir._function import PrimFunc
from rx.tir._inspect import substatements
from rx.tir._stmt import For, ForKind, Stmt, statements_in
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import is_independent, is_sum_over


def verify_marks(func: PrimFunc) -> PrimFunc:
    """Make serial each parallel or vectorized loop whose iterations may depend on each other."""
    if not any(map(_is_marked, statements_in(func.body))):
        return func
    kernel = Kernel(func)

    def change(old: Any, new: Any) -> Any:
        if not _is_marked(old) or is_independent(kernel, old):
            return new
        has_lanes = old.kind == ForKind.VECTORIZED and is_sum_over(kernel, old)
        return new if has_lanes else new._replace(kind=int(ForKind.SERIAL))

    return func.with_body(rewrite(func.body, change, substatements))


def _is_marked(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind in (ForKind.PARALLEL, ForKind.VECTORIZED)
