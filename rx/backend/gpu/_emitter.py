"""Launches as the kernels of one C text, in either dialect."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import inf, prod
from typing import NamedTuple

from rx.arith import builders, nodes, normal_form, variables_in
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.backend.gpu._arithmetic import Value, holder_of, negation
from rx.backend.gpu._dialects import Dialect, Names
from rx.backend.gpu._expressions import Expressions, Site, guard_of
from rx.backend.gpu._helpers import Helpers
from rx.ir import INT32, INT64, Error, UnsupportedError, trampoline
from rx.tir import (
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
    is_stable,
    mentions,
    walk,
)
from rx.tir.threads import BARRIER, called_by, has_barrier
from rx.tir.transform import Launch

GRID = "blockIdx.x", "blockIdx.y", "blockIdx.z"
BLOCK = "threadIdx.x", "threadIdx.y", "threadIdx.z"
MOST_BLOCKS = 2**31 - 1  # Along one axis.
_STATIC_SHARED_BYTES = 48 << 10  # CUDA declares no more.
_LOCAL_BYTES_OF_THREAD, _LOCAL_BYTES_OF_BLOCK = 64 << 10, 1 << 20
_MOST_THREADS = 1024


class Entry(NamedTuple):
    """A C kernel. It takes `buffers`, `spilled`, `scalars`, and for `sites` a fault record."""

    name: str
    extents: dict[str, PrimExpr]  # By tag.
    buffers: list[Buffer]
    written: set[Buffer]
    spilled: list[Buffer]  # Too large to be local, so each thread has its copy in global memory.
    scalars: list[Var]
    sites: list[Site]
    pool: int  # The bytes of shared memory that the kernel is too large to declare itself.


class Source:
    """A C text, to which kernels are added."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._helpers, self._names = dialect, Helpers(dialect), Names()
        self._kernels: list[str] = []

    def add(
        self, name: str, nest: Stmt, order: Sequence[Buffer], sizes: Collection[Var], overlap: bool
    ) -> Entry:
        """Write a nest of threads, or a statement for one thread.

        order: The global buffers. sizes: The variables that are extents of arrays.
        overlap: Whether the buffers may share memory.
        """
        writer = _KernelWriter(self._dialect, self._helpers, nest, sizes)
        entry, text = writer.kernel(self._names.fresh(f"{name}_kernel"), order, overlap)
        self._kernels.append(text)
        return entry

    def text(self) -> str:
        parts = self._dialect.preamble, *self._helpers.definitions.values(), *self._kernels
        return "\n\n".join(parts) + "\n"


def _size_of(buffer: Buffer) -> PrimExpr:
    """In elements."""
    return prod((builders.cast(INT64, n) for n in buffer.shape), start=IntImm(INT64, 1))


def _fixed_bytes(buffer: Buffer) -> float:
    size = normal_form(_size_of(buffer))
    return max(size, 0) * buffer.dtype.itemsize if isinstance(size, int) else inf


