"""Sums of products, such as matrix products and convolutions, in register tiles.

Each loop of `C[...] += A[...] * B[...]` moves along rows (A and C), columns (B and C), depth (A
and B) or a batch. With a table of offsets for each group and array, every such nest is the same
matrix product, so one routine serves all kernels. It copies a panel of B's columns side by side,
and then sweeps A's rows over it.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rx.arith import Dim, evaluate, value_at
from rx.arith.nodes import Add, Mul, Var
from rx.backend._arithmetic import memory_type
from rx.backend._llvm import ROUTINE_PARAMS, MachineCode, Routine, host
from rx.backend._nest import Access, Loop, Nest
from rx.backend._threads import share, thread_count
from rx.backend._writer import Writer
from rx.ir import Array, DataType
from rx.tir import Buffer, Stmt, as_accumulation, linear_in, offset_of

# Twelve vectors of totals, two of B and one of A fit the sixteen registers of AVX2.
_ROWS, _VECTORS = 6, 2
_GREATEST_DEPTH = 1 << 16  # Beyond it a panel would take too much memory.
_WORK_PER_THREAD = 1 << 21  # In multiplications.


class Operand(NamedTuple):
    access: Access
    base: Dim
    slopes: dict[Var, Dim]


class Contraction(NamedTuple):
    nest: Nest
    a: Operand
    b: Operand
    c: Operand

    def loops(self, own: Operand, other: Operand) -> list[Loop]:
        """The loops along which one factor moves and the other does not."""
        moving = own.slopes.keys() - other.slopes.keys()
        return [loop for loop in self.nest.spatial if loop.var in moving]


def as_contraction(stmt: Stmt) -> Contraction | None:
    """The parts of a nest that has both rows and columns."""
    if not isinstance(stmt, Nest) or not stmt.reduced or stmt.is_scheduled:
        return None
    update = as_accumulation(stmt.body)
    if update is None or update.guard is not None or update.combine is not Add:
        return None
    if not isinstance(update.term, Mul) or update.term.dtype not in ("float32", "float64"):
        return None
    operands = []
    for access in (update.term.a, update.term.b, update.store):
        if not isinstance(access, Access):
            return None
        line = linear_in(offset_of(access), [loop.var for loop in stmt.loops])
        if line is None:
            return None
        operands.append(Operand(access, *line))
    found = Contraction(stmt, *operands)
    return found if found.loops(found.a, found.b) and found.loops(found.b, found.a) else None


def prepare(contraction: Contraction, sizes: Mapping[Var, Any]) -> Product | None:
    """The product for the sizes of one call, unless it is empty or too deep."""
    extents = {loop.var: evaluate(loop.extent, sizes) for loop in contraction.nest.loops}
    depth = prod(extents[loop.var] for loop in contraction.nest.reduced)
    if min(extents.values()) <= 0 or depth > _GREATEST_DEPTH:
        return None
    swapped = contraction._replace(a=contraction.b, b=contraction.a)
    return min((Product(c, sizes, extents) for c in (contraction, swapped)), key=lambda p: p.cost)


class Product:
    """The tables of a contraction, with B as the factor that lies along the vectors."""

    def __init__(
        self, contraction: Contraction, sizes: Mapping[Var, Any], extents: Mapping[Var, int]
    ) -> None:
        nest, a, b, c = contraction
        self._buffers = [operand.access.buffer for operand in (a, b, c)]
        self._dtype = c.access.buffer.dtype
        lanes = _lanes(self._dtype)
        width = lanes * _VECTORS

        def table(operand: Operand, loops: Sequence[Loop], base: Dim = 0, tile: int = 1) -> Array:
            def value(dim: Dim) -> int:
                return value_at(dim, lambda atom: sizes[atom.source])

            offsets = np.array([value(base)], np.int64)
            for loop in loops:
                steps = np.arange(extents[loop.var]) * value(operand.slopes.get(loop.var, 0))
                offsets = np.add.outer(offsets, steps).ravel()
            # The last tile reads its last element again, in place of what lies beyond.
            return np.append(offsets, offsets[-1:].repeat(-len(offsets) % tile))

        def adjacent(offsets: Array) -> Array:
            """For each vector, whether its elements lie side by side."""
            return np.asarray((np.diff(offsets.reshape(-1, lanes)) == 1).all(axis=1), np.int64)

        rows, columns = contraction.loops(a, b), contraction.loops(b, a)
        apart = {loop.var for loop in rows + columns}
        batch = [loop for loop in nest.spatial if loop.var not in apart]
        b_columns, c_columns = table(b, columns, tile=width), table(c, columns, tile=width)
        b_adjacent, c_adjacent = adjacent(b_columns), adjacent(c_columns)
        self._tables = [
            *(table(operand, batch, operand.base) for operand in (a, b, c)),
            *(table(a, rows, tile=_ROWS), table(c, rows)),
            *(table(a, nest.reduced), table(b, nest.reduced)),
            *(b_columns, b_adjacent, c_columns, c_adjacent),
        ]
        batches, height, length, depth = (
            prod(extents[loop.var] for loop in loops)
            for loops in (batch, rows, columns, nest.reduced)
        )
        panels, tiles = -(-length // width), -(-height // _ROWS)
        work = batches * panels * width * tiles * _ROWS * depth
        self._threads = max(1, min(thread_count(), work // _WORK_PER_THREAD))
        bands = min(tiles, -(-self._threads // (batches * panels)))  # Rows split if need be.
        band_height = -(-tiles // bands) * _ROWS
        self._tasks = batches * panels * bands
        self._panel_size = depth * width
        counts = height, length, depth, panels, bands, band_height
        self._frame = struct.pack("17q", *(t.ctypes.data for t in self._tables), *counts)
        # In cycles, roughly: the sweeps, and the elements that move one at a time.
        scattered = depth * (b_adjacent == 0).sum() + height * (c_adjacent == 0).sum()
        self.cost = int(panels * tiles * _ROWS * depth + lanes * scattered)

    def run(self, addresses: Mapping[Buffer, int]) -> None:
        routine = _compiled(self._dtype)[1]
        arrays = [addresses[buffer] for buffer in self._buffers]

        def run_part(start: int, stop: int) -> None:
            panel = np.empty(self._panel_size * self._dtype.itemsize + 64, np.uint8)
            aligned = (panel.ctypes.data + 63) & -64
            routine(self._frame + struct.pack("4Q", *arrays, aligned), start, stop, None)

        share(run_part, self._tasks, self._threads)


def _lanes(dtype: DataType) -> int:
    return host().vector_bytes // dtype.itemsize


@cache
def _compiled(dtype: DataType) -> tuple[MachineCode, Routine]:
    code = MachineCode(_ProductWriter(dtype).text())
    return code, code.routine("product")


class _ProductWriter(Writer):
    """The routine. One task is a band of rows times one panel of one batch."""

    def __init__(self, dtype: DataType) -> None:
        super().__init__()
        self._lanes, self._scalar = _lanes(dtype), memory_type(dtype)
        self._vector = f"<{self._lanes} x {self._scalar}>"
        self._multiply_add = f"llvm.fmuladd.v{self._lanes}f{dtype.bits}"
        self._unaligned = f"align {dtype.itemsize}"
        with self.function(f"i64 @product({ROUTINE_PARAMS})"):
            frame = self.unpack_frame(["ptr"] * 11 + ["i64"] * 6 + ["ptr"] * 4)
            batches, arrays, self._panel = frame[:3], frame[17:20], frame[20]
            self._a_rows, self._c_rows, self._a_depths, self._b_depths = frame[3:7]
            self._b_columns, self._b_adjacent, self._c_columns, self._c_adjacent = frame[7:11]
            self._height, self._length, self._depth, panels, bands, band_height = frame[11:17]
            with self.loop("%start", "%stop") as task:
                rest, band = self._int("udiv", task, bands), self._int("urem", task, bands)
                batch, panel = self._int("udiv", rest, panels), self._int("urem", rest, panels)
                a, b, c = (self._at(x, t, batch) for x, t in zip(arrays, batches, strict=True))
                first_vector = self._int("mul", panel, _VECTORS)
                self._pack(b, first_vector)
                top = self._int("mul", band, band_height)
                bottom = self._least(self._int("add", top, band_height), self._height)
                with self.loop(top, bottom, _ROWS) as row:
                    self._add_tile(c, row, first_vector, self._sweep(a, row))

    def _int(self, instruction: str, a: object, b: object) -> str:
        return self.value(f"{instruction} i64 {a}, {b}")

    def _least(self, a: object, b: object) -> str:
        return self.call("i64", "llvm.smin.i64", f"i64 {a}", f"i64 {b}")

    def _at(self, pointer: str, table: str, index: str) -> str:
        return self.element(self._scalar, pointer, self.load("i64", table, index))

    def _in_panel(self, step: str, vector: object) -> str:
        position = self._int("add", self._int("mul", step, _VECTORS), vector)
        return self.element(self._vector, self._panel, position)

    def _pack(self, b: str, first_vector: str) -> None:
        for part in range(_VECTORS):
            vector = self._int("add", first_vector, part)
            column = self._int("mul", vector, self._lanes)
            offsets = [
                self.load("i64", self._b_columns, self._int("add", column, lane))
                for lane in range(self._lanes)
            ]
            is_adjacent = self._int("icmp ne", self.load("i64", self._b_adjacent, vector), 0)
            for branch, kind, starts in (
                (self.when, self._vector, offsets[:1]),
                (self.unless, self._scalar, offsets),
            ):
                with branch(is_adjacent), self.loop(0, self._depth, hint="unroll.disable") as step:
                    source, target = self._at(b, self._b_depths, step), self._in_panel(step, part)
                    for lane, start in enumerate(starts):
                        address = self.element(self._scalar, source, start)
                        value = self.value(f"load {kind}, ptr {address}, {self._unaligned}")
                        self.do(f"store {kind} {value}, ptr {self.element(kind, target, lane)}")

    def _sweep(self, a: str, row: str) -> str:
        """Multiply a tile's rows by the panel, and give the address of the totals."""
        kind, count = self._vector, _ROWS * _VECTORS
        rows = [self._at(a, self._a_rows, self._int("add", row, r)) for r in range(_ROWS)]
        totals = [self.slot(kind) for _ in range(count)]
        for total in totals:
            self.do(f"store {kind} zeroinitializer, ptr {total}")
        with self.loop(0, self._depth, hint="unroll.disable") as step:
            offset = self.load("i64", self._a_depths, step)
            vectors = [self.load(kind, self._in_panel(step, part), 0) for part in range(_VECTORS)]
            for r, start in enumerate(rows):
                factor = self._splat(self.load(self._scalar, start, offset))
                for total, vector in zip(totals[r * _VECTORS :], vectors, strict=False):
                    args = (f"{kind} {x}" for x in (factor, vector, self.load(kind, total, 0)))
                    self.do(
                        f"store {kind} {self.call(kind, self._multiply_add, *args)}, ptr {total}"
                    )
        tile = self.slot(f"[{count} x {kind}]")
        for position, total in enumerate(totals):
            value = self.load(kind, total, 0)
            self.do(f"store {kind} {value}, ptr {self.element(kind, tile, position)}")
        return tile

    def _splat(self, value: str) -> str:
        kind = self._vector
        first = self.value(f"insertelement {kind} poison, {self._scalar} {value}, i32 0")
        mask = f"<{self._lanes} x i32> zeroinitializer"
        return self.value(f"shufflevector {kind} {first}, {kind} poison, {mask}")

    def _add_tile(self, c: str, row: str, first_vector: str, tile: str) -> None:
        height = self._least(self._int("sub", self._height, row), _ROWS)
        with self.loop(0, height, hint="unroll.disable") as r:
            line = self._at(c, self._c_rows, self._int("add", row, r))
            for part in range(_VECTORS):
                position = self._int("add", self._int("mul", r, _VECTORS), part)
                totals = self.element(self._vector, tile, position)
                vector = self._int("add", first_vector, part)
                column = self._int("mul", vector, self._lanes)
                is_adjacent = self._int("icmp ne", self.load("i64", self._c_adjacent, vector), 0)
                with self.when(is_adjacent):
                    self._add(self._vector, self._at(line, self._c_columns, column), totals, 0)
                lanes = self._least(self._int("sub", self._length, column), self._lanes)
                with self.unless(is_adjacent), self.loop(0, lanes, hint="unroll.disable") as lane:
                    target = self._at(line, self._c_columns, self._int("add", column, lane))
                    self._add(self._scalar, target, totals, lane)

    def _add(self, kind: str, target: str, totals: str, index: object) -> None:
        before = self.value(f"load {kind}, ptr {target}, {self._unaligned}")
        after = self.value(f"fadd {kind} {before}, {self.load(kind, totals, index)}")
        self.do(f"store {kind} {after}, ptr {target}, {self._unaligned}")
