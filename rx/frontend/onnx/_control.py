"""Branches, and sequences and optional values that are known while importing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx import op
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Subgraph, Value, converts
from rx.frontend.onnx._shapes import pieces
from rx.ir import BoundsError


@converts("Identity", "OptionalGetElement")
def identity(g: Emitter, x: Value) -> Value:
    return x


@converts("If")
def if_(g: Emitter, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Value:
    def arm(body: Subgraph) -> Callable[[], Value]:
        return lambda: outputs[0] if len(outputs := body()) == 1 else outputs

    return g.branch(condition, arm(then_branch), arm(else_branch))


@converts("Optional")
def optional(g: Emitter, x: Value = None, *, type: Any = None) -> Value:
    """An absent value needs no `type`."""
    return x


@converts("OptionalHasElement")
def optional_has_element(g: Emitter, x: Value = None) -> Value:
    return g.tensor(x is not None, "bool")


@converts("SequenceConstruct", "SequenceEmpty")
def sequence_construct(g: Emitter, *items: Value, dtype: int = 0) -> Value:
    """An empty sequence needs no `dtype`."""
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
