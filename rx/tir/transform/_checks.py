"""Checks for the indices that are not proved."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx.arith.builders import cast
from rx.arith.nodes import Call
from rx.ir import INT64, rewrite
from rx.tir._buffer import BufferRegion
from rx.tir._function import PrimFunc
from rx.tir._inspect import CHECKED_INDEX, action_of, operands
from rx.tir.analysis._ranges import Doubt, Site, doubtful_indices


def check_indices(func: PrimFunc, sites: Iterable[Site] | None = None) -> PrimFunc:
    """Put `T.checked_index` around each index that may be out of range, or else the given ones."""
    axes: dict[int, set[int]] = {}
    for access, axis in (site for site, _ in doubtful_indices(func)) if sites is None else sites:
        axes.setdefault(id(access), set()).add(axis)

    def change(old: Any, new: Any) -> Any:
        if id(old) not in axes:
            return new
        indices = list(new.indices)
        for axis in axes[id(old)]:
            args = indices[axis], cast(INT64, old.buffer.shape[axis]), action_of(old), axis
            indices[axis] = Call(indices[axis].dtype, CHECKED_INDEX, args, old.span)
        return new._replace(indices=tuple(indices))

    return func.with_body(rewrite(func.body, change, _code)) if axes else func


def needs_check(func: PrimFunc, doubt: Doubt, checked: bool) -> bool:
    """Without `checked`, an author is trusted with an index that a condition may save."""
    # rx and TVM mark the kernels that they generate, and those are always checked.
    is_generated = any(key.endswith(".noalias") for key in func.attrs)
    return checked or is_generated or doubt is not Doubt.SOMETIMES


def _code(node: Any) -> list[Any]:
    """A block's regions may share nodes with its code, and stay as they are."""
    return [part for part in operands(node) if not isinstance(part, BufferRegion)]
