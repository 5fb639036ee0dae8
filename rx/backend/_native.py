"""Running kernels as machine code.

A kernel is compiled when it first runs, for all sizes at once. Each statement at its top level is
a routine of its own, so that the threads of one are done before the next begins.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rx.arith import evaluate, variables_in
from rx.arith.nodes import PrimExpr, Var
from rx.backend._codegen import Exit, Generator, frame_dtype
from rx.backend._contraction import Product, as_contraction, prepare
from rx.backend._inline import inline_temporaries
from rx.backend._llvm import MachineCode, Routine
from rx.backend._lower import lower
from rx.backend._nest import Access, Loop, Nest
from rx.backend._ranges import Ranges
from rx.backend._scheduled import STACK_BYTES, lower_scheduled, stack_bytes
from rx.backend._threads import share, thread_count
from rx.ir import Node, UnsupportedError, structural_equal, structural_hash
from rx.runtime import (
    Signature,
    checked_shape,
    division_by_zero,
    failed_assertion,
    is_addressable,
    out_of_range,
    plan_of,
    run_kernel,
)
from rx.tir import (
    AllocBuffer,
    AssertStmt,
    Bind,
    Buffer,
    ForKind,
    PrimFunc,
    Stmt,
    is_stable,
    operands,
    returned_value,
    stmt_list,
    walk,
)
from rx.tir.transform import desugared

_CACHED_KERNELS = 2048
_CACHED_LAUNCHES = 64  # For each kernel.
# In stores. Waking a thread pays sooner where the author asked for it.
_WORK_PER_THREAD, _WORK_PER_REQUESTED_THREAD = 1 << 17, 1 << 12
_FORMATS = {"float64": "d", "int64": "q", "uint64": "Q"}
_Report = ctypes.c_int64 * 2


class NativeKernel:
    """A kernel as a Python function. What has no native code runs on the reference executor."""

    def __init__(self, func: PrimFunc, checked: bool) -> None:
        self._func, self._plan = func, plan_of(func)
        # rx and TVM mark the kernels that they generate, and those are always checked.
        self._checked = checked or any(key.endswith(".noalias") for key in func.attrs)
        self.fallback = ""  # Why it last ran on the reference executor, if it has.
        self._programs: dict[bool, _Program] = {}
        self._launches: dict[tuple[Any, ...], _Launch | None] = {}

    def __call__(self, args: Sequence[Any]) -> Any:
        signature = self._plan.signature
        given = signature.convert(args)
        args = list(given)
        key: list[Any] = [overlapping := signature.overlaps(given)]
        for position, param in enumerate(signature.params):
            arg = args[position]
            if isinstance(param, Buffer):
                if not is_addressable(param, arg):
                    if overlapping:  # A copy would no longer overlap.
                        self.fallback = "its arrays overlap, and are not contiguous"
                        return run_kernel(self._func, given)
                    arg = args[position] = arg.copy()
                key += arg.shape, arg.dtype, param.strides and arg.strides
            elif param.dtype.is_int:
                key.append(arg)
        launch = self._launch(tuple(key), args)
        if launch is None:
            return run_kernel(self._func, given)
        stopped = launch.run(args)
        for position in signature.outputs:
            if args[position] is not given[position]:
                given[position][...] = args[position]
        return stopped and self._outcome(*stopped, overlapping)

    def _launch(self, key: tuple[Any, ...], args: Sequence[Any]) -> _Launch | None:
        try:
            return self._launches[key]
        except KeyError:
            self._plan.signature.sizes(args)  # Its errors have this kernel's names in them.
        try:
            if key[0] not in self._programs:
                self._programs[key[0]] = _program(_ByStructure(self._func), key[0])
            launch = self._programs[key[0]].launch(args, self._checked)
        except UnsupportedError as error:
            launch, self.fallback = None, error.message
        if len(self._launches) >= _CACHED_LAUNCHES:
            self._launches.clear()
        self._launches[key] = launch
        return launch

    def _outcome(self, place: Exit, report: Any, overlapping: bool) -> Any:
        """Give the value that a routine returned, or raise the error that it stopped with."""
        bodies = self._programs[overlapping].body, _native_body(self._func, overlapping)
        statement, node = (_counterpart(part, *bodies) for part in place[:2])
        if isinstance(node, Stmt) and (result := returned_value(node)) is not None:
            (value,) = struct.unpack_from(_FORMATS[frame_dtype(result.dtype)], report)
            return bool(value) if result.dtype.is_bool else value
        if isinstance(node, Access):
            index, extent = report
            if node.indices[place.axis].dtype.is_unsigned:
                index %= 2**64
            error = out_of_range(node, place.axis, index, extent)
        else:
            error = (
                failed_assertion(node) if isinstance(node, AssertStmt) else division_by_zero(node)
            )
        raise error.at(statement.span)


def _native_body(func: PrimFunc, overlapping: bool) -> Stmt:
    func = desugared(func, overlapping)
    scheduled = None if overlapping else lower_scheduled(func)
    return inline_temporaries(lower(func, not overlapping) if scheduled is None else scheduled)


def _counterpart(node: Node, root: Node, other_root: Node) -> Node:
    """The node at the same place in an equal tree, which has its own names and lines."""
    pending, seen = [(root, other_root)], set()
    while pending:
        mine, other = pending.pop()
        if mine is node and type(other) is type(node):
            return other
        if id(mine) not in seen:
            seen.add(id(mine))
            pending += zip(operands(mine), operands(other), strict=False)
    return node


class _ByStructure:
    """A kernel as a key under which structurally equal kernels meet."""

    def __init__(self, func: PrimFunc) -> None:
        self.func = func

    def __hash__(self) -> int:
        return structural_hash(self.func)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByStructure) and structural_equal(self.func, other.func)


@lru_cache(maxsize=_CACHED_KERNELS)
def _program(kernel: _ByStructure, overlapping: bool) -> _Program:
    return _Program(kernel.func, overlapping)


class _Code(NamedTuple):
    """The routines for one set of checks, by step."""

    owner: MachineCode
    routines: dict[int, tuple[Routine, Loop | None]]
    exits: list[Exit]


class _Program:
    """What equal kernels share."""

    def __init__(self, func: PrimFunc, overlapping: bool) -> None:
        self.signature, self.body = plan_of(func).signature, _native_body(func, overlapping)
        self._overlapping = overlapping
        parts = stmt_list(self.body)
        steps = [part for part in parts if not isinstance(part, AllocBuffer)]
        # A variable lives in a register, which does not outlast its routine.
        self._steps = [self.body] if any(isinstance(step, Bind) for step in steps) else steps
        self._contractions = list(map(as_contraction, self._steps))
        outermost = {part.buffer for part in parts if isinstance(part, AllocBuffer)}
        self._allocated = [n.buffer for n in walk(self.body) if isinstance(n, AllocBuffer)]
        inner = sorted((b for b in self._allocated if b not in outermost), key=stack_bytes)
        totals = zip(inner, accumulate(map(stack_bytes, inner)), strict=True)
        on_stack = {buffer for buffer, total in totals if total <= STACK_BYTES}
        self._on_heap = [buffer for buffer in self._allocated if buffer not in on_stack]
        self._codes: dict[tuple[frozenset[int], ...], _Code] = {}

    def launch(self, args: Sequence[Any], checked: bool) -> _Launch:
        """Prepare for arguments of these shapes, compiling if they need other checks."""
        sizes = {v: x for v, x in self.signature.sizes(args).items() if v.dtype != "handle"}
        shapes = {buffer: args[i].shape for i, buffer in self.signature.buffers.items()}
        shapes |= {buffer: _shape(buffer, sizes) for buffer in self._allocated}
        ranges = Ranges(sizes, shapes)
        work = list(map(ranges.visit, self._steps))
        products = {}
        for step, found in enumerate(self._contractions):
            if (
                found is not None
                and all(id(operand.access) not in ranges.unproved for operand in found[1:])
                and (product := prepare(found, sizes)) is not None
            ):
                products[step] = product
        guarded = ranges.unproved if checked else ranges.suspect
        key = frozenset(ranges.unproved), frozenset(guarded), frozenset(products)
        if key not in self._codes:
            self._codes[key] = self._compile(sizes, *key)
        code = self._codes[key]
        steps = [
            products.get(step) or _Loops.planned(*code.routines[step], sizes, work[step])
            for step in range(len(self._steps))
        ]
        temporaries = {buffer: shapes[buffer] for buffer in self._on_heap}
        return _Launch(self.signature, temporaries, sizes, steps, code)

    def _compile(
        self,
        sizes: dict[Var, Any],
        unproved: frozenset[int],
        checked: frozenset[int],
        products: frozenset[int],
    ) -> _Code:
        buffers = [*self.signature.buffers.values(), *self._on_heap]
        generator = Generator(buffers, list(sizes), unproved, checked, self._overlapping)
        shared = {
            step: self._shared_loop(stmt, sizes)
            for step, stmt in enumerate(self._steps)
            if step not in products
        }
        for step, loop in shared.items():
            generator.routine(f"step{step}", self._steps[step], loop)
        code = MachineCode(generator.out.text())
        routines = {step: (code.routine(f"step{step}"), loop) for step, loop in shared.items()}
        return _Code(code, routines, generator.exits)

    def _shared_loop(self, stmt: Stmt, sizes: dict[Var, Any]) -> Loop | None:
        """The loop for threads to share: one marked so, or without a schedule a long outer one."""
        if not isinstance(stmt, Nest):
            return None
        if any(isinstance(n, AllocBuffer) and n.buffer in self._on_heap for n in walk(stmt)):
            return None

        def merit(loop: Loop) -> tuple[bool, int]:
            enough = 4 * thread_count()
            return loop.kind == ForKind.PARALLEL, min(evaluate(loop.extent, sizes), enough)

        free = (loop for loop in stmt.spatial if loop.kind == ForKind.PARALLEL or not loop.written)
        fixed = (loop for loop in free if _is_fixed(loop.extent, sizes))
        return max(fixed, key=merit, default=None)


def _is_fixed(expr: PrimExpr, sizes: dict[Var, Any]) -> bool:
    """Whether the value is the same in every call that shares a launch."""
    return is_stable(expr) and all(var in sizes and var.dtype.is_int for var in variables_in(expr))


def _shape(buffer: Buffer, sizes: dict[Var, Any]) -> Sequence[int]:
    if not all(_is_fixed(extent, sizes) for extent in buffer.shape):
        raise UnsupportedError(f"the shape of `{buffer.name}` is not known before the kernel runs")
    return checked_shape(buffer, [evaluate(extent, sizes) for extent in buffer.shape])


class _Loops(NamedTuple):
    """A step that runs as a routine of its own."""

    routine: Routine
    tasks: int
    threads: int

    @staticmethod
    def planned(routine: Routine, loop: Loop | None, sizes: dict[Var, Any], work: int) -> _Loops:
        if loop is None:
            return _Loops(routine, 1, 1)
        tasks = evaluate(loop.extent, sizes)
        least = _WORK_PER_REQUESTED_THREAD if loop.kind == ForKind.PARALLEL else _WORK_PER_THREAD
        return _Loops(routine, tasks, min(thread_count(), tasks, work // least))

    def run(self, frame: bytes) -> tuple[int, Any]:
        """The status and the report of the first part that stopped early, if one did."""

        def run_part(start: int, stop: int) -> tuple[int, Any]:
            report = _Report()
            return self.routine(frame, start, stop, report), report

        if self.threads <= 1:
            return run_part(0, self.tasks)
        return max(share(run_part, self.tasks, self.threads), key=lambda part: part[0] != 0)


class _Launch:
    """A kernel made ready for arguments of particular shapes."""

    def __init__(
        self,
        signature: Signature,
        temporaries: dict[Buffer, Sequence[int]],
        sizes: dict[Var, Any],
        steps: Sequence[Product | _Loops],
        code: _Code,
    ) -> None:
        self._steps, self._code = steps, code
        self._positions = list(signature.buffers)
        self._buffers = [*signature.buffers.values(), *temporaries]
        self._temporaries = [(shape, b.dtype.numpy) for b, shape in temporaries.items()]
        # Parameters come first among the scalars, and those that are floats vary between calls.
        self._scalars = [
            i for i, p in enumerate(signature.params) if isinstance(p, Var) and p in sizes
        ]
        self._sizes = list(sizes.values())[len(self._scalars) :]
        formats = ["Q"] * len(self._buffers) + [_FORMATS[frame_dtype(v.dtype)] for v in sizes]
        self._pack: Callable[..., bytes] = struct.Struct("".join(formats)).pack

    def run(self, args: Sequence[Any]) -> tuple[Exit, Any] | None:
        arrays = [args[position] for position in self._positions]
        arrays += [np.zeros(shape, dtype) for shape, dtype in self._temporaries]
        addresses = [array.ctypes.data for array in arrays]
        frame = self._pack(*addresses, *[args[i] for i in self._scalars], *self._sizes)
        for step in self._steps:
            if isinstance(step, Product):
                step.run(dict(zip(self._buffers, addresses, strict=True)))
                continue
            status, report = step.run(frame)
            if status:
                return self._code.exits[status - 1], report
        return None
