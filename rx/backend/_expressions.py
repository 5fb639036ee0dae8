"""The expressions of a lowered kernel as LLVM values.

Inside a vectorized loop each value is a vector. What is the same in all lanes is computed once.
Code under a mask runs only if some lane does, so such a value is one that the kernel asks for.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple, TypeVar

from rx.arith import (
    BINARY,
    POSITIVE_PART,
    QUOTIENT,
    Atom,
    Dim,
    atoms,
    nodes,
    normal_form,
    terms_of,
    variables_in,
)
from rx.arith.nodes import PrimExpr, Var
from rx.backend._arithmetic import literal, memory_type, register_type
from rx.backend._foreign import Definition
from rx.backend._foreign_calls import ForeignCalls, is_foreign
from rx.backend._lanes import Lanes, Spread, runs_of
from rx.backend._memory import Memory, Piece
from rx.backend._writer import vector_literal
from rx.ir import BOOL, INT32, INT64, DataType, Node, Steps, UnsupportedError, trampoline
from rx.tir import (
    CHECKED_INDEX,
    DIVISIONS,
    Buffer,
    BufferLoad,
    Evaluate,
    LoadOrStore,
    SeqStmt,
    Stmt,
    as_choice,
    offset_of,
    operands,
    walk,
)
from rx.tir.analysis import is_index, open_ended

T = TypeVar("T")

_WIDEST_GAP = 4  # Between the elements that one load fetches.
_FAR = 1 << 30


class Exit(NamedTuple):
    """A place where a kernel may fail."""

    statement: Stmt
    node: Node  # A check, a division, or the statement itself.


class Expressions:
    """Writes values. A subclass knows the statements, and how to `leave` a function."""

    def __init__(self, body: Stmt, definitions: Mapping[str, Definition]) -> None:
        self._open_ended = open_ended(body)
        self.out, self._definitions = Memory(), definitions
        self.exits: list[Exit] = []
        self.current: Stmt = SeqStmt(())
        self.pointers: dict[Buffer, str] = {}
        self.regions: dict[Buffer, int] = {}  # A number for each temporary.
        self.on_stack: set[Buffer] = set()  # Of the function that is being written.
        self.values: dict[Var, str] = {}
        self.counters: dict[Atom, str] = {}  # Loop variables as `i64`.
        self.lanes = Lanes({}, [True])
        self.mask: str | None = None  # What only a run tells of the lanes that are running.
        self.varying: set[Var | Buffer] = set()  # Those that have a value for each lane.
        self._varies: dict[int, tuple[Node, bool]] = {}
        self._known: dict[tuple[int, int], str] = {}

    def leave(self, status: object) -> None:
        raise NotImplementedError

    def fail(self, node: Node, *report: str) -> None:
        """Stop with 1 more than a position in `exits`, and some words in the report."""
        for position, value in enumerate(report):
            self.out.store_word("i64", value, "%report", position)
        self.exits.append(Exit(self.current, node))
        self.leave(len(self.exits))

    def evaluate(self, expr: PrimExpr) -> str:
        return self.run(self._value(expr))

    def scalar(self, expr: PrimExpr) -> str:
        """A value that is the same in all lanes."""
        with self.out.across(1):
            return self.evaluate(expr)

    def size(self, dim: Dim) -> str:
        with self.out.across(1):
            return self.run(self._dimension(dim))

    def run(self, steps: Steps[T]) -> T:
        value = trampoline(steps)
        self._known.clear()
        self._varies.clear()
        return value

    def varies(self, root: Node) -> bool:
        """Whether lanes may get different values."""
        if id(root) not in self._varies and self.varying:
            for node in walk(root):
                if isinstance(node, (Var, Buffer)):
                    varies = node in self.varying
                else:
                    varies = any(self._varies[id(part)][1] for part in operands(node))
                self._varies[id(node)] = node, varies
        return bool(self.varying) and self._varies[id(root)][1]

    def running(self) -> str | None:
        """The whole mask, unless all lanes are running."""
        if all(self.lanes.active):
            return self.mask
        known = vector_literal("i1", map(int, self.lanes.active))
        return known if self.mask is None else self.out.op("and", "i1", self.mask, known)

    @contextmanager
    def masked(self, condition: str | list[bool]) -> Iterator[None]:
        """Only for the lanes in which a condition holds."""
        outer = self.lanes, self.mask
        if isinstance(condition, list):
            self.lanes = self.lanes.only(condition)
        else:
            self.mask = self.out.op("and", "i1", self.mask or "1", condition)
        yield
        self.lanes, self.mask = outer

    # Values

    def _value(self, expr: Any) -> Steps[str]:
        out = self.out
        if isinstance(expr, (nodes.IntImm, nodes.FloatImm)):
            return literal(expr.dtype, expr.value)
        if (key := (id(expr), out.lanes)) in self._known:
            return self._known[key]
        if out.lanes > 1 and not self.varies(expr):
            with out.across(1):
                value = yield self._value(expr)
            value = out.splat(register_type(expr.dtype), value)
        elif out.lanes > 1 and (known := self._by_lane(expr)) is not None:
            value = vector_literal(register_type(expr.dtype), map(int, known))
        else:
            value = yield from self._computed(expr)
        self._known[key] = value
        return self._known[key]

    def _computed(self, expr: Any) -> Steps[str]:
        out = self.out
        if isinstance(expr, Var) and expr in self.values:
            return self.values[expr]
        if (choice := as_choice(expr)) is not None:
            return (yield from self._choose(expr.dtype, *choice))
        if out.lanes > 1 and (gap := self._gap(expr)) is not None and gap.is_known:
            return (yield from self._edge(type(expr), gap))
        if isinstance(expr, nodes.BinaryOpExpr):
            a, b = (yield self._value(expr.a)), (yield self._value(expr.b))
            if isinstance(expr, DIVISIONS) and not expr.dtype.is_float:
                b = self._divisor(expr, expr.dtype, b)
            return out.binary(type(expr), expr.a.dtype, a, b)
        if isinstance(expr, BufferLoad):
            return out.from_memory(expr.dtype, (yield from self._load(expr)))
        if isinstance(expr, nodes.Cast):
            return out.cast(expr.value.dtype, expr.dtype, (yield self._value(expr.value)))
        if isinstance(expr, nodes.Not):
            return out.binary(nodes.EQ, BOOL, (yield self._value(expr.a)), "0")
        if isinstance(expr, nodes.Let):
            self.values[expr.var] = yield self._value(expr.value)
            return (yield self._value(expr.body))  # type: ignore[no-any-return]
        if isinstance(bits := halves_bits(expr), BufferLoad) and expr.dtype.is_int:
            return out.convert(
                "bitcast", memory_type(bits.dtype), (yield from self._load(bits)), "i16"
            )
        if is_foreign(expr):
            is_unused = isinstance(self.current, Evaluate) and self.current.value is expr
            calls = ForeignCalls(out, self._value, self.pointers, self._definitions)
            return (yield from calls.write(expr, not is_unused))
        if isinstance(expr, nodes.Call):
            return (yield from self._call(expr))
        raise UnsupportedError(f"there is no native code for this {type(expr).__name__}")

    def _call(self, call: nodes.Call) -> Steps[str]:
        is_check, args = call.op.name == CHECKED_INDEX, []
        for arg in call.args[: 2 if is_check else None]:
            args.append((yield self._value(arg)))
        if not is_check:
            return self.out.intrinsic(call, args)
        out, index = self.out, self.out.cast(call.dtype, INT64, args[0])
        extent = out.binary(nodes.Max, INT64, args[1], "0")
        is_bad = out.op("and", "i1", out.op("icmp uge", "i64", index, extent), self._live())
        with out.when(out.any(is_bad)):
            self.fail(call, self._first_where(is_bad, index), self._first_where(is_bad, extent))
        return args[0]  # type: ignore[no-any-return]

    def _live(self) -> str:
        return (self.out.lanes > 1 and self.running()) or "1"

    def _first_where(self, condition: str, vector: str) -> str:
        out, bits = self.out, f"i{self.out.lanes}"
        if out.lanes == 1:
            return vector
        flags = out.value(f"bitcast {out.typed('i1', condition)} to {bits}")
        with out.across(1):
            first = out.builtin("cttz", bits, flags, flags=["false"])
        return out.value(f"extractelement {out.typed('i64', vector)}, {bits} {first}")

    def _divisor(self, node: Node, dtype: DataType, value: str) -> str:
        """An integer to divide by, which is not 0 in any lane."""
        out = self.out
        if value.lstrip("-").isdecimal() and int(value):
            return value
        is_zero = out.binary(nodes.EQ, dtype, value, "0")
        with out.when(out.any(out.op("and", "i1", is_zero, self._live()))):
            self.fail(node)
        return out.select(is_zero, register_type(dtype), 1, value)

    def _choose(self, dtype: DataType, condition: PrimExpr, *arms: PrimExpr) -> Steps[str]:
        out, kind = self.out, register_type(dtype)
        if out.lanes == 1 or not self.varies(condition):
            with out.across(1):
                taken = yield self._value(condition)
            return (yield from self._branch(kind, taken, *arms))
        known, taken, values = self._by_lane(condition), (yield self._value(condition)), []
        sides = [taken, out.op("xor", "i1", taken, 1)] if known is None else _both(known)
        for side, arm in zip(sides, arms, strict=True):
            if not _may_fail(arm):
                values.append((yield self._value(arm)))
                continue
            with self.masked(side):
                some = out.any(self._live()) if any(self.lanes.active) else "0"
                values.append((yield from self._branch(kind, some, arm, None)))
        return out.select(taken, kind, *values)

    def _branch(self, kind: str, taken: str, *arms: PrimExpr | None) -> Steps[str]:
        out, known = self.out, len(self._known)
        labels, after, incoming = [out.label(), out.label()], out.label(), []
        out.do(f"br i1 {taken}, label %{labels[0]}, label %{labels[1]}")
        for label, arm in zip(labels, arms, strict=True):
            out.begin(label)
            is_skipped = arm is None or not any(self.lanes.active)
            value = "zeroinitializer" if is_skipped else (yield self._value(arm))
            incoming.append(f"[{out.operand(kind, value)}, %{out.block}]")
            out.do(f"br label %{after}")
            while len(self._known) > known:  # What an arm computed exists only there.
                self._known.popitem()
        out.begin(after)
        return out.value(f"phi {out.type(kind)} {', '.join(incoming)}")

    # What the lanes' own counters decide

    def _spread(self, dim: Dim) -> Spread:
        leaves = (a for a in atoms(dim) if a.source is not None and a not in self.lanes.counters)
        return self.lanes.spread(dim, [atom for atom in leaves if self.varies(atom.source)])

    def _gap(self, expr: PrimExpr) -> Spread | None:
        """For a comparison of indices, how far the left is above the right."""
        if isinstance(expr, nodes.CmpExpr) and is_index(expr.a) and is_index(expr.b):
            if not self._open_ended.isdisjoint(variables_in(expr)):
                return None
            gap = self._spread(normal_form(expr.a) - normal_form(expr.b))
            return gap if max(map(abs, gap.steps)) < _FAR else None
        return None

    def _by_lane(self, expr: PrimExpr) -> list[Any] | None:
        """The value in each lane, if it is the same whenever the loop runs."""
        if isinstance(expr, Var):
            return self.lanes.counters.get(expr._atom)
        if (gap := self._gap(expr)) is not None and gap.is_known and isinstance(gap.base, int):
            return [BINARY[type(expr)][1](gap.base + step, 0) for step in gap.steps]
        if isinstance(expr, (nodes.FloorDiv, nodes.FloorMod)) and is_index(expr):
            spread = self._spread(normal_form(expr))
            if spread.is_known and isinstance(spread.base, int):
                return [spread.base + step for step in spread.steps]
        return None

    def _edge(self, comparison: type, gap: Spread) -> Steps[str]:
        """Compare the lanes' steps with one bound, in 32 bits."""
        out = self.out
        with out.across(1):
            bound = yield self._dimension(-gap.base)
            bound = out.binary(nodes.Max, INT64, bound, str(-_FAR))
            bound = out.cast(INT64, INT32, out.binary(nodes.Min, INT64, bound, str(_FAR)))
        return out.binary(
            comparison, INT32, vector_literal("i32", gap.steps), out.splat("i32", bound)
        )

    # Addresses

    def _dimension(self, dim: Dim) -> Steps[str]:
        out, total = self.out, "0"
        if isinstance(dim, int):
            return str(dim)
        for monomial, coefficient in terms_of(dim).items():
            term = str(coefficient)
            for atom in monomial:
                term = out.op("mul", "i64", term, (yield self._atom(atom)))
            total = out.op("add", "i64", total, term)
        return total

    def _atom(self, atom: Atom) -> Steps[str]:
        out = self.out
        if atom in self.counters:
            return out.splat("i64", self.counters[atom])
        if atom.kind not in (QUOTIENT, POSITIVE_PART):
            return out.cast(atom.source.dtype, INT64, (yield self._value(atom.source)))
        value = yield self._dimension(atom.args[0])
        if atom.kind == POSITIVE_PART:
            return out.binary(nodes.Max, INT64, value, "0")
        divisor = self._divisor(self.current, INT64, (yield self._dimension(atom.args[1])))
        return out.binary(nodes.FloorDiv, INT64, value, divisor)

    def _address(self, access: LoadOrStore, start: str, offset: Dim) -> Steps[str]:
        with self.out.across(1):
            index = yield self._dimension(offset)
        return self.out.element(memory_type(access.buffer.dtype), start, index)

    def _located(self, access: LoadOrStore, gap: int) -> Steps[tuple[str, list[Piece] | str]]:
        """An address, and from there the pieces that hold the lanes' elements, or their offsets."""
        out, start = self.out, self.pointers[access.buffer]
        if access.buffer in self.varying:  # A scalar of which each lane has its own.
            return start, [Piece(start, {lane: lane for lane in range(out.lanes)})]
        if out.lanes == 1:
            address = yield self._address(access, start, offset_of(access))
            return address, [Piece(address, {0: 0})]
        spread = self._spread(offset := offset_of(access))
        start = yield self._address(access, start, spread.base)
        runs = runs_of(spread, self.lanes.active, gap) if spread.rest == 0 else []
        is_whole = len(runs) == 1 and runs[0].places == {n: n for n in range(out.lanes)}
        if not runs or (self.mask is not None and not is_whole):
            return start, (yield self._dimension(offset - spread.base))
        pieces = []
        for run in runs:
            pieces.append(Piece((yield self._address(access, start, run.start)), run.places))
        return start, pieces

    def _load(self, load: BufferLoad) -> Steps[str]:
        out = self.out
        start, place = yield self._located(load, _WIDEST_GAP)
        out.touch(self.regions.get(load.buffer, 0))
        if isinstance(place, str):
            return out.gather(load.dtype, start, place, self.running())
        if out.lanes == 1 or load.buffer in self.varying:
            return out.load(load.dtype, place[0].address)
        if self.mask is not None:
            return out.load(load.dtype, place[0].address, self.mask)
        return out.load_pieces(load.dtype, place)

    def store(self, store: LoadOrStore, value: str, is_bits: bool = False) -> None:
        out, dtype, mask = self.out, store.buffer.dtype, None
        if is_bits:
            value = out.convert("bitcast", "i16", value, memory_type(dtype))
        else:
            value = out.to_memory(dtype, value)
        start, place = self.run(self._located(store, 1))
        out.touch(self.regions.get(store.buffer, 0))
        if out.lanes > 1:
            mask = self.running()
        if isinstance(place, str):
            out.scatter(dtype, start, place, value, mask)
        elif out.lanes == 1:
            out.store(dtype, start, value)
        elif mask is not None and self._is_in_registers(store):
            # LLVM keeps no masked store in a register.
            kept = out.select(mask, memory_type(dtype), value, out.load(dtype, place[0].address))
            out.store(dtype, place[0].address, kept)
        elif self.mask is not None:
            out.store(dtype, place[0].address, value, mask)
        else:
            out.store_pieces(dtype, place, value)

    def _is_in_registers(self, store: LoadOrStore) -> bool:
        """Whether all lanes lie inside a tile that no other thread sees, if any of them does."""
        if store.buffer not in self.on_stack or store.buffer in self.varying:
            return store.buffer in self.varying
        spread, lanes = self._spread(offset_of(store)), len(self.lanes)
        size = prod(map(normal_form, store.buffer.shape))
        is_row = spread.is_known and spread.steps == list(range(lanes)) and all(self.lanes.active)
        return is_row and spread.base % lanes == 0 and size % lanes == 0


def halves_bits(expr: PrimExpr) -> PrimExpr | None:
    """The operand of a `reinterpret` between an integer and a 16-bit float.

    Such a float is widened in a register, which would change the bits of a NaN.
    """
    if not (isinstance(expr, nodes.Call) and expr.op.name == "tirx.reinterpret"):
        return None
    is_mixed = expr.dtype.bits == 16 and expr.dtype.is_float != expr.args[0].dtype.is_float
    return expr.args[0] if is_mixed else None


def _both(known: list[bool]) -> list[Any]:
    return [known, [not holds for holds in known]]


def _may_fail(expr: PrimExpr) -> bool:
    return any(
        isinstance(node, BufferLoad)
        or (isinstance(node, DIVISIONS) and not node.dtype.is_float)
        or (isinstance(node, nodes.Call) and node.op.name == CHECKED_INDEX)
        for node in walk(expr)
    )
