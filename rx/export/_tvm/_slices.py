"""Slices, whose sizes TVM gets right only in the plainest cases."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.arith import to_expr
from rx.core import BlockBuilder, Call, Tuple
from rx.export._tvm._gaps import ascends, known_dims, known_integer

_TO_THE_END = 2**62  # No size is this large.


def _position(builder: BlockBuilder, bound: Any, size: Any) -> Any:
    """A bound as a position from 0 to `size`, if it is sure which."""
    if bound is None:
        return None
    if ascends(builder, size, bound) or ascends(builder, _TO_THE_END, bound):
        return size
    position = bound + size if ascends(builder, bound, -1) else bound
    return position if ascends(builder, 0, position, size) else None


def plain_slice(builder: BlockBuilder, call: Any) -> Call | None:
    """The same slice in a form for which TVM infers what rx does, if there is one.

    It gives a negative size where a slice ends before it begins. For a symbolic size it gives a
    formula that it cannot match with the sizes of other tensors, unless it may trust the bounds.
    """
    x, *bounds = call.args
    dims = known_dims(x)
    if dims is None:
        return call  # type: ignore[no-any-return]
    if not all(isinstance(bound, Tuple) for bound in bounds):
        return None
    rows = list(zip(*(map(known_integer, bound.fields) for bound in bounds), strict=True))
    if all(isinstance(value, int) for axis, *rest in rows for value in (dims[axis], *rest)):
        is_trusted = call.attrs.assume_inbound and any(min(row[1:3]) < 0 for row in rows)
        return None if is_trusted or 0 in known_dims(call) else call
    axes, begins, ends = [], [], []
    for axis, begin, end, *step in rows:
        begin, end = (_position(builder, bound, dims[axis]) for bound in (begin, end))
        if not (ascends(builder, begin, end) and ascends(builder, 1, *step)):
            return None
        axes.append(axis % len(dims))
        begins.append(to_expr(begin))
        ends.append(to_expr(end))
    steps = bounds[3] if len(bounds) > 3 else None
    return op.strided_slice(x, axes, begins, ends, steps, assume_inbound=True)
