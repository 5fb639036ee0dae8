"""What is prepared once for each kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rx.arith.nodes import Var
from rx.ir import Array, Error, set_field
from rx.runtime._kernel._reference import execute, with_nests
from rx.runtime._kernel._signature import Signature
from rx.runtime._threads._audit import Audit
from rx.runtime._threads._executor import Threaded
from rx.tir import Buffer, BufferLoad, BufferStore, MatchBufferRegion, PrimFunc, Stmt, walk
from rx.tir.analysis import Filling, filling_of, pointers_in, stores_through_alias
from rx.tir.transform import (
    desugared,
    has_threads,
    leaves_barriers_to_lowering,
    lower_blocks,
    lower_for_gpu,
    refuse_barriers_on_host,
)


class Plan:
    """A kernel's signature and lowered body."""

    def __init__(self, func: PrimFunc) -> None:
        self._func = func
        self.threaded = self._threads(overlapping=False) if has_threads(func) else None
        self.plain = self.threaded.lowered if self.threaded else lower_blocks(self.desugared)
        refuse_barriers_on_host(self.plain.body)
        nodes = walk(self.plain.body)
        stored = {node.buffer for node in nodes if isinstance(node, BufferStore)}
        lent = {data for data, access in pointers_in(nodes) if access & Buffer.WRITE}
        self.signature = Signature(self.plain, stored, lent)
        self.fillings: dict[int, Filling] = {}

    @cached_property
    def desugared(self) -> PrimFunc:
        return desugared(self._func)

    @cached_property
    def _nests(self) -> Stmt:
        return with_nests(self.plain)

    @cached_property
    def _in_order(self) -> Stmt:
        return lower_blocks(desugared(self._func, overlapping=True)).body

    @cached_property
    def _threads_in_order(self) -> Threaded:
        return self._threads(overlapping=True)

    def _threads(self, overlapping: bool) -> Threaded:
        """If the kernel is written thread by thread, it gets no more barriers."""
        is_scheduled = leaves_barriers_to_lowering(self._func)
        lowered = lower_for_gpu(self._func, add_barriers=is_scheduled, overlapping=overlapping)
        return Threaded(lowered, overlapping)

    @cached_property
    def audit(self) -> Audit:
        has_barriers = leaves_barriers_to_lowering(self._func)
        return Audit(self._func, self.plain if has_barriers else lower_for_gpu(self._func))

    def run(self, values: dict[Var, Any], arrays: dict[Buffer, Array], overlapping: bool) -> Any:
        """If the arrays overlap, every loop keeps its order."""
        if self.threaded:
            return (self._threads_in_order if overlapping else self.threaded).run(values, arrays)
        return execute(self._in_order if overlapping else self._nests, values, arrays)


def plan_of(func: PrimFunc) -> Plan:
    if func._plan is None:
        set_field(func, "_plan", Plan(func))
    return func._plan  # type: ignore[no-any-return]


def filling(func: PrimFunc, position: int) -> Filling:
    """How a kernel fills one of its parameters."""
    try:
        plan = plan_of(func)
    except Error:
        return Filling.UNPROVED  # It cannot run here, or not without the kernels that it calls.
    if position not in plan.fillings:
        buffer = plan.signature.buffers.get(position)
        found = filling_of(buffer, plan.plain.body) if buffer else Filling.WHOLE
        # A store through a view of narrower elements reads those beside it, to keep them.
        if found is Filling.READ_FIRST and stores_through_alias(func):
            found = Filling.UNPROVED
        plan.fillings[position] = found
    return plan.fillings[position]


def outputs_read_first(func: PrimFunc, inputs: int) -> list[str]:
    """The names of the parameters after the inputs that are certainly read while unwritten."""
    is_open = func._plan is not None or _may_load(func, func.params[inputs:])
    outputs = range(inputs, len(func.params)) if is_open else ()
    unwritten = (func.params[n] for n in outputs if filling(func, n) is Filling.READ_FIRST)
    return [func.buffer_map[param].name for param in unwritten]


def _may_load(func: PrimFunc, params: Sequence[Var]) -> bool:
    """Most kernels load no output, which is quicker to see than to lower them."""
    data = {buffer.data for var, buffer in func.buffer_map.items() if var in set(params)}
    return any(
        isinstance(node, MatchBufferRegion)
        or (isinstance(node, BufferLoad) and node.buffer.data in data)
        for node in walk(func.body)
    )


def run_kernel(func: PrimFunc, args: Sequence[Any]) -> Any:
    """Run a kernel on NumPy, writing its arrays in place. Give what it returns, or None."""
    plan = plan_of(func)
    signature = plan.signature
    args = signature.convert(args)
    arrays = {buffer: args[position] for position, buffer in signature.buffers.items()}
    return plan.run(signature.sizes(args), arrays, signature.overlaps(args))
