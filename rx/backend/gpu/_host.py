"""The host's part of a lowered kernel: its temporaries, and the launches in their order."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import permutations
from math import prod
from typing import Any

import numpy as np

from rx.arith import evaluate
from rx.arith.nodes import Call, IntImm, Mul, PrimExpr, Var
from rx.backend.gpu._driver import Geometry, RealDriver
from rx.backend.gpu._emitter import BLOCK, GRID, Entry, Source
from rx.ir import INT64, DeviceArray, Error, UnsupportedError
from rx.runtime import checked_shape, execute, reported_at
from rx.tir import (
    DIVISIONS,
    AllocBuffer,
    AssertStmt,
    AttrStmt,
    Bind,
    Buffer,
    Evaluate,
    For,
    IfThenElse,
    PrimFunc,
    SeqStmt,
    Stmt,
    While,
    is_stable,
    ret,
    returned_value,
    statements_in,
    substatements,
    walk,
)
from rx.tir.threads import BARRIER, called_by, tag_of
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


class _Return(Exception):
    """Carries the value of `T.ret` out of the loops around it."""


class Host:
    """One run of a kernel."""

    def __init__(
        self,
        driver: RealDriver,
        program: Any,
        entries: dict[int, Entry],
        limits: LaunchLimits,
        values: dict[Var, Any],
        arrays: dict[Buffer, DeviceArray],
    ) -> None:
        self._driver, self._program, self._entries, self._limits = driver, program, entries, limits
        self._values, self._arrays = values, arrays

    def run(self, body: Stmt) -> Any:
        """Give what the kernel returns, or None."""
        try:
            self._statement(body)
        except _Return as returned:
            return returned.args[0]
        return None

    def _statement(self, stmt: Stmt) -> None:
        try:
            self._step(stmt)
        except Error as error:
            error.at(stmt.span)
            raise

    def _step(self, stmt: Stmt) -> None:
        if id(stmt) in self._entries:
            self._launch(self._entries[id(stmt)])
        elif isinstance(stmt, SeqStmt):
            for part in stmt.seq:
                self._statement(part)
        elif isinstance(stmt, AllocBuffer):
            self._arrays[stmt.buffer] = self._zeros(stmt.buffer)
        elif isinstance(stmt, Bind):
            self._values[stmt.var] = self._value(stmt.value)
        elif isinstance(stmt, For):
            for counter in range(self._value(stmt.extent)):
                self._values[stmt.loop_var] = counter
                self._statement(stmt.body)
        elif isinstance(stmt, While):
            while self._value(stmt.condition):
                self._statement(stmt.body)
        elif isinstance(stmt, IfThenElse):
            arm = stmt.then_case if self._value(stmt.condition) else stmt.else_case
            if arm is not None:
                self._statement(arm)
        elif isinstance(stmt, AttrStmt):
            self._statement(stmt.body)
        elif (result := returned_value(stmt)) is not None:
            raise _Return(self._value(result))
        elif called_by(stmt) != BARRIER:  # Launches are in order anyway.
            self._by_reference(stmt)

    def _value(self, expr: PrimExpr) -> Any:
        return (
            expr._literal() if isinstance(expr, IntImm) else self._by_reference(Evaluate(ret(expr)))
        )

    def _size(self, expr: PrimExpr) -> int:
        """The same for an extent, and quicker."""
        is_plain = isinstance(expr, IntImm) or is_stable(expr)
        return int(evaluate(expr, self._values) if is_plain else self._value(expr))

    def _by_reference(self, stmt: Stmt) -> Any:
        """Run a statement on copies of the buffers that it uses."""
        used = set(map(id, walk(stmt)))
        copies = {b: a.read() for b, a in self._arrays.items() if {id(b), id(b.data)} & used}
        result = execute(stmt, self._values, copies)
        for buffer, copy in copies.items() if returned_value(stmt) is None else ():
            self._arrays[buffer].write(copy)
        return result

    def _zeros(self, buffer: Buffer, *copies: int) -> DeviceArray:
        shape = checked_shape(buffer, list(map(self._size, buffer.shape)))
        return DeviceArray.zeros(self._driver, [*copies, *shape], buffer.dtype.numpy)

    def _launch(self, entry: Entry) -> None:
        extents = {tag: self._size(extent) for tag, extent in entry.extents.items()}
        if min(extents.values(), default=1) <= 0:
            return
        self._limits.check(extents)
        grid, block = ([extents.get(tag, 1) for tag in tags] for tags in (GRID, BLOCK))
        given = [self._arrays[buffer] for buffer in entry.buffers]
        passed = _from_starts(given, [buffer in entry.written for buffer in entry.buffers])
        args: list[Any] = [
            *passed,
            *(self._zeros(b, prod(extents.values())) for b in entry.spilled),
        ]
        with np.errstate(over="ignore"):
            args += (
                np.array(self._values[var], var.dtype.numpy).tobytes() for var in entry.scalars
            )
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
        is_known = all(isinstance(x, (Mul, IntImm)) or x in self._values for x in walk(site.b))
        return not is_known or not 0 < evaluate(site.b, self._values) < 2**site.dtype.bits


def _from_starts(arrays: list[DeviceArray], are_written: list[bool]) -> list[DeviceArray]:
    """OpenCL can pass only the start of a block, so a view further in is copied."""
    for (a, is_written), (b, _) in permutations(zip(arrays, are_written, strict=True), 2):
        if is_written and (a.offset or b.offset) and a.overlaps(b):
            raise UnsupportedError(
                "a kernel on a GPU cannot write to views that overlap inside their storage",
                "pass it a copy of one",
            )
    return [array.copy() if array.offset else array for array in arrays]
