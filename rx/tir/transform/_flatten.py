"""Buffers of one dimension."""

from __future__ import annotations

from typing import Any

from rx.arith import to_expr
from rx.arith.builders import const
from rx.arith.nodes import PrimExpr, Ramp
from rx.ir import rewrite
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, length_of, offset_of, operands, strides_of
from rx.tir._stmt import DeclBuffer, SBlock, statements_in, stmt_seq
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._vectors import lower_vectors
from rx.tir.transform._views import resolve_views


def flatten_buffer(func: PrimFunc) -> PrimFunc:
    """Give each access one index. A parameter keeps its shape, and gets a flat view."""
    func = resolve_views(lower_vectors(func))
    if any(isinstance(stmt, SBlock) for stmt in statements_in(func.body)):
        func = lower_blocks(func)
    flat: dict[Buffer, Buffer] = {}

    def flattened(buffer: Buffer) -> Buffer:
        if buffer not in flat:
            shape = (to_expr(length_of(buffer), _index_dtype(buffer)),)
            flat[buffer] = buffer._replace(shape=shape, strides=(), axis_separators=())
        return flat[buffer]

    def change(old: Any, new: Any) -> Any:
        buffer = getattr(old, "buffer", None)
        if buffer is None or (len(buffer.shape) == 1 and not buffer.strides):
            return new
        if isinstance(new, LoadOrStore):
            index = _flat_index(new, _index_dtype(buffer))
            return new._replace(buffer=flattened(buffer), indices=(index,))
        return new._replace(buffer=flattened(buffer))

    body = rewrite(func.body, change, operands)
    views = (DeclBuffer(flat[buffer]) for buffer in func.buffer_map.values() if buffer in flat)
    return func.with_body(stmt_seq(*views, body))


def _flat_index(access: LoadOrStore, dtype: str) -> PrimExpr:
    if not access.indices or (last := access.indices[-1]).dtype.lanes == 1:
        return to_expr(offset_of(access), dtype)
    base = last.base if isinstance(last, Ramp) else const(0)
    start = to_expr(offset_of(access._replace(indices=(*access.indices[:-1], base))), dtype)
    step = to_expr(strides_of(access.buffer)[-1], dtype)
    if isinstance(last, Ramp):
        return Ramp(start, last.stride * step, last.lanes)
    return start + last * step


def _index_dtype(buffer: Buffer) -> str:
    """int32, unless the buffer's sizes are wider, or their product is known not to fit."""
    length = length_of(buffer)
    is_long = isinstance(length, int) and length >= 2**31
    return "int64" if is_long or any(n.dtype.bits > 32 for n in buffer.shape) else "int32"
