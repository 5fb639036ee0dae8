"""Accesses through views, as accesses to the memory that they show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import builders, substitute, to_expr
from rx.arith.nodes import PrimExpr, Var
from rx.ir import UnsupportedError, rewrite
from rx.tir._buffer import Buffer, BufferRegion
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, is_stable, mentions, strides_of, walk
from rx.tir._regions import infer_regions
from rx.tir._stmt import AllocBuffer, Bind, Evaluate, MatchBufferRegion, SBlock, stmt_seq


def resolve_views(func: PrimFunc) -> PrimFunc:
    """Make every access name the very buffer that a parameter or an allocation declares."""
    nodes = walk(func.body)
    views = _Views(func, nodes)
    if all(views.is_declared(node) for node in nodes if isinstance(node, Buffer)):
        return func
    return func.with_body(substitute(rewrite(func.body, views.change), views.sizes))


class _Views:
    def __init__(self, func: PrimFunc, nodes: Sequence[Any]) -> None:
        self.sizes: dict[Var, PrimExpr] = {}  # Those that windows take from their regions.
        self._windows: dict[Var, BufferRegion] = {}
        self._declared = {buffer.data: buffer for buffer in func.buffer_map.values()}
        for node in nodes:
            if isinstance(node, MatchBufferRegion):
                self._windows[node.buffer.data] = node.source
                for var, value in _sizes_of(node):
                    self.sizes |= {var: substitute(value, self.sizes)} if is_stable(value) else {}
            elif isinstance(node, SBlock):  # It comes after its body, whose views it outranks.
                self._declared |= {b.data: b for b in node.alloc_buffers if self._is_new(b, func)}
            elif isinstance(node, AllocBuffer):
                self._declared.setdefault(node.buffer.data, node.buffer)

    @staticmethod
    def _is_new(buffer: Buffer, func: PrimFunc) -> bool:
        return all(buffer.data is not param.data for param in func.buffer_map.values())

    def is_declared(self, buffer: Buffer) -> bool:
        return self._declared.get(buffer.data) is buffer and buffer.data not in self._windows

    def change(self, old: Any, new: Any) -> Any:
        if isinstance(old, Buffer):
            return old
        if isinstance(new, LoadOrStore) and not self.is_declared(new.buffer):
            buffer, indices = self._element(new)
            return new._replace(buffer=buffer, indices=tuple(indices))
        if isinstance(new, AllocBuffer) and not self.is_declared(new.buffer):
            return Evaluate(0)
        if not isinstance(new, SBlock):
            return new
        sizes = (pair for match in new.match_buffers for pair in _sizes_of(match))
        body = stmt_seq(*(Bind(*pair) for pair in sizes if pair[0] not in self.sizes), new.body)
        own = tuple(filter(self.is_declared, new.alloc_buffers))
        block = new._replace(alloc_buffers=own, match_buffers=(), body=body)
        if all(self.is_declared(region.buffer) for region in (*new.reads, *new.writes)):
            return block
        reads, writes = infer_regions(body, new.init, own)
        return block._replace(reads=tuple(reads), writes=tuple(writes))

    def _element(self, access: LoadOrStore) -> tuple[Buffer, Sequence[PrimExpr]]:
        buffer, indices = access.buffer, list(access.indices)
        while buffer.data in self._windows:
            source = self._windows[buffer.data]
            buffer, origin = source.buffer, [rewrite(r.min, self.change) for r in source.region]
            padded = [*[0] * (len(origin) - len(indices)), *indices]
            indices = [low + index for low, index in zip(origin, padded, strict=True)]
        declared = self._declared.get(buffer.data)
        if declared is buffer:
            return buffer, indices
        if declared is None or declared.dtype != buffer.dtype:
            raise UnsupportedError(
                f"`{buffer.name}` is no parameter, no temporary, and no view of one of its dtype",
                span=access.span,
            )
        offset = builders.cast("int64", 0 if buffer.elem_offset is None else buffer.elem_offset)
        for index, stride in zip(indices, strides_of(buffer), strict=True):
            offset += index * to_expr(stride)
        inner = []
        for extent in declared.shape[:0:-1]:
            inner.append(offset % extent)
            offset //= extent
        return declared, [offset, *inner[::-1]][: len(declared.shape)]


def _sizes_of(match: MatchBufferRegion) -> list[tuple[Var, PrimExpr]]:
    pairs = zip(match.buffer.shape[::-1], match.source.region[::-1], strict=False)
    return [(n, part.extent) for n, part in pairs if isinstance(n, Var) and not mentions(n, part)]