class _KernelWriter(Expressions):
    def __init__(
        self, dialect: Dialect, helpers: Helpers, nest: Stmt, sizes: Collection[Var]
    ) -> None:
        super().__init__(dialect, helpers, sizes, has_barrier(nest))
        self._nodes, self._loops = walk(nest), list[Var]()
        self._threads, self._body = Launch.at(nest)
        self._own = dict.fromkeys(n.buffer for n in self._nodes if isinstance(n, AllocBuffer))
        self._shared = [b for b in self._own if b.storage_scope.startswith("shared")]
        self._extents = {tag: loop.extent for tag, loop in self._threads.items()}
        block = [self._extents.get(tag, IntImm(INT32, 1)) for tag in BLOCK]
        is_fixed = all(isinstance(n, IntImm) and n.value > 0 for n in block)
        self._block = [int(n) for n in block] if is_fixed else []  # type: ignore[call-overload]
        self._spilled: dict[Buffer, str] = {}
        self._room: float = min(
            _LOCAL_BYTES_OF_THREAD, _LOCAL_BYTES_OF_BLOCK // prod(self._block or [_MOST_THREADS])
        )
        self._stop_flags: list[str] = []

    def kernel(self, name: str, order: Sequence[Buffer], overlap: bool) -> tuple[Entry, str]:
        used = {node for node in self._nodes if isinstance(node, Buffer)}
        buffers = [buffer for buffer in order if buffer in used]
        for buffer in buffers:
            self.array(buffer)
        with self.apart() as body:
            pool = self._declare_shared()
            for tag, loop in self._threads.items():
                self._declare_thread(tag, loop)
            self.statement(self._body)
        written = {node.buffer for node in self._nodes if isinstance(node, BufferStore)}
        spilled, scalars = list(self._spilled), list(self.scalars)
        entry = Entry(name, self._extents, buffers, written, spilled, scalars, self.sites, pool)
        if self.must_go_on and self.sites:
            flags = [f"  {self.dialect.shared} int {flag};" for flag in self._stop_flags]
            body[:0] = *flags, "  bool rx_ok = true;"
        return entry, "\n".join([*self._head(entry, overlap), *body, "}"])

    def _head(self, entry: Entry, overlap: bool) -> list[str]:
        dialect, memory_type = self.dialect, self.dialect.memory_type
        read = {node.buffer for node in self._nodes if isinstance(node, BufferLoad)}
        params = []
        for buffer, name in {**{b: self.arrays[b] for b in entry.buffers}, **self._spilled}.items():
            is_written = buffer in entry.written or buffer in self._spilled
            # A compiler may move what a restricted pointer reads past a barrier.
            is_alone = not overlap and not (self.must_go_on and is_written and buffer in read)
            pointer = f"{'' if is_written else 'const '}{memory_type(buffer.dtype)}*"
            params.append(
                f"{dialect.global_space}{pointer} {f'{dialect.restrict} ' * is_alone}{name}"
            )
        params += [f"{memory_type(var.dtype)} {name}" for var, name in self.scalars.items()]
        params += [f"{dialect.global_space}{memory_type(INT64)}* rx_fault"] * bool(self.sites)
        params += [dialect.pool_parameter] * bool(entry.pool and dialect.pool_parameter)
        bounds = dialect.any_block
        if self._block:
            x, y, z = self._block
            bounds = dialect.fixed_block.format(x=x, y=y, z=z, threads=x * y * z)
        declared = ",".join(f"\n    {param}" for param in params) or "void"
        return [f"{dialect.kernel} {bounds}".rstrip(), f"{entry.name}({declared}) {{"]

    # Declarations

    def _size(self, buffer: Buffer) -> Value:
        """Of a buffer that the host makes room for."""
        size = _size_of(buffer)
        inner = {n.loop_var for n in self._nodes if isinstance(n, For)}
        inner |= {n.var for n in self._nodes if isinstance(n, (Bind, nodes.Let))}
        if not is_stable(size) or inner.intersection(variables_in(size)):
            raise UnsupportedError(
                f"the shape of `{buffer.name}` is not known before the threads start",
                "give it the largest shape that it can have",
                buffer.span,
            )
        return self.evaluate(size)[0]

    def _declare_shared(self) -> int:
        """OpenCL takes these only at the top of a kernel. Give the bytes that a launch must add."""
        dialect, offset = self.dialect, 0
        if sum(map(_fixed_bytes, self._shared)) <= _STATIC_SHARED_BYTES:
            self.lines += (f"{dialect.shared} {self._declarator(b)};" for b in self._shared)
            return 0
        self.lines += filter(None, [dialect.pool_declaration])
        for buffer in sorted(self._shared, key=lambda b: -b.dtype.itemsize):  # So each is aligned.
            pointer = f"{dialect.shared_space}{dialect.memory_type(buffer.dtype)}*"
            start = f"({pointer})rx_shared + {offset // buffer.dtype.itemsize}"
            self.lines.append(f"{pointer} {self.array(buffer)} = {start};")
            offset += int(_fixed_bytes(buffer))
        return offset

    def _declarator(self, buffer: Buffer) -> str:
        length = max(int(_fixed_bytes(buffer)) // buffer.dtype.itemsize, 1)
        self.variables |= set() if buffer.shape else {buffer}
        axis = f"[{length}]" if buffer.shape else ""
        return f"{self.dialect.memory_type(buffer.dtype)} {self.array(buffer)}{axis}"

    def _declare_thread(self, tag: str, loop: For) -> None:
        assert isinstance(loop.min, IntImm) and not loop.min.value
        most = loop.extent.value if isinstance(loop.extent, IntImm) else MOST_BLOCKS
        ends = 0, max(min(most, MOST_BLOCKS, loop.loop_var.dtype._integer_range.stop) - 1, 0)
        value = Value(self.dialect.coordinates[tag], loop.loop_var.dtype, interval=ends)
        self.values[loop.loop_var] = self.named(value, loop.loop_var.name)

    def _allocate(self, buffer: Buffer) -> None:
        """A temporary of the thread's own. It starts as zeros, which a compiler drops if it can."""
        self.arrays.pop(buffer, None)
        if (size := _fixed_bytes(buffer)) <= self._room or not buffer.shape:
            self._room -= size
            self.lines.append(f"{self._declarator(buffer)} = {'{0}' if buffer.shape else '0'};")
            return
        dialect, name = self.dialect, self.array(buffer)
        copies = self._spilled.setdefault(buffer, self.names.fresh(f"{buffer.name}_copies"))
        length = self.simple(self._size(buffer), "size").text
        long, number = dialect.memory_type(INT64), self.names.fresh("thread")
        self.lines.append(f"{long} {number} = 0;")
        for tag in self._threads:
            count = dialect.coordinates[
                tag.replace("blockIdx", "gridDim").replace("threadIdx", "blockDim")
            ]
            self.lines.append(f"{number} = {number} * {count} + {dialect.coordinates[tag]};")
        pointer = f"{dialect.global_space}{dialect.memory_type(buffer.dtype)}*"
        self.lines.append(f"{pointer} {name} = {copies} + {number} * {length};")
        self.lines.append(f"for ({long} rx_i = 0; rx_i < {length}; ++rx_i) {name}[rx_i] = 0;")

    # Statements

    def statement(self, stmt: Stmt) -> None:
        self.span = stmt.span or self.span
        try:
            self._statement(stmt)
        except Error as error:
            error.at(stmt.span)
            raise

    def _statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, SeqStmt):
            for part in stmt.seq:
                self.statement(part)
        elif isinstance(stmt, BufferStore):
            self._store(stmt)
        elif isinstance(stmt, Bind):
            self.values[stmt.var] = self.named(self.evaluate(stmt.value)[0], stmt.var.name)
        elif isinstance(stmt, For) and not stmt.thread_binding:
            self._for(stmt)
        elif isinstance(stmt, While):
            self._while(stmt)
        elif isinstance(stmt, IfThenElse):
            (condition,) = self.evaluate(stmt.condition)
            self._block_of(f"if ({condition.text}) {{", stmt.then_case)
            if stmt.else_case is not None:
                self._block_of(f"{self.lines.pop()} else {{", stmt.else_case)
        elif isinstance(stmt, AllocBuffer):
            if stmt.buffer not in self._shared:
                self._allocate(stmt.buffer)
        elif isinstance(stmt, AssertStmt):
            self.fail_if(negation(*self.evaluate(stmt.condition)), stmt)
        elif called_by(stmt) == BARRIER:
            self.lines.append(self.dialect.barrier)
        elif isinstance(stmt, Evaluate):
            self.evaluate(stmt.value)  # For its checks.
        else:
            raise UnsupportedError(f"a thread of a GPU cannot run this {type(stmt).__name__}")

    def _block_of(self, head: str, body: Stmt) -> None:
        with self.apart() as lines:
            self.statement(body)
        self.lines += head, *lines, "}"

    def _store(self, store: BufferStore) -> None:
        if factors := self._factors(store):
            a, b, total, *indices = self.evaluate(*factors, *store.indices)
            value = self.library("fma", a, b, total)
        else:
            value, *indices = self.evaluate(store.value, *store.indices)
        place = trampoline(self.element(store, indices))
        may_have_failed = self.must_go_on and bool(self.sites) and store.buffer not in self._own
        guard = guard_of(indices, *["rx_ok"] * may_have_failed)
        self.lines.append(f"{f'if ({guard.text}) ' if guard else ''}{place.text} = {value.text};")

    def _factors(self, store: BufferStore) -> tuple[PrimExpr, ...]:
        """Of a step in a sum of products, whose order and rounding are free on the CPU too."""
        update = as_accumulation(store) if store.buffer.dtype in ("float32", "float64") else None
        if update is None or not isinstance(value := store.value, nodes.Add):
            return ()
        if not isinstance(term := update.term, nodes.Mul):
            return ()
        total = value.a if value.b is term else value.b
        is_reduced = not all(mentions(var, *store.indices) for var in self._loops)
        return (term.a, term.b, total) if is_reduced else ()

    def _for(self, loop: For) -> None:
        start, extent = self.evaluate(loop.min, loop.extent)
        var, dtype = loop.loop_var, loop.loop_var.dtype
        extent = extent if is_stable(loop.extent) else self.named(extent, f"{var.name}_extent")
        start = start if is_stable(loop.min) else self.named(start, f"{var.name}_start")
        most = max(extent.ends[1], 1)
        counter = Value(
            self.names.fresh(var.name), holder_of(dtype, (0, most)), interval=(0, most - 1)
        )
        is_shifted = start.ends != (0, 0)
        self.values[var] = self.binary(nodes.Add, dtype, start, counter) if is_shifted else counter
        if loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED) and isinstance(loop.extent, IntImm):
            self.lines.append("#pragma unroll")
        first = f"{self.dialect.value_type(counter.dtype)} {counter.text} = 0"
        test = self.binary(nodes.LT, dtype, counter, extent)
        self._loops.append(var)
        self._block_of(f"for ({first}; {test.text}; ++{counter.text}) {{", loop.body)
        self._loops.pop()

    def _while(self, loop: While) -> None:
        with self.apart() as test:
            (condition,) = self.evaluate(loop.condition)
        with self.apart() as body:
            self.statement(loop.body)
            if self.must_go_on and self.sites:  # What a failed thread goes on with may never end.
                self._leave_after_fault(loop)
        if test:
            self.lines += "while (true) {", *test, f"  if ({negation(condition).text}) break;"
        else:
            self.lines.append(f"while ({condition.text}) {{")
        self.lines += *body, "}"

    def _leave_after_fault(self, loop: While) -> None:
        if not has_barrier(loop):
            self.lines.append("if (!rx_ok) break;")
            return
        # All the threads of the block leave together.
        self._stop_flags.append(flag := self.names.fresh("stop"))
        is_first = " && ".join(f"{self.dialect.coordinates[tag]} == 0" for tag in BLOCK)
        word = f"*(volatile {self.dialect.global_space}int*)rx_fault"
        barrier = self.dialect.barrier
        self.lines += barrier, f"if ({is_first}) {flag} = {word};", barrier, f"if ({flag}) break;"
