"""Lowered statements as LLVM routines."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from math import gcd, prod
from typing import Any, NamedTuple

from rx.arith import OPAQUE, POSITIVE_PART, QUOTIENT, Atom, Dim, atoms, nodes, normal_form, terms_of
from rx.arith.nodes import PrimExpr, Var
from rx.backend._arithmetic import Arithmetic, is_narrow_float, literal, memory_type, register_type
from rx.backend._llvm import ROUTINE_PARAMS, host
from rx.backend._nest import Access, Loop, Nest
from rx.backend._schedule import as_tiles, continues, schedule, simple_offset
from rx.backend._scheduled import stack_bytes
from rx.ir import BOOL, FLOAT32, INT64, DataType, Node, Steps, UnsupportedError, trampoline
from rx.tir import (
    DIVISIONS,
    Accumulation,
    AllocBuffer,
    AssertStmt,
    Bind,
    Buffer,
    BufferLoad,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    as_accumulation,
    as_choice,
    returned_value,
    strides_of,
    walk,
)

_LONGEST_UNROLL = 256
_MOST_VECTORS = 8  # In one step of a vectorised loop.


def frame_dtype(dtype: DataType) -> DataType:
    """How a scalar travels in a frame or a report."""
    return DataType("float64") if dtype.is_float else dtype if dtype == "uint64" else INT64


def _hint(stmt: Stmt, loop: Loop, length: Dim | None, is_reduction: bool) -> str:
    """How to unroll. Left to itself, LLVM spends most of its time on copies that gain nothing."""
    if loop.kind == ForKind.UNROLLED and isinstance(length, int) and length <= _LONGEST_UNROLL:
        return "unroll.full"
    if loop.kind == ForKind.VECTORIZED and isinstance(length, int):
        # A tile that takes one step can stay in registers. Naming a width would do that too, but
        # then LLVM writes to stderr whenever it declines.
        sizes = (node.buffer.dtype.itemsize for node in walk(stmt) if isinstance(node, Access))
        vectors = max(1, length * max(sizes, default=1) // host().vector_bytes)
        return f"unroll.disable interleave.count={gcd(vectors, _MOST_VECTORS)}"
    return "unroll.runtime.disable" if is_reduction else "unroll.disable"


class Exit(NamedTuple):
    """A place where a routine may stop early."""

    statement: Stmt
    node: Node  # An access, a division, or the statement itself.
    axis: int


class Generator:
    """Writes the routines of one kernel.

    A routine returns 0, or stops early and returns 1 more than a position in `exits`. Its report
    then holds an index and the extent that it exceeds, or the returned value.
    """

    def __init__(
        self,
        buffers: Sequence[Buffer],
        scalars: Sequence[Var],
        unproved: Collection[int],
        checked: Collection[int],
        may_overlap: bool,
    ) -> None:
        self.out = Arithmetic()
        self.exits: list[Exit] = []
        self._current: Stmt = SeqStmt(())
        self._buffers, self._scalars = buffers, scalars
        self._unproved, self._checked = unproved, checked
        self._pointer = "ptr" if may_overlap else "ptr noalias"
        self._pointers: dict[Buffer, str] = {}
        self._values: dict[Var, str] = {}
        self._counters: dict[Atom, str] = {}  # Loop variables as `i64`.
        self._extents: dict[Atom, Dim] = {}  # Of the loops around this point.
        self._parts: dict[Var, tuple[str, str]] = {}  # Loops that run only part of their range.
        self._known: dict[int, str] = {}
        self._flags = ""  # For sums and products of floats.

    def routine(self, name: str, stmt: Stmt, shared: Loop | None) -> None:
        """Write a routine whose tasks are the iterations of `shared`, or else a single one."""
        out = self.out
        kinds = [self._pointer] * len(self._buffers)
        kinds += [register_type(frame_dtype(var.dtype)) for var in self._scalars]
        names = [f"%p{position}" for position in range(len(kinds))]
        params = ", ".join([*map("{} {}".format, kinds, names), ROUTINE_PARAMS])
        # Only parameters can be `noalias`, hence two functions.
        with out.function(f"internal i64 @{name}.body({params}) noinline"):
            self._pointers = dict(zip(self._buffers, names, strict=False))
            self._values = {
                var: out.cast(frame_dtype(var.dtype), var.dtype, value)
                for var, value in zip(self._scalars, names[len(self._buffers) :], strict=True)
            }
            self._parts = {} if shared is None else {shared.var: ("%start", "%stop")}
            self._statement(stmt)
        with out.function(f"i64 @{name}({ROUTINE_PARAMS})"):
            values = out.unpack_frame([kind.split()[0] for kind in kinds])
            args = ", ".join([*map("{} {}".format, kinds, values), ROUTINE_PARAMS])
            out.do(f"ret i64 {out.value(f'call i64 @{name}.body({args})')}")
            out.begin(out.label())

    def _statement(self, stmt: Stmt) -> None:
        out, self._current = self.out, stmt
        if isinstance(stmt, BufferStore):
            value = self._evaluate(stmt.value)
            self._store(stmt.buffer, self._run(self._address(stmt)), value)
        elif isinstance(stmt, SeqStmt):
            for part in stmt.seq:
                self._statement(part)
        elif isinstance(stmt, Bind):
            self._values[stmt.var] = self._evaluate(stmt.value)
        elif isinstance(stmt, IfThenElse):
            condition = self._evaluate(stmt.condition)
            with out.when(condition):
                self._statement(stmt.then_case)
            if stmt.else_case is not None:
                with out.unless(condition):
                    self._statement(stmt.else_case)
        elif isinstance(stmt, Nest) and (tiles := as_tiles(stmt)) is not None:
            with self._loops(tiles.outer):
                is_whole = self._evaluate(tiles.is_whole)
                for branch, nest in ((out.when, tiles.whole), (out.unless, tiles.edge)):
                    with branch(is_whole):
                        self._nest(nest)
        elif isinstance(stmt, Nest):
            self._nest(stmt)
        elif isinstance(stmt, For):
            with self._loops([Loop(stmt.loop_var, stmt.extent, stmt.kind)]):
                self._statement(stmt.body)
        elif isinstance(stmt, While):
            head = out.label()
            out.do(f"br label %{head}")
            out.begin(head)
            with out.when(self._evaluate(stmt.condition)):
                self._statement(stmt.body)
                out.do(f"br label %{head}")
                out.begin(out.label())
        elif isinstance(stmt, AllocBuffer):
            if stmt.buffer not in self._buffers:
                self._pointers[stmt.buffer] = out.array_slot(int(stack_bytes(stmt.buffer)))
            size = prod(map(normal_form, stmt.buffer.shape), start=stmt.buffer.dtype.itemsize)
            out.clear(self._pointers[stmt.buffer], self._dimension(size))
        elif isinstance(stmt, AssertStmt):
            with out.unless(self._evaluate(stmt.condition)):
                self._exit(stmt)
        elif (result := returned_value(stmt)) is not None:
            wide = frame_dtype(result.dtype)
            value = out.cast(result.dtype, wide, self._evaluate(result))
            self._exit(stmt, f"{register_type(wide)} {value}")
        elif isinstance(stmt, Evaluate):
            self._evaluate(stmt.value)

    def _exit(self, node: Node, *report: str, axis: int = 0) -> None:
        for position, value in enumerate(report):
            self.out.do(f"store {value}, ptr {self.out.element('i64', '%report', position)}")
        self.exits.append(Exit(self._current, node, axis))
        self.out.leave(len(self.exits))

    def _range(self, loop: Loop) -> tuple[str, str]:
        return self._parts.get(loop.var) or ("0", self._index(loop.extent))

    @contextmanager
    def _loops(self, loops: Sequence[Loop], is_reduction: bool = False) -> Iterator[None]:
        with ExitStack() as stack:
            for loop in loops:
                extent, atom = normal_form(loop.extent), loop.var._atom
                is_fixed = isinstance(extent, int) and loop.var not in self._parts
                hint = _hint(self._current, loop, extent if is_fixed else None, is_reduction)
                counter = stack.enter_context(self.out.loop(*self._range(loop), hint=hint))
                self._values[loop.var] = self.out.cast(INT64, loop.var.dtype, counter)
                self._counters[atom], self._extents[atom] = counter, extent
            yield
        for loop in loops:
            del self._extents[loop.var._atom]

    def _nest(self, nest: Nest) -> None:
        out, outer_parts, outer_extents = self.out, dict(self._parts), dict(self._extents)
        update = as_accumulation(nest.body) if nest.reduced else None
        order = schedule(nest, update, self._extents)
        with ExitStack() as stack:
            for loop in order.in_register:  # The total is stored only if there is a term.
                stack.enter_context(
                    out.when(out.value(f"icmp sgt i64 {self._index(loop.extent)}, 0"))
                )
            for loop, length in order.tiles:
                start, stop = self._range(loop)
                first = stack.enter_context(out.loop(start, stop, length))
                end = out.value(f"add i64 {first}, {length}")
                self._parts[loop.var] = first, out.binary(nodes.Min, INT64, end, stop)
            with self._loops(self._merged(order.loops, nest)):
                if update is not None and order.in_register:
                    self._reduce(update, order.in_register)
                else:
                    self._flags = "contract" if update else ""
                    self._statement(nest.body)
                    self._flags = ""
        self._parts, self._extents = outer_parts, outer_extents

    def _merged(self, loops: Sequence[Loop], nest: Nest) -> list[Loop]:
        """Fewer and longer loops: one that carries on where the next ends is left to that one."""
        if not isinstance(nest.body, BufferStore) or nest.reduced:
            return list(loops)
        if any(id(node) in self._unproved for node in walk(nest.body)):
            return list(loops)
        self._extents |= {loop.var._atom: normal_form(loop.extent) for loop in loops}
        kept = []
        for outer, inner in pairwise(loops):
            if inner.var in self._parts or not continues(outer, inner, nest.body, self._extents):
                kept.append(outer)
                continue
            length = self.out.binary(nodes.Max, INT64, self._index(inner.extent), "0")
            start, stop = (self.out.value(f"mul i64 {end}, {length}") for end in self._range(outer))
            self._parts[inner.var], self._counters[outer.var._atom] = (start, stop), "0"
        return [*kept, loops[-1]]

    def _reduce(self, update: Accumulation, loops: Sequence[Loop]) -> None:
        out, buffer, self._current = self.out, update.store.buffer, update.store
        wide = FLOAT32 if is_narrow_float(buffer.dtype) else buffer.dtype
        kind, address = register_type(wide), self._run(self._address(update.store))
        total = out.slot(kind)
        out.do(f"store {kind} {self._load(buffer, address)}, ptr {total}")
        flags = "reassoc contract nsz" if wide.is_float else ""  # Lets lanes keep partial sums.
        with self._loops(loops, is_reduction=True):
            if isinstance(update.term, nodes.Mul) and update.combine is nodes.Add:
                factors = self._evaluate(update.term.a), self._evaluate(update.term.b)
                term = out.binary(nodes.Mul, wide, *factors, flags)
            else:
                term = self._evaluate(update.term)
            combined = out.binary(update.combine, wide, out.load(kind, total, 0), term, flags)
            out.do(f"store {kind} {combined}, ptr {total}")
        self._store(buffer, address, out.load(kind, total, 0))

    def _load(self, buffer: Buffer, address: str) -> str:
        stored = self.out.value(f"load {memory_type(buffer.dtype)}, ptr {address}")
        return self.out.from_memory(buffer.dtype, stored)

    def _store(self, buffer: Buffer, address: str, value: str) -> None:
        stored = self.out.to_memory(buffer.dtype, value)
        self.out.do(f"store {memory_type(buffer.dtype)} {stored}, ptr {address}")

    def _address(self, access: Access) -> Steps[str]:
        out, buffer = self.out, access.buffer
        simple = None if id(access) in self._unproved else simple_offset(access, self._extents)
        if simple is not None and all(atom.kind != OPAQUE for atom in atoms(simple)):
            offset = self._dimension(simple)
        else:
            offset = "0"
            for axis, stride in enumerate(strides_of(buffer)):
                expr = access.indices[axis]
                index = out.cast(expr.dtype, INT64, (yield self._value(expr)))
                if id(access) in self._checked:
                    extent = self._dimension(normal_form(buffer.shape[axis]))
                    with out.when(out.value(f"icmp uge i64 {index}, {extent}")):
                        self._exit(access, f"i64 {index}", f"i64 {extent}", axis=axis)
                term = out.value(f"mul i64 {index}, {self._dimension(stride)}")
                offset = out.value(f"add i64 {offset}, {term}")
        kind, start = memory_type(buffer.dtype), self._pointers[buffer]
        return out.value(f"getelementptr {kind}, ptr {start}, i64 {offset}")

    def _dimension(self, dim: Dim) -> str:
        """The value of a normal form whose divisors are known not to be 0."""
        out, values = self.out, dict(self._counters)

        def total(dim: Dim) -> str:
            result = "0"
            for monomial, coefficient in terms_of(dim).items():
                term = str(coefficient)
                for atom in monomial:
                    term = out.value(f"mul i64 {term}, {values[atom]}")
                result = out.value(f"add i64 {result}, {term}")
            return result

        for atom in sorted(atoms(dim).difference(values)):
            if atom.kind == QUOTIENT:
                values[atom] = out.binary(nodes.FloorDiv, INT64, *map(total, atom.args))
            elif atom.kind == POSITIVE_PART:
                values[atom] = out.binary(nodes.Max, INT64, total(atom.args[0]), "0")
            else:
                value = trampoline(self._value(atom.source))
                values[atom] = out.cast(atom.source.dtype, INT64, value)
        return total(dim)

    def _index(self, expr: PrimExpr) -> str:
        return self.out.cast(expr.dtype, INT64, self._evaluate(expr))

    def _evaluate(self, expr: PrimExpr) -> str:
        return self._run(self._value(expr))

    def _run(self, steps: Steps[str]) -> str:
        value = trampoline(steps)
        self._known.clear()
        return value

    def _value(self, expr: Any) -> Steps[str]:
        out = self.out
        if isinstance(expr, (nodes.IntImm, nodes.FloatImm)):
            return literal(expr.dtype, expr.value)
        if isinstance(expr, Var) and expr in self._values:
            return self._values[expr]
        if id(expr) in self._known:
            return self._known[id(expr)]
        if (choice := as_choice(expr)) is not None:
            value = yield from self._choose(expr.dtype, *choice)
        elif isinstance(expr, nodes.BinaryOpExpr):
            a, b = (yield self._value(expr.a)), (yield self._value(expr.b))
            if isinstance(expr, DIVISIONS) and not expr.dtype.is_float:
                with out.when(out.binary(nodes.EQ, expr.dtype, b, "0")):
                    self._exit(expr)
            flags = self._flags if expr.dtype.is_float else ""
            value = out.binary(type(expr), expr.a.dtype, a, b, flags)
        elif isinstance(expr, BufferLoad):
            value = self._load(expr.buffer, (yield self._address(expr)))
        elif isinstance(expr, nodes.Cast):
            value = out.cast(expr.value.dtype, expr.dtype, (yield self._value(expr.value)))
        elif isinstance(expr, nodes.Not):
            value = out.binary(nodes.EQ, BOOL, (yield self._value(expr.a)), "false")
        elif isinstance(expr, nodes.Let):
            self._values[expr.var] = yield self._value(expr.value)
            value = yield self._value(expr.body)
        elif isinstance(expr, nodes.Call):
            args = []
            for arg in expr.args:
                args.append((yield self._value(arg)))
            value = out.intrinsic(expr, args)
        else:
            raise UnsupportedError(f"there is no native code for this {type(expr).__name__}")
        self._known[id(expr)] = value
        return value

    def _choose(self, dtype: DataType, condition: PrimExpr, *arms: PrimExpr) -> Steps[str]:
        out, kind = self.out, register_type(dtype)
        taken = yield self._value(condition)
        labels, after, incoming = [out.label(), out.label()], out.label(), []
        out.do(f"br i1 {taken}, label %{labels[0]}, label %{labels[1]}")
        known = len(self._known)
        for label, arm in zip(labels, arms, strict=True):
            out.begin(label)
            value = yield self._value(arm)
            incoming.append(f"[{value}, %{out.block}]")
            out.do(f"br label %{after}")
            while len(self._known) > known:  # What an arm computed exists only there.
                self._known.popitem()
        out.begin(after)
        return out.value(f"phi {kind} {', '.join(incoming)}")
