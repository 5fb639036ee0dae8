"""Branches, loops that unroll, and sequences and optional values that are known while importing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx import op
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Value, converts
from rx.frontend.onnx._shapes import pieces
from rx.ir._errors import BoundsError, UnsupportedError

_Subgraph = Callable[..., tuple[Value, ...]]

_MOST_STEPS = 4096


def unrolled(g: Emitter, steps: Any) -> range:
    """The steps of a loop, of which there must be a constant and modest number."""
    if not 0 < g.static(steps, "a number of steps") <= _MOST_STEPS:
        raise UnsupportedError(f"a number of steps outside 1 to {_MOST_STEPS}")
    return range(steps)


@converts("Identity", "OptionalGetElement")
def identity(g: Emitter, x: Value) -> Value:
    return x


@converts("If")
def if_(g: Emitter, condition: Value, *, then_branch: _Subgraph, else_branch: _Subgraph) -> Value:
    def arm(body: _Subgraph) -> Callable[[], Value]:
        return lambda: outputs[0] if len(outputs := body()) == 1 else outputs

    return g.branch(condition, arm(then_branch), arm(else_branch))


@converts("Loop")
def loop(g: Emitter, limit: Value, condition: Value, *state: Value, body: _Subgraph) -> Value:
    if limit is None:
        raise UnsupportedError("no trip count")
    rows: list[Sequence[Value]] = []
    goes_on = g.tensor(True, "bool") if condition is None else condition
    for step in unrolled(g, g.required(limit, "a trip count")[0]):
        if condition is not None and not g.required(goes_on, "a condition")[0]:
            break
        goes_on, *results = body(g.tensor(step), goes_on, *state)
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    return *state, *(op.stack(list(column)) for column in zip(*rows, strict=True))


@converts("Scan")
def scan(
    g: Emitter,
    *inputs: Value,
    body: _Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Value:
    if g.node.opset < 9:
        raise UnsupportedError("the batch axis of opset 8")

    def entry(values: Sequence[int], index: int) -> int:
        return values[index] if values else 0

    def element(index: int, step: int) -> Value:
        place = g.tensor(~step if entry(scan_input_directions, index) else step)
        return op.take(scanned[index], place, entry(scan_input_axes, index))

    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    rows = []
    for step in unrolled(g, g.dims(scanned[0])[entry(scan_input_axes, 0)]):
        results = body(*state, *(element(i, step) for i in range(num_scan_inputs)))
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return *state, *(
        op.stack(
            column[::-1] if entry(scan_output_directions, i) else column, entry(scan_output_axes, i)
        )
        for i, column in enumerate(zip(*rows, strict=True))
    )


@converts("Optional")
def optional(g: Emitter, x: Value = None, *, type: Any = None) -> Value:
    return x


@converts("OptionalHasElement")
def optional_has_element(g: Emitter, x: Value = None) -> Value:
    return g.tensor(x is not None, "bool")


@converts("SequenceConstruct", "SequenceEmpty")
def sequence_construct(g: Emitter, *items: Value, dtype: int = 0) -> Value:
    return list(items)


@converts("SequenceLength")
def sequence_length(g: Emitter, items: list[Value]) -> Value:
    return g.tensor(len(items))


def _position(g: Emitter, items: list[Value], position: Value, last: int) -> int:
    index: int = last if position is None else g.required(position, "a position")[0]
    if not -len(items) <= index <= last:
        raise BoundsError(f"position {index} is out of range for a sequence of {len(items)}")
    return index + len(items) if index < 0 else index


@converts("SequenceAt")
def sequence_at(g: Emitter, items: list[Value], position: Value) -> Value:
    return items[_position(g, items, position, len(items) - 1)]


@converts("SequenceInsert")
def sequence_insert(g: Emitter, items: list[Value], x: Value, position: Value = None) -> Value:
    index = _position(g, items, position, len(items))
    return [*items[:index], x, *items[index:]]


@converts("SequenceErase")
def sequence_erase(g: Emitter, items: list[Value], position: Value = None) -> Value:
    index = _position(g, items, position, len(items) - 1)
    return items[:index] + items[index + 1 :]


@converts("ConcatFromSequence")
def concat_from_sequence(g: Emitter, items: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return op.stack(items, axis) if new_axis else op.concat(items, axis)


@converts("SplitToSequence")
def split_to_sequence(
    g: Emitter, x: Value, split: Value = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    axis = g.axis(x, axis)
    if split is not None and g.rank(split):
        return pieces(g, x, g.sizes(split), axis)
    length = g.static(g.dims(x)[axis], "a number of parts")
    each = 1 if split is None else g.required(split, "a size of parts")[0]
    parts = pieces(g, x, [min(each, length - start) for start in range(0, length, each)], axis)
    return parts if keepdims or split is not None else [op.squeeze(part, axis) for part in parts]
