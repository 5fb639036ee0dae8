"""Computing scalar expressions for many iterations at once.

Each loop that runs as a whole is one axis of the values. A new axis goes in front, so that
NumPy's broadcasting lines up what was computed further out.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from rx.arith import nodes, normal_form
from rx.arith.nodes import PrimExpr, Var
from rx.ir import (
    Array,
    RunError,
    Steps,
    Tensor,
    UnsupportedError,
    exact_array,
    get_global_func,
    trampoline,
)
from rx.runtime._kernel._faults import division_by_zero, failed_check, native_only, out_of_range
from rx.tir import (
    BINARY,
    CHECKED_INDEX,
    DIVISIONS,
    Buffer,
    BufferLoad,
    BufferStore,
    LoadOrStore,
    as_choice,
    linear_in,
)
from rx.tir.calls import NATIVE_CALLS
from rx.tir.special import cast

PACKED_CALL = "tirx.tvm_call_packed"


class Lanes:
    """The variables and buffers of a running kernel, and the iterations that are under way."""

    def __init__(self, values: dict[Var, Any]) -> None:
        self.values = values
        self.arrays: dict[Buffer, Array] = {}
        self.axes: dict[Var, int] = {}  # The length of each, outermost first.
        self.bound: set[Var] = set()  # Other variables that may differ between lanes.
        self.mask: Array | None = None  # The lanes that are running, unless all are.
        self._known: dict[int, Any] = {}

    @contextmanager
    def only(self, condition: Any) -> Iterator[bool]:
        """Stop the lanes in which the condition is false, and tell whether any is left."""
        outer, known = self.mask, len(self._known)
        mask = condition if outer is None else outer & condition
        if condition.ndim and not condition.all():
            self.mask = mask
        yield bool(mask.any() if mask.ndim else mask)
        self.mask = outer
        while len(self._known) > known:  # Those values are wrong in the lanes that stopped.
            self._known.popitem()

    def declare(self, buffer: Buffer, array: Array) -> None:
        self.arrays[buffer] = array
        self.values[buffer.data] = Tensor(array)  # What a packed function receives.

    def bind(self, var: Var, value: Any) -> None:
        self.values[var] = value.copy() if isinstance(value, np.ndarray) else value
        self.bound.add(var)

    def evaluate(self, expr: PrimExpr) -> Any:
        """A NumPy scalar, or an array that may be a view of a buffer."""
        if isinstance(expr, Var) and expr in self.values:
            return self.values[expr]
        value = trampoline(self._value(expr))
        self._known.clear()
        return value

    def store(self, stmt: BufferStore, value: Any) -> None:
        array, indices = self.arrays[stmt.buffer], list(map(self.evaluate, stmt.indices))
        view = self._view(stmt, indices) if self._inside(stmt, indices) is indices else None
        if view is not None and self.mask is None:
            view[...] = value
        elif self.mask is None:
            is_one_element = value.ndim and not any(index.ndim for index in indices)
            array[tuple(indices)] = value.flat[-1] if is_one_element else value
        else:
            mask, value, *lanes = np.broadcast_arrays(self.mask, value, *indices)
            chosen = value[mask]
            array[tuple(index[mask] for index in lanes)] = chosen if lanes else chosen[-1]

    def _value(self, expr: Any) -> Steps[Any]:
        if isinstance(expr, (nodes.IntImm, nodes.FloatImm)):
            return expr.dtype.numpy.type(expr.value)
        if isinstance(expr, Var):
            if expr not in self.values:
                raise RunError(f"`{expr.name}` has no value", "make it a parameter of the kernel")
            return self.values[expr]
        if id(expr) in self._known:
            return self._known[id(expr)]
        if type(expr) in BINARY:
            a, b = (yield self._value(expr.a)), (yield self._value(expr.b))
            is_integer_division = isinstance(expr, DIVISIONS) and not expr.dtype.is_float
            if is_integer_division and self._running(b == 0).any():
                raise division_by_zero(expr)
            value = BINARY[type(expr)](a, b)
        elif isinstance(expr, BufferLoad):
            value = self._load(expr, (yield from self._values(expr.indices)))
        elif (choice := as_choice(expr)) is not None:
            value = yield from self._choose(*choice)
        elif isinstance(expr, nodes.Cast):
            value = cast((yield self._value(expr.value)), expr.dtype)
        elif isinstance(expr, nodes.Not):
            value = ~(yield self._value(expr.a))
        elif isinstance(expr, nodes.Let):
            self.bind(expr.var, (yield self._value(expr.value)))
            value = yield self._value(expr.body)
        elif isinstance(expr, nodes.StringImm):
            value = expr.value
        elif expr.op.name in NATIVE_CALLS or expr.op.name == "tirx.store_vector":
            raise native_only(expr)
        elif expr.op.name == CHECKED_INDEX:
            value, extent = yield from self._values(expr.args[:2])
            if (index := self._first_outside(value, extent)) is not None:
                raise failed_check(expr, index, int(extent))
        elif expr.op.name == PACKED_CALL:
            value = self._call_packed(expr, (yield from self._values(expr.args)))
        else:
            value = _call(expr, (yield from self._values(expr.args)))
        self._known[id(expr)] = value
        return value

    def _values(self, exprs: tuple[PrimExpr, ...]) -> Steps[list[Any]]:
        values = []
        for expr in exprs:
            is_known = isinstance(expr, Var) and expr in self.values
            values.append(self.values[expr] if is_known else (yield self._value(expr)))  # type: ignore[index]
        return values

    def _call_packed(self, call: nodes.Call, args: list[Any]) -> Any:
        name, *values = (arg.item() if isinstance(arg, np.generic) else arg for arg in args)
        result = get_global_func(name)(*values)
        if not call.dtype:
            return 0
        return exact_array(0 if result is None else result, call.dtype, f"what `{name}` gives")[()]

    def _choose(self, condition: PrimExpr, *arms: PrimExpr) -> Steps[Any]:
        taken = yield self._value(condition)
        if not taken.ndim:
            return (yield self._value(arms[0] if taken else arms[1]))
        values = []
        for lanes, arm in zip((taken, ~taken), arms, strict=True):
            with self.only(lanes) as is_running:
                if is_running:
                    values.append((yield self._value(arm)))
        return np.where(taken, *values) if len(values) == 2 else values[0]

    def _running(self, condition: Any) -> Any:
        return condition if self.mask is None else condition & self.mask

    def _load(self, load: BufferLoad, indices: list[Any]) -> Any:
        array = self.arrays[load.buffer]
        inside = self._inside(load, indices)
        if inside is indices and (view := self._view(load, indices)) is not None:
            return view
        indices = inside
        rank = max((index.ndim for index in indices), default=0)
        if not rank:
            return array[tuple(indices)]
        return _gathered(array, [with_rank(index, rank).T for index in indices]).T

    def _inside(self, access: LoadOrStore, indices: list[Any]) -> list[Any]:
        """Raise for a bad index in a running lane. In a stopped one it becomes 0, in a new list."""
        for axis, extent in enumerate(self.arrays[access.buffer].shape):
            index = indices[axis]
            low, high = (index.min(), index.max()) if index.ndim else (index, index)
            if int(low) < 0 or int(high) >= extent:
                if (first := self._first_outside(index, extent)) is not None:
                    raise out_of_range(access, axis, first, extent)
                indices = list(indices)
                indices[axis] = np.where((index < 0) | (index >= extent), 0, index)
        return indices

    def _first_outside(self, index: Any, extent: int) -> int | None:
        bad = self._running((index < 0) | (index >= extent))
        return int(np.broadcast_to(index, bad.shape).T[bad.T][0]) if bad.any() else None

    def _view(self, access: LoadOrStore, indices: list[Any]) -> Array | None:
        """The elements without a copy, if the indices move in even steps."""
        array = self.arrays[access.buffer]
        if not any(index.ndim for index in indices) or array.dtype.isbuiltin != 1:
            return None
        shape, strides = [1] * len(self.axes), [0] * len(self.axes)
        for expr, index, stride in zip(access.indices, indices, array.strides, strict=True):
            if not index.ndim:
                continue
            line = linear_in(normal_form(expr), [*self.axes, *self.bound])
            if line is None or not self.bound.isdisjoint(line[1]):
                return None
            for axis in range(-index.ndim, 0):
                if index.shape[axis] > 1:
                    shape[axis] = index.shape[axis]
                    step = int(index.take(1, axis).flat[0]) - int(index.flat[0])
                    strides[axis] += step * stride
                    if not isinstance(expr, Var) and (np.diff(index, axis=axis) != step).any():
                        return None  # The arithmetic wrapped around.
        corner = array[tuple(slice(int(index.flat[0]), None) for index in indices)]
        return as_strided(corner, shape, strides)


def _gathered(array: Array, indices: list[Array]) -> Array:
    """`array[indices]`. If each has a loop of its own, whole rows are copied, which is faster."""
    loops = [[axis for axis, extent in enumerate(index.shape) if extent != 1] for index in indices]
    used = [axis for own in loops for axis in own]
    if any(own[1:] for own in loops) or used != sorted(set(used)) or not array.size:
        return array[tuple(indices)]
    growth = {axis: indices[axis].size / array.shape[axis] for axis in reversed(range(array.ndim))}
    for axis in sorted(growth, key=growth.__getitem__):
        places, extent = indices[axis].ravel(), array.shape[axis]
        if len(places) != extent or (places != np.arange(extent)).any():
            array = array.take(places.astype("intp"), axis)
    return array.reshape(np.broadcast_shapes(*(index.shape for index in indices)))


def with_rank(value: Any, rank: int) -> Array:
    array = np.asarray(value)
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def _call(call: nodes.Call, args: list[Any]) -> Any:
    if call.op.name == "tirx.reinterpret":
        return args[0].view(call.dtype.numpy)
    if call.op.name == "tirx.assume":
        return args[0]
    if call.op.name == "tirx.undef":
        return call.dtype.numpy.type(0)
    compute = call.op.get_attr("FCompute")
    if compute is None:
        raise UnsupportedError(
            f"`{call.op.name}` cannot run on the CPU",
            'register its NumPy implementation as the attribute "FCompute"',
            call.span,
        )
    result = compute(*args)
    return result if call.dtype in ("", "handle") else np.asarray(result, call.dtype.numpy)[()]
