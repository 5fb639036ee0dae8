"""Cutting shared and local buffers down to what a block or a thread uses at one time.

A schedule leaves them as large as the arrays that they cache. Their scope already says who has a
copy, so only the serial loops around them need a proof.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

from rx.arith import Dim, atoms, normal_form, terms_of, to_expr
from rx.arith.nodes import PrimExpr
from rx.ir import INT32, INT64, rewrite
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, operands
from rx.tir.analysis._accesses import Access, Kernel, hull_of
from rx.tir.analysis._dependence import covers, owns
from rx.tir.analysis._sweep import Loop, facts_of
from rx.tir.threads import tag_of
from rx.tir.transform._staging import Alignment, staged_buffers, with_buffers_settled


class _Axis(NamedTuple):
    """An index `i` becomes `(i - origin) // step`."""

    origin: Dim
    step: int
    extent: int


class _Tile:
    def __init__(self, kernel: Kernel, buffer: Buffer, alignments: Sequence[Alignment]) -> None:
        self._kernel, self._axes = kernel, _axes_of(kernel, buffer)
        pairs = zip(self._axes, buffer.shape, strict=True)
        shape: list[Any] = [normal_form(n) if axis is None else axis.extent for axis, n in pairs]
        self._strides: list[int] = []  # Of the last axes, which padding makes into one.
        wanted = {note.axis: note for note in alignments if note.axis + 1 < len(shape)}
        if wanted and all(isinstance(extent, int) for extent in shape):
            stride = 1
            for axis in range(len(shape) - 1, min(wanted), -1):
                self._strides.insert(0, stride)
                stride *= shape.pop()
                if note := wanted.get(axis - 1):
                    stride += (note.offset - stride) % note.factor
            shape.append(stride)
        dims = [n if isinstance(n, int) else to_expr(n) for n in shape]
        self.buffer = buffer._replace(shape=Buffer(dims).shape)

    def indices(self, indices: Sequence[PrimExpr]) -> tuple[PrimExpr, ...]:
        moved = list(map(self._moved, indices, self._axes))
        if not self._strides:
            return tuple(moved)
        kept = len(moved) - len(self._strides)
        terms = [index * stride for index, stride in zip(moved[kept:], self._strides, strict=True)]
        return (*moved[:kept], sum(terms[1:], terms[0]))

    def _moved(self, index: PrimExpr, axis: _Axis | None) -> PrimExpr:
        if axis is None:
            return index
        offset = 0 if axis.extent == 1 else self._kernel.dimension(index) - axis.origin
        return to_expr(offset // axis.step, INT32 if index.dtype == INT32 else INT64)


def cut_to_tiles(func: PrimFunc) -> PrimFunc:
    """Shrink and pad the staged buffers of unified launches. Others are as their author wants."""
    if not (staged := staged_buffers(func)):
        return func
    kernel, tiles = Kernel(func), {}
    for buffer, declared in kernel.declarations.items():
        accesses = kernel.uses(buffer)
        is_plain = kernel.writes(buffer) and all(access.is_direct for access in accesses)
        if is_plain and buffer.name in staged and any(map(tag_of, declared.path)):
            tiles[buffer] = _Tile(kernel, buffer, staged[buffer.name])

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, LoadOrStore) and old.buffer in tiles:
            return new._replace(indices=tiles[old.buffer].indices(new.indices))
        return tiles[old].buffer if isinstance(old, Buffer) and old in tiles else new

    return with_buffers_settled(func.with_body(rewrite(func.body, change, operands)))


def _axes_of(kernel: Kernel, buffer: Buffer) -> list[_Axis | None]:
    accesses = kernel.uses(buffer)
    outer = kernel.declarations[buffer].loops
    if buffer.storage_scope == "shared":
        loops = (stmt for access in accesses for stmt in access.place.path if tag_of(stmt))
        threads = {s.loop_var._atom for s in loops if not tag_of(s).startswith("blockIdx")}
        accesses = [access.with_innermost(threads) for access in accesses]
        outer = tuple(loop for loop in outer if loop.counter not in threads)
    else:
        threads = set()
    depth = _lifetime(accesses, len(outer), threads)
    still = accesses[0].place.loops[:depth]
    return [
        ends and _axis(kernel, still, *ends, [access.indices[n] for access in accesses], size)
        for n, (ends, size) in enumerate(
            zip(hull_of(kernel, accesses, depth), buffer.shape, strict=True)
        )
    ]


def _lifetime(accesses: Sequence[Access], depth: int, threads: set[Any]) -> int:
    """How many loops are around the accesses, from one step of which no value reaches another."""

    def in_common(*some: Access) -> int:
        nests = ([loop for loop in a.place.loops if loop.counter not in threads] for a in some)
        return len(set.intersection(*({loop.counter for loop in nest} for nest in nests)))

    deepest, writes = in_common(*accesses), [access for access in accesses if access.is_write]
    used = {atom for access in accesses for index in access.indices for atom in atoms(index)}
    if used.isdisjoint(loop.counter for loop in accesses[0].place.loops[depth:deepest]):
        return depth
    if all(
        any(w.order < read.order and covers(w, read, in_common(w, read)) for w in writes)
        for read in accesses[len(writes) :]
    ):
        return deepest
    while depth < deepest and owns(accesses, depth, depth):
        depth += 1
    return depth


def _axis(
    kernel: Kernel, still: Sequence[Loop], low: Dim, high: Dim, indices: list[Dim], size: PrimExpr
) -> _Axis | None:
    span: Any = high - low
    if not isinstance(span, int):
        span = facts_of(still, kernel.sizes).bounds(span)[1]
    if not isinstance(span, int):
        return None
    step = gcd(*(factor for index in indices for factor in terms_of(index - low).values())) or 1
    extent, whole = max(span, 0) // step + 1, normal_form(size)
    # A little slack at a fixed place is padding, which an author leaves on purpose.
    if isinstance(whole, int) and whole < extent * (2 if isinstance(low, int) else 1) + 1:
        return None
    return _Axis(low, step, extent)
