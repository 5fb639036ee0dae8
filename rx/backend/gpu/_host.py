"""The host's part of a lowered kernel: its temporaries, and the launches in their order."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from math import prod
from typing import Any

from rx.arith import evaluate
from rx.arith.nodes import Call, IntImm, Mul, PrimExpr, Var
from rx.backend.gpu._driver import Geometry, RealDriver
from rx.backend.gpu._emitter import BLOCK, GRID, Entry, Source
from rx.ir import INT64, DeviceArray, UnsupportedError
from rx.runtime import Executor, reported_at
from rx.tir import (
    DIVISIONS,
    AllocBuffer,
    AssertStmt,
    Bind,
    Buffer,
    BufferStore,
    Evaluate,
    For,
    PrimFunc,
    Stmt,
    statements_in,
    substatements,
    walk,
)
from rx.tir.threads import tag_of
from rx.tir.transform import LaunchLimits

_FAULT = struct.Struct("=i4xqq")  # The site, and for an index its value and its extent.
_FOR_THE_HOST = "tirx.ret", "tirx.tvm_call_packed"


def is_launch(stmt: Stmt) -> bool:
    """Whether a statement that the host reaches runs on the device: if need be, as one thread."""
    if tag_of(stmt):
        return True
    if isinstance(stmt, (AllocBuffer, AssertStmt, Bind, Evaluate)):
        return False
    calls = (node.op.name for node in walk(stmt) if isinstance(node, Call))
    return not any(map(tag_of, statements_in(stmt))) and not any(n in _FOR_THE_HOST for n in calls)


def on_host(stmt: Stmt) -> Iterator[Stmt]:
    """The statements that the host reaches, in the order of the text."""
    yield stmt
    for part in [] if is_launch(stmt) else substatements(stmt):
        yield from on_host(part)


def entries_of(func: PrimFunc, name: str, source: Source, overlap: bool) -> dict[int, Entry]:
    """Add the launches of a kernel to a text, and give them by the `id` of their statements."""
    stmts, params = list(on_host(func.body)), list(func.buffer_map.values())
    buffers = [*params, *(stmt.buffer for stmt in stmts if isinstance(stmt, AllocBuffer))]
    sizes = {n for buffer in params for n in buffer.shape if isinstance(n, Var)}
    sizes |= {stmt.loop_var for stmt in stmts if isinstance(stmt, For) and not is_launch(stmt)}
    return {id(s): source.add(name, s, buffers, sizes, overlap) for s in filter(is_launch, stmts)}


class Host(Executor):
    """One run of a kernel. What the host computes itself, it computes on copies of the arrays."""

    def __init__(
        self,
        driver: RealDriver,
        program: Any,
        entries: dict[int, Entry],
        limits: LaunchLimits,
        arrays: dict[Buffer, DeviceArray],
        values: dict[Var, Any],
    ) -> None:
        super().__init__(values)
        self._driver, self._program, self._entries, self._limits = driver, program, entries, limits
        self._arrays = arrays

    def _run(self, stmt: Stmt) -> None:
        if id(stmt) in self._entries:
            self._launch(self._entries[id(stmt)])
        else:
            super()._run(stmt)

    def evaluate(self, expr: PrimExpr) -> Any:
        with self._on_copies(expr):
            return super().evaluate(expr)

    def store(self, stmt: BufferStore, value: Any) -> None:
        self.declare(stmt.buffer, copy := self._arrays[stmt.buffer].read())
        super().store(stmt, value)
        self._arrays[stmt.buffer].write(copy)

    @contextmanager
    def _on_copies(self, expr: PrimExpr) -> Iterator[None]:
        used = set(map(id, walk(expr)))
        copies = {b: a.read() for b, a in self._arrays.items() if {id(b), id(b.data)} & used}
        for buffer, copy in copies.items():
            self.declare(buffer, copy)
        yield
        for buffer, copy in copies.items():
            if id(buffer.data) in used:  # A function has had it.
                self._arrays[buffer].write(copy)

    def _allocate(self, buffer: Buffer) -> None:
        self._arrays[buffer] = self._zeros(buffer)

    def _zeros(self, buffer: Buffer, *copies: int) -> DeviceArray:
        shape = [*copies, *self._shape_of(buffer)]
        return DeviceArray.zeros(self._driver, shape, buffer.dtype.numpy)

    def _launch(self, entry: Entry) -> None:
        extents = {tag: int(self.evaluate(extent)) for tag, extent in entry.extents.items()}
        if min(extents.values(), default=1) <= 0:
            return
        self._limits.check(extents)
        grid, block = ([extents.get(tag, 1) for tag in tags] for tags in (GRID, BLOCK))
        given = [self._arrays[buffer] for buffer in entry.buffers]
        passed = _from_starts(given, [buffer in entry.written for buffer in entry.buffers])
        spilled = [self._zeros(buffer, prod(extents.values())) for buffer in entry.spilled]
        args = [*passed, *spilled, *(self.values[var].tobytes() for var in entry.scalars)]
        if entry.sites:
            args.append(fault := DeviceArray.zeros(self._driver, [3], INT64.numpy))
        self._driver.launch(self._program, entry.name, Geometry(grid, block, entry.pool), args)
        for buffer, array, copy in zip(entry.buffers, given, passed, strict=True):
            if copy is not array and buffer in entry.written:
                array.assign(copy)
        if any(self._may_fail(site.node) for site in entry.sites):  # Only then must the host wait.
            site, index, extent = _FAULT.unpack(fault.read().tobytes())
            if site:
                node, span = entry.sites[site - 1]
                raise reported_at(node, index, extent).at(span)

    def _may_fail(self, site: Any) -> bool:
        """A division by a product of sizes does not, once those are known."""
        if not isinstance(site, DIVISIONS):
            return True
        factors = [x for x in walk(site.b) if not isinstance(x, (Mul, IntImm))]
        if not all(x in self.values for x in factors):
            return True
        divisor = evaluate(site.b, {x: int(self.values[x]) for x in factors})
        return not 0 < divisor < 2**site.dtype.bits


def _from_starts(arrays: list[DeviceArray], are_written: list[bool]) -> list[DeviceArray]:
    """OpenCL can pass only the start of a block, so a view further in is copied."""
    for (a, is_written), (b, _) in permutations(zip(arrays, are_written, strict=True), 2):
        if is_written and (a.offset or b.offset) and a.overlaps(b):
            raise UnsupportedError(
                "a kernel on a GPU cannot write to views that overlap inside their storage",
                "pass it a copy of one",
            )
    return [array.copy() if array.offset else array for array in arrays]
