"""A lowered kernel as LLVM text. Its loops run as they are written.

The function `kernel` takes a frame of words: the pool of threads, each array, and each scalar. It
returns 0, or 1 more than a position in `exits`, or minus 1 more than a position in `RETURNED`. Its
report then holds an index and the extent that it exceeds, or the returned value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf, prod
from typing import Any

from rx.arith import nodes, normal_form
from rx.arith.nodes import PrimExpr, Var
from rx.backend._arithmetic import memory_type, register_type
from rx.backend._expressions import Expressions, halves_bits
from rx.backend._foreign import Definition
from rx.backend._llvm import host
from rx.backend._prefetch import fetched_ahead
from rx.ir import INT64, DataType, UnsupportedError
from rx.tir import (
    CHECKED_INDEX,
    Accumulation,
    AllocBuffer,
    AssertStmt,
    Bind,
    Buffer,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    as_accumulation,
    has_effects,
    is_stable,
    mentions,
    nest_of,
    returned_value,
    statements_in,
    substatements,
    walk,
)
from rx.tir.analysis import work_of
from rx.tir.transform import MOST_LANES

RETURNED = tuple(map(DataType, ("int64", "uint64", "float64", "bool")))
TASK_PARAMS = "ptr %frame, i64 %start, i64 %stop, ptr %report"
_LONGEST_UNROLL = 256
_LARGEST_ON_STACK, _STACK = 1 << 14, 1 << 17  # In bytes. Threads may have little more.
_READ_INTO_SECOND_CACHE = ("i32", "0"), ("i32", "2"), ("i32", "1")
_IN_TILES = ForKind.UNROLLED, ForKind.VECTORIZED
_DATA = object.__basicsize__  # Where an array of NumPy's has the address of its elements.


def frame_dtype(dtype: DataType) -> DataType:
    """How a scalar travels in a frame."""
    return DataType("float64") if dtype.is_float else dtype if dtype == "uint64" else INT64


class Generator(Expressions):
    def __init__(
        self,
        body: Stmt,
        buffers: Sequence[Buffer],
        scalars: Sequence[Var],
        may_overlap: bool,
        definitions: Mapping[str, Definition],
    ) -> None:
        super().__init__(body, definitions)
        self._pointer = "ptr" if may_overlap else "ptr noalias"
        self._pool: str | None = "%pool"  # None inside a task.
        self._tasks, self._stack = 0, 0
        self._heap: list[str] = []
        self._status = self._end = ""
        out = self.out
        with out.function("i64 @kernel(ptr %frame, ptr %report)"):
            for n, buffer in enumerate(buffers, 1):
                array = out.element("i8", out.load_word("ptr", "%frame", n), _DATA)
                self.pointers[buffer] = out.load_word("ptr", array)
            for n, var in enumerate(scalars, 1 + len(buffers)):
                wide = frame_dtype(var.dtype)
                self.values[var] = out.cast(
                    wide, var.dtype, out.load_word(register_type(wide), "%frame", n)
                )
            extra = f"ptr {out.load_word('ptr', '%frame')}, ptr %report"
            args = self._captured(body)
            self._outline("body", args, "ptr %pool, ptr %report", lambda: self._statement(body))
            out.do(f"ret i64 {self._call_outlined('body', args, extra)}")

    # Functions

    def _captured(self, stmt: Stmt) -> list[tuple[dict[Any, str], Any, str]]:
        """For each value that a statement may need: its table, its key and its type."""
        used = set(map(id, walk(stmt)))
        return [
            *(
                (self.pointers, b, self._pointer)
                for b in self.pointers
                if used & {id(b), id(b.data)}
            ),
            *((self.values, var, register_type(var.dtype)) for var in self.values),
        ]

    def _outline(self, name: str, args: list[Any], extra: str, write: Callable[[], None]) -> None:
        """Only parameters can be `noalias`, so code goes in a function that takes the arrays."""
        out, outer = self.out, dict(vars(self))
        params = ", ".join([*(f"{kind} %p{n}" for n, (_, _, kind) in enumerate(args)), extra])
        with out.function(f"internal i64 @{name}({params}) noinline"):
            self.pointers, self.values, self.counters, self.on_stack = {}, {}, {}, set()
            for n, (_, key, _) in enumerate(args):
                (self.pointers if isinstance(key, Buffer) else self.values)[key] = f"%p{n}"
            self._heap, self._status, self._end = [], out.slot(8, is_zeroed=True), out.label()
            write()
            out.enter(self._end)
            for slot in self._heap:
                out.call("void", "free", ("ptr", out.load_word("ptr", slot)))
            out.do(f"ret i64 {out.load_word('i64', self._status)}")
        vars(self).update(outer, _tasks=self._tasks, _stack=self._stack)

    def _call_outlined(self, name: str, args: list[Any], extra: str) -> str:
        listed = ", ".join([*(f"{kind} {table[key]}" for table, key, kind in args), extra])
        return self.out.value(f"call i64 @{name}({listed})")

    def leave(self, status: object) -> None:
        self.out.store_word("i64", status, self._status)
        self.out.jump(self._end)

    # Statements

    def _statement(self, stmt: Stmt) -> None:
        out, self.current = self.out, stmt
        bits = halves_bits(stmt.value) if isinstance(stmt, BufferStore) else None
        if isinstance(stmt, BufferStore) and bits is not None and bits.dtype.is_int:
            self.store(stmt, self.evaluate(bits), is_bits=True)
        elif isinstance(stmt, BufferStore):
            is_sum = not all(mentions(atom.source, *stmt.indices) for atom in self.counters)
            update = as_accumulation(stmt) if is_sum else None
            value = self._updated(update) if update else self.evaluate(stmt.value)
            self.store(stmt, value)
        elif isinstance(stmt, SeqStmt):
            for part in stmt.seq:
                self._statement(part)
        elif isinstance(stmt, Bind):
            is_varying = self._differs(stmt.value)
            self.values[stmt.var] = (self.evaluate if is_varying else self.scalar)(stmt.value)
            self.varying |= {stmt.var} if is_varying else set()
        elif isinstance(stmt, IfThenElse):
            self._if(stmt)
        elif isinstance(stmt, For):
            self._for(stmt)
        elif isinstance(stmt, While):
            head = out.enter(out.label())
            with out.when(self.evaluate(stmt.condition)):
                self._scoped(stmt.body)
                out.jump(head)
        elif isinstance(stmt, AllocBuffer):
            self.pointers[stmt.buffer] = self._allocate(stmt)
            self.regions.setdefault(stmt.buffer, len(self.regions) + 1)
        elif isinstance(stmt, AssertStmt):
            with out.unless(self.evaluate(stmt.condition)):
                self.fail(stmt)
        elif (result := returned_value(stmt)) is not None:
            wide = frame_dtype(result.dtype)
            value = out.cast(result.dtype, wide, self.evaluate(result))
            out.store_word(register_type(wide), value, "%report")
            self.leave(-1 - RETURNED.index(result.dtype if result.dtype.is_bool else wide))
        elif isinstance(stmt, Evaluate):
            self.evaluate(stmt.value)
        else:
            raise UnsupportedError(f"there is no native code for this {type(stmt).__name__}")

    def _scoped(self, stmt: Stmt) -> None:
        outer = dict(self.pointers), dict(self.values), dict(self.counters), set(self.varying)
        self._statement(stmt)
        self.pointers, self.values, self.counters, self.varying = outer

    def _differs(self, expr: PrimExpr) -> bool:
        self._varies.clear()
        return self.varies(expr)

    def _updated(self, update: Accumulation, term: str | None = None) -> str:
        """The new total. A product may be added without rounding, and terms in any order."""
        out, dtype = self.out, update.term.dtype
        flags = "reassoc contract" if dtype.is_float else ""
        if term is None and update.combine is nodes.Add and dtype.is_float:
            term = self._contracted(update.term)
        term = term or self.evaluate(update.term)
        total = self.evaluate(update.store.buffer[update.store.indices])
        return out.binary(update.combine, dtype, total, term, flags)

    def _contracted(self, term: PrimExpr) -> str:
        """`a * b`, or `a * (level * step + low)`, as instructions that multiply and add."""

        def joined(expr: Any, a: str, b: str) -> str:
            return self.out.binary(type(expr), expr.dtype, a, b, "contract")

        def factor(x: PrimExpr) -> str:
            if not (isinstance(x, nodes.Add) and isinstance(x.a, nodes.Mul)):
                return self.evaluate(x)
            return joined(x, joined(x.a, *map(self.evaluate, (x.a.a, x.a.b))), self.evaluate(x.b))

        is_product = isinstance(term, nodes.Mul)
        return joined(term, factor(term.a), factor(term.b)) if is_product else self.evaluate(term)  # type: ignore[attr-defined]

    def _if(self, stmt: IfThenElse) -> None:
        out, is_varying = self.out, self._differs(stmt.condition)
        taken = self.evaluate(stmt.condition) if is_varying else self.scalar(stmt.condition)
        for holds, arm in ((True, stmt.then_case), (False, stmt.else_case)):
            if arm is not None and is_varying:
                side = taken if holds else out.op("xor", "i1", taken, 1)
                with self.masked(side), out.when(out.any(self.running() or "1")):
                    self._scoped(arm)
            elif arm is not None:
                with (out.when if holds else out.unless)(taken):
                    self._scoped(arm)

    def _allocate(self, stmt: AllocBuffer) -> str:
        out, buffer = self.out, stmt.buffer
        if not is_stable(*buffer.shape):
            raise UnsupportedError(f"the shape of `{buffer.name}` depends on data")
        memory_type(buffer.dtype)
        dims = list(map(normal_form, buffer.shape))
        size = prod(dims, start=buffer.dtype.itemsize * out.lanes)
        self.varying |= {buffer} if out.lanes > 1 else set()
        is_small = all(isinstance(n, int) and n >= 0 for n in dims) and size <= _LARGEST_ON_STACK  # type: ignore[truthy-bool, unused-ignore]
        if is_small and isinstance(size, int) and (not dims or self._stack + size <= _STACK):
            self._stack += size
            self.on_stack.add(buffer)
            return out.slot(max(size, 1))
        return self._on_heap(stmt)

    def _on_heap(self, stmt: AllocBuffer) -> str:
        """Memory that the function keeps for its next turn, and frees when it ends."""
        out, size = self.out, str(stmt.buffer.dtype.itemsize)
        for axis, extent in enumerate(stmt.buffer.shape):
            length = out.cast(extent.dtype, INT64, self.evaluate(extent))
            with out.when(out.op("icmp slt", "i64", length, 0)):
                self.fail(stmt, length, str(axis))
            wide = out.op(
                "mul", "i128", *(out.convert("zext", "i64", x, "i128") for x in (size, length))
            )
            size = out.convert("trunc", "i128", out.builtin("umin", "i128", wide, 1 << 62), "i64")
        self._heap.append(slot := out.slot(16, is_zeroed=True))
        with out.when(out.op("icmp uge", "i64", size, out.load_word("i64", slot, 1))):
            out.call("void", "free", ("ptr", out.load_word("ptr", slot)))
            memory = out.call("ptr", "malloc", ("i64", out.op("add", "i64", size, 64)))
            out.store_word("ptr", memory, slot)
            out.store_word("i64", out.op("add", "i64", size, 1), slot, 1)
            with out.when(out.op("icmp eq", "ptr", memory, "null")):
                self.fail(stmt, size, "-1")
        memory = out.load_word("ptr", slot)
        address = out.convert("ptrtoint", "ptr", memory, "i64")
        return out.element("i8", memory, out.op("and", "i64", out.op("sub", "i64", 0, address), 63))

    # Loops

    def _for(self, loop: For) -> None:
        update = as_accumulation(nest_of(loop)[1])
        is_sum = update is not None and not mentions(loop.loop_var, *update.store.indices)
        length = normal_form(loop.extent)
        if loop.kind == ForKind.VECTORIZED and self._has_room(length):
            if is_sum and (own := as_accumulation(loop.body)) and self._can_fold(loop, own):
                self._fold(loop, own)
                return
            if not is_sum and _can_vectorize(loop):
                with self._in_lanes(loop):
                    self._scoped(loop.body)
                return
        with self.out.across(1):
            steps = self.out.cast(loop.extent.dtype, INT64, self.evaluate(loop.extent))
        if loop.kind == ForKind.PARALLEL and self._pool and self.out.lanes == 1:
            self._share(loop, steps)
        else:
            self._steps(loop, "0", steps, is_sum)

    def _steps(self, loop: For, start: str, stop: str, is_sum: bool = False) -> None:
        """Left to itself, LLVM spends most of its time on copies that gain nothing."""
        out, var, hints = self.out, loop.loop_var, ["unroll.disable"]
        if _is_unrolled(loop):
            hints = ["unroll.full"]
        elif any(isinstance(s, For) and s.kind in _IN_TILES for s in statements_in(loop.body)):
            hints.append("vectorize.width=1")  # LLVM would vectorize it again, with gathers.
        elif is_sum and isinstance(loop.body, BufferStore):
            hints = ["unroll.runtime.disable"]
        with out.loop(start, stop, *hints) as counter:
            with out.across(1):
                self.values[var] = out.cast(INT64, var.dtype, counter)
            self.counters[var._atom] = counter
            for buffer, offset in fetched_ahead(loop, is_sum) if out.lanes == 1 else ():
                address = out.element(
                    memory_type(buffer.dtype), self.pointers[buffer], self.size(offset)
                )
                out.call("void", "llvm.prefetch.p0", ("ptr", address), *_READ_INTO_SECOND_CACHE)
            self._scoped(loop.body)
        del self.values[var], self.counters[var._atom]

    def _share(self, loop: For, steps: str) -> None:
        """Give the steps of a loop to the pool, as tasks."""
        out, args, name = self.out, self._captured(loop), f"task{self._tasks}"
        self._tasks += 1

        def write() -> None:
            self._pool = None
            self._steps(loop, "%start", "%stop")

        bounds = TASK_PARAMS.partition(", ")[2]
        self._outline(f"{name}.body", args, bounds, write)
        kinds = [kind.split()[0] for _, _, kind in args]
        with out.function(f"i64 @{name}({TASK_PARAMS})"):
            values = {n: out.load_word(kind, "%frame", n) for n, kind in enumerate(kinds)}
            unpacked = [(values, n, kind) for n, kind in enumerate(kinds)]
            out.do(f"ret i64 {self._call_outlined(f'{name}.body', unpacked, bounds)}")
        frame = out.slot(8 * len(args) + 8)
        for n, (table, key, _) in enumerate(args):
            out.store_word(kinds[n], table[key], frame, n)
        work = self.size(work_of(loop, self.values))
        job = f"ptr %pool, ptr @{name}, ptr {frame}, i64 {steps}, i64 {work}, ptr %report"
        status = out.value(f"call i64 {out.load_word('ptr', '%pool')}({job})")
        with out.when(out.op("icmp ne", "i64", status, 0)):
            self.leave(status)

    # Vectors

    def _has_room(self, length: Any) -> bool:
        """Whether each lane can become so many. None may have values of its own yet."""
        is_short = isinstance(length, int) and 1 < length * len(self.lanes) <= 2 * MOST_LANES
        return is_short and length > 1 and len(self.varying) == len(self.lanes.counters)

    @contextmanager
    def _in_lanes(self, loop: For) -> Iterator[None]:
        out, outer = self.out, (self.lanes, self.mask, self.varying)
        length: Any = normal_form(loop.extent)
        if self.mask is not None:
            self.mask = out.shuffle(
                "i1", [n // length for n in range(out.lanes * length)], self.mask
            )
        self.lanes = self.lanes.times(loop.loop_var._atom, length)
        self.varying = self.varying | {loop.loop_var}
        with out.across(len(self.lanes)):
            yield
        self.lanes, self.mask, self.varying = outer

    def _can_fold(self, loop: For, update: Accumulation) -> bool:
        length: Any = normal_form(loop.extent)
        parts = (update.term,) if update.guard is None else (update.term, update.guard)
        is_free = update.guard is None or not mentions(loop.loop_var, update.guard)
        return length.bit_count() == 1 and is_free and all(map(_has_vector_form, parts))

    def _fold(self, loop: For, update: Accumulation) -> None:
        """Compute the terms of a sum side by side, and then add up neighbours."""
        if update.guard is not None:
            self._if(IfThenElse(update.guard, loop._replace(body=update.store)))
            return
        out, dtype, self.current = self.out, update.term.dtype, update.store
        kind, lanes = register_type(dtype), out.lanes
        if normal_form(loop.extent) == 4 and (factors := _bytes_of(update, lanes)):
            with self._in_lanes(loop):
                quads = [out.typed("i8", self.evaluate(factor)) for factor in factors]
            words = [out.value(f"bitcast {quad} to {out.type(kind)}") for quad in quads]
            total = self.evaluate(update.store.buffer[update.store.indices])
            args = [(out.type(kind), word) for word in (total, *words)]
            name = f"llvm.x86.avx512.vpdpbusd.{lanes * 32}"
            self.store(update.store, out.call(out.type(kind), name, *args))
            return
        with self._in_lanes(loop):
            terms, count = self.evaluate(update.term), out.lanes
        while count > lanes:
            # Halves are quicker to take apart, if they all end in one total.
            every = range(count)
            sides = (
                (every[: count // 2], every[count // 2 :])
                if lanes == 1
                else (every[::2], every[1::2])
            )
            with out.across(count):
                a, b = (
                    out.shuffle(kind, side, terms) if count > 2 else out.lane(kind, terms, *side)
                    for side in sides
                )
            with out.across(count := count // 2):
                terms = out.binary(update.combine, dtype, a, b)
        self.store(update.store, self._updated(update, terms))


def _bytes_of(update: Accumulation, lanes: int) -> list[PrimExpr]:
    """A term's unsigned and signed byte, if one instruction takes four. LLVM does not see that."""
    term, fits = update.term, host().adds_bytes and lanes * 4 == host().vector_bytes
    if not (fits and update.combine is nodes.Add and isinstance(term, nodes.Mul)):
        return []
    cast = {x.value.dtype: x.value for x in (term.a, term.b) if isinstance(x, nodes.Cast)}
    found = [cast[dtype] for dtype in map(DataType, ("uint8", "int8")) if dtype in cast]
    return found if len(found) == 2 and term.dtype == "int32" else []


