"""The reference executor: lowered kernels on NumPy alone, with every index checked.

Loop nests whose iterations may come in any order run as whole arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np

from rx.arith import evaluate
from rx.arith.nodes import Add, And, Call, Max, Min, Mul, Or, PrimExpr, Var
from rx.ir import VOID, Array, Error, RunError, ShapeError, rewrite
from rx.runtime._kernel._faults import failed_assertion
from rx.runtime._kernel._lanes import PACKED_CALL, Lanes, with_rank
from rx.tir import (
    Accumulation,
    AllocBuffer,
    AssertStmt,
    Bind,
    Buffer,
    BufferStore,
    Evaluate,
    For,
    IfThenElse,
    PrimFunc,
    SeqStmt,
    Stmt,
    While,
    as_accumulation,
    identity_of,
    in_loops,
    is_stable,
    mentions,
    operands,
    returned_value,
    substatements,
    walk,
)
from rx.tir.analysis import Kernel, is_independent

_MOST_ELEMENTS = 1 << 21  # In any one intermediate array.
_MOST_AXES = 24  # NumPy 1 allows 32.
_UFUNCS: dict[type, np.ufunc] = {
    Add: np.add,
    Mul: np.multiply,
    Min: np.minimum,
    Max: np.maximum,
    And: np.logical_and,
    Or: np.logical_or,
}


class Nest(Stmt):
    """A box of iterations. Those of `spatial` touch different elements of what the body writes.

    If there are `reduced` loops, the body is an `Accumulation` over them. Of a loop, only the
    variable and the extent count.
    """

    __slots__ = ("spatial", "reduced", "body")
    _labels = ("span", "spatial", "reduced")
    spatial: tuple[For, ...]
    reduced: tuple[For, ...]
    body: Stmt

    def __init__(self, spatial: Iterable[For], reduced: Iterable[For], body: Stmt) -> None:
        self._init(spatial=tuple(spatial), reduced=tuple(reduced), body=body)

    @property
    def loops(self) -> tuple[For, ...]:
        return self.spatial + self.reduced


def with_nests(plain: PrimFunc, but: Collection[Stmt] = ()) -> Stmt:
    """The body, with loops gathered into a `Nest` wherever that cannot change what they compute.

    The loops in `but` stay loops, and so do those around them.
    """
    kernel = Kernel(plain)
    kept = {outer for stmt in but for outer in kernel.place(stmt).path}

    def gathered(old: Stmt, new: Stmt) -> Stmt:
        if not isinstance(old, For) or not isinstance(new, For) or old in kept:
            return new
        if not is_independent(kernel, old):
            return _reduction(new) or new
        if isinstance(new.body, SeqStmt) and _is_start_and_reduction(new.body):
            return SeqStmt(_spatial(new, part) for part in new.body.seq)
        return _spatial(new, new.body)

    return rewrite(plain.body, gathered, substatements)  # type: ignore[no-any-return]


def _box_inside(loop: For, body: Stmt) -> Nest:
    """The body as a nest, which has no loops unless `loop` can be interchanged with them."""
    if isinstance(body, Nest):
        extents = [inner.extent for inner in body.loops]
        if is_stable(*extents) and not mentions(loop.loop_var, *extents):
            return body
    return Nest((), (), body)


def _spatial(loop: For, body: Stmt) -> Nest:
    inner = _box_inside(loop, body)
    return Nest((loop, *inner.spatial), inner.reduced, inner.body)


def _reduction(loop: For) -> Nest | None:
    inner = _box_inside(loop, loop.body)
    update = as_accumulation(inner.body)
    if update is None or mentions(loop.loop_var, *update.store.indices):
        return None
    return Nest(inner.spatial, (loop, *inner.reduced), inner.body)


def _is_start_and_reduction(body: SeqStmt) -> bool:
    if len(body) != 2:
        return False
    first, last = body.seq
    is_reduction = isinstance(last, Nest) and bool(last.reduced)
    return is_reduction and isinstance(first, (BufferStore, IfThenElse, Nest))


class _Return(Exception):
    """Carries the value of `T.ret` out of the loops around it."""


def execute(
    body: Stmt,
    values: dict[Var, Any],
    arrays: dict[Buffer, Array],
    make: Callable[[dict[Var, Any]], Executor] | None = None,
) -> Any:
    """Run a lowered body, and give what it returns, or None."""
    with np.errstate(all="ignore"):
        scalars = {
            var: value if var.dtype == "handle" else var.dtype.numpy.type(value)
            for var, value in values.items()
        }
        executor = (make or Executor)(scalars)
        for buffer, array in arrays.items():
            executor.declare(buffer, array)
        try:
            executor.run(body)
        except _Return as returned:
            return returned.args[0]
    return None


class Executor(Lanes):
    """Runs statements in all lanes."""

    def run(self, stmt: Stmt) -> None:
        try:
            self._run(stmt)
        except Error as error:
            error.at(stmt.span)
            raise

    def _run(self, stmt: Stmt) -> None:
        if isinstance(stmt, BufferStore):
            self.store(stmt, self.evaluate(stmt.value))
        elif isinstance(stmt, SeqStmt):
            for part in stmt.seq:
                self.run(part)
        elif isinstance(stmt, Bind):
            self.bind(stmt.var, self.evaluate(stmt.value))
        elif isinstance(stmt, IfThenElse):
            taken = self.evaluate(stmt.condition).copy()
            self._run_where(taken, stmt.then_case)
            if stmt.else_case is not None:
                self._run_where(~taken, stmt.else_case)
        elif isinstance(stmt, Nest):
            self._nest(stmt)
        elif isinstance(stmt, For):
            self._step(stmt)
        elif isinstance(stmt, While):
            self._repeat(stmt)
        elif isinstance(stmt, AllocBuffer):
            self._allocate(stmt.buffer)
        elif isinstance(stmt, AssertStmt):
            if self._running(~self.evaluate(stmt.condition)).any():
                raise failed_assertion(stmt)
        elif (result := returned_value(stmt)) is not None:
            raise _Return(self.evaluate(result).item())
        elif isinstance(stmt, Evaluate):
            value = stmt.value  # A result that nothing reads need not fit the call's dtype.
            is_packed = isinstance(value, Call) and value.op.name == PACKED_CALL
            self.evaluate(value._replace(dtype=VOID) if is_packed else value)

    def _allocate(self, buffer: Buffer) -> None:
        shape = self._shape_of(buffer)
        try:
            self.declare(buffer, np.zeros(shape, buffer.dtype.numpy))
        except (MemoryError, ValueError):
            problem = f"there is no memory for the temporary `{buffer.name}`"
            raise RunError(problem, span=buffer.span) from None

    def _shape_of(self, buffer: Buffer) -> tuple[int, ...]:
        shape = tuple(self._running_max(self.evaluate(extent)) for extent in buffer.shape)
        if min(shape, default=0) < 0:
            problem = f"the temporary `{buffer.name}` would have shape {shape}"
            raise ShapeError(problem, span=buffer.span)
        return shape

    def _run_where(self, condition: Any, stmt: Stmt) -> bool:
        with self.only(condition) as is_running:
            if is_running:
                self.run(stmt)
        return is_running

    def _step(self, loop: For) -> None:
        extent = self.evaluate(loop.extent).copy()
        for counter in map(extent.dtype.type, range(self._running_max(extent))):
            self.values[loop.loop_var] = counter
            if extent.ndim:
                self._run_where(counter < extent, loop.body)
            else:
                self.run(loop.body)

    def _running_max(self, extent: Any) -> int:
        return int((extent if self.mask is None else extent * self.mask).max())

    def _repeat(self, loop: While) -> None:
        going: Any = np.True_
        while True:
            with self.only(going):
                going = going & self.evaluate(loop.condition)
            if not self._run_where(going, loop.body):
                return

    def _nest(self, nest: Nest) -> None:
        extents = [self.evaluate(loop.extent) for loop in nest.loops]
        if (
            any(extent.ndim for extent in extents)
            or len(self.axes) + len(extents) > _MOST_AXES
            or any(isinstance(node, AllocBuffer) for node in walk(nest.body))
        ):
            self.run(in_loops(nest.loops, nest.body))
            return
        box = {loop.loop_var: int(extent) for loop, extent in zip(nest.loops, extents, strict=True)}
        if min(box.values()) <= 0:
            return
        update = as_accumulation(nest.body) if nest.reduced else None
        outer = self.axes
        for tile in _tiles(box, self._footprints(nest, update), prod(outer.values())):
            self.axes = dict(outer)
            for var, part in zip(box, tile, strict=True):
                counters = np.arange(part.start, part.stop, dtype=var.dtype.numpy)
                self.values[var] = counters.reshape(-1, *[1] * len(self.axes))
                self.axes[var] = len(part)
            if update is None:
                self.run(nest.body)
            else:
                self._accumulate(update, len(nest.reduced))
        self.axes = outer

    def _is_contraction(self, update: Accumulation) -> bool:
        is_sum_of_products = update.combine is Add and isinstance(update.term, Mul)
        return is_sum_of_products and update.guard is None and self.mask is None

    def _footprints(self, nest: Nest, update: Accumulation | None) -> list[list[Var]]:
        """For each array that running the nest makes, the loops along which it extends."""
        if update is None or not self._is_contraction(update):
            return [[loop.loop_var for loop in nest.loops]]
        assert isinstance(update.term, Mul)
        parts = [walk(update.term.a), walk(update.term.b), walk(*update.store.indices)]
        return [[node for node in part if isinstance(node, Var)] for part in parts]

    def _accumulate(self, update: Accumulation, reduced: int) -> None:
        """Fold the term over the `reduced` leading axes, and into the buffer."""
        store, lengths = update.store, list(self.axes.values())[: -reduced - 1 : -1]
        ufunc, dtype = _UFUNCS[update.combine], store.buffer.dtype
        # Narrow floats add up in float32, as they do in NumPy and in native code.
        wide = dtype.working.numpy
        leading = tuple(range(reduced))

        def spread(value: Any) -> Array:
            value = with_rank(value, len(self.axes))
            return np.broadcast_to(value, (*lengths, *value.shape[reduced:]))

        def term(expr: PrimExpr) -> Array:
            return spread(self.evaluate(expr).astype(wide, copy=False))

        with self.only(np.True_ if update.guard is None else self.evaluate(update.guard)) as runs:
            if not runs:
                return
            if isinstance(update.term, Mul) and self._is_contraction(update):
                total = _contract(term(update.term.a), term(update.term.b), reduced)
            elif self.mask is None:
                total = ufunc.reduce(term(update.term), leading, wide, keepdims=True)
            else:
                terms, mask = np.broadcast_arrays(term(update.term), self.mask)
                neutral = wide.type(evaluate(identity_of(update.combine, dtype.working), {}))
                total = ufunc.reduce(
                    terms, leading, wide, keepdims=True, initial=neutral, where=mask
                )
                self.mask = np.asarray(mask.any(leading, keepdims=True))
            sides: list[Any] = operands(store.value)
            before = self.evaluate(sides[sides[0] is update.term])
            self.store(store, ufunc(before.astype(wide), total).astype(dtype.numpy, copy=False))


def _tiles(
    box: dict[Var, int], footprints: list[list[Var]], lanes: int
) -> Iterator[tuple[range, ...]]:
    """Parts of a box, small enough that no footprint times `lanes` takes too much memory."""
    steps = dict(box)
    for footprint in map(set, footprints):
        loops = [var for var in box if var in footprint]
        for var in loops:  # Outermost first, which leaves the long contiguous runs whole.
            others = lanes * prod(steps[other] for other in loops if other is not var)
            steps[var] = max(1, min(steps[var], _MOST_ELEMENTS // others))
    return product(
        *(
            [range(start, min(start + steps[var], n)) for start in range(0, n, steps[var])]
            for var, n in box.items()
        )
    )


def _contract(a: Array, b: Array, reduced: int) -> Array:
    """The sum of `a * b` over the leading axes, as one batched matrix product."""
    inner = list(range(reduced))[::-1]
    kept = list(range(reduced, a.ndim))[::-1]
    batch = [axis for axis in kept if a.shape[axis] == b.shape[axis]]
    rows = [axis for axis in kept if a.shape[axis] > b.shape[axis]]
    columns = [axis for axis in kept if a.shape[axis] < b.shape[axis]]
    shape = [1] * reduced + list(map(max, a.shape[reduced:], b.shape[reduced:]))
    count, depth = prod(shape[axis] for axis in batch), prod(a.shape[:reduced])
    left = a.transpose(batch + rows + columns + inner).reshape(count, -1, depth)
    right = b.transpose(batch + inner + rows + columns).reshape(count, depth, -1)
    order = batch + rows + columns + inner
    result: Array = (left @ right).reshape([shape[axis] for axis in order])
    return result.transpose(np.argsort(order))
