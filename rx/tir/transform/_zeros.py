"""A temporary starts as zeros. Here that is written out, for the few that could tell."""

from __future__ import annotations

from typing import Any

from rx.arith import builders
from rx.ir import rewrite
from rx.tir._buffer import Buffer, IterVar
from rx.tir._edit import over_shape
from rx.tir._function import PrimFunc
from rx.tir._inspect import substatements
from rx.tir._stmt import AllocBuffer, BufferStore, SBlock, Stmt, guarded, statements_in, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import is_written_first


def zero_temporaries(func: PrimFunc) -> PrimFunc:
    """Fill with zeros each temporary that may be read before it is written."""
    if not any(map(_declared_by, statements_in(func.body))):
        return func
    kernel = Kernel(func)

    def change(old: Any, new: Any) -> Any:
        fills = [_fill(b) for b in _declared_by(old) if not is_written_first(kernel, b)]
        if not fills or isinstance(new, AllocBuffer):
            return stmt_seq(new, *fills) if fills else new
        reduced = (axis for axis in new.iter_vars if axis.iter_type == IterVar.CommReduce)
        at_start = [builders.equal(axis.var, axis.dom.min) for axis in reduced]
        init = [] if new.init is None else [guarded(at_start, new.init)]
        return new._replace(init=None, body=stmt_seq(*fills, *init, new.body))

    return func.with_body(rewrite(func.body, change, substatements))


def _declared_by(stmt: Stmt) -> tuple[Buffer, ...]:
    if isinstance(stmt, AllocBuffer):
        return (stmt.buffer,)
    return stmt.alloc_buffers if isinstance(stmt, SBlock) else ()


def _fill(buffer: Buffer) -> Stmt:
    return over_shape(buffer.shape, lambda index: BufferStore(buffer, 0, index))