def _is_unrolled(loop: For) -> bool:
    """Of several around each other, the inner ones, as far as their copies stay few."""
    return loop.kind == ForKind.UNROLLED and _copies(loop) <= _LONGEST_UNROLL


def _copies(stmt: Stmt) -> float:
    inside = max(map(_copies, substatements(stmt)), default=1)
    if not isinstance(stmt, For) or stmt.kind != ForKind.UNROLLED:
        return inside
    return inside * length if isinstance(length := normal_form(stmt.extent), int) else inf


def _can_vectorize(loop: For) -> bool:
    """Whether the lanes can take each statement of a loop together."""
    stmts = list(statements_in(loop.body))
    scalars = {s.buffer for s in stmts if isinstance(s, AllocBuffer) and not s.buffer.shape}
    own = [loop.loop_var, *(s.var for s in stmts if isinstance(s, Bind))]
    for stmt in stmts:
        if isinstance(stmt, BufferStore):
            fits = stmt.buffer in scalars or mentions(loop.loop_var, *stmt.indices)
        elif isinstance(stmt, For):
            fits = is_stable(stmt.extent) and not any(mentions(var, stmt.extent) for var in own)
        elif isinstance(stmt, AllocBuffer):
            fits = stmt.buffer in scalars
        else:
            fits = isinstance(stmt, (SeqStmt, Bind, IfThenElse, Evaluate))
        if not fits:
            return False
    return _has_vector_form(loop.body)


def _has_vector_form(root: Any) -> bool:
    calls = (node for node in walk(root) if isinstance(node, (nodes.Call, nodes.Let)))
    return not has_effects(root) and all(
        isinstance(call, nodes.Call)
        and (call.op.name == CHECKED_INDEX or all(x.dtype != "handle" for x in (call, *call.args)))
        for call in calls
    )
