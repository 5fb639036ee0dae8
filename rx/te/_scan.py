"""Recurrences: tensors whose later rows are computed from their earlier ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rx.arith import Analyzer, normal_form, to_expr
from rx.arith.nodes import Range
from rx.ir import ArgumentError, KindError, ShapeError
from rx.te._operation import ComputeOp, Operation, PlaceholderOp, Tensor, operations_behind
from rx.tir import BufferLoad, IterVar, as_tuple, walk

__all__ = ["ScanOp", "scan"]


class ScanOp(Operation):
    """`cell` has the operations that depend on a state, and so run once for each step."""

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Mapping[str, Any] | None,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        states: Sequence[Tensor],
    ) -> None:
        super().__init__(name, tag, attrs)
        self.init, self.update, self.state_placeholder = init, update, states
        self._check_shapes()
        start, end = init[0].shape[0], states[0].shape[0]
        steps = Range.from_min_extent(start, to_expr(normal_form(end - start), end.dtype))
        self.scan_axis = IterVar(steps, "t", IterVar.Ordered)
        self.cell: list[ComputeOp] = []
        changing = set(states)
        for op in operations_behind(update):
            if not changing.isdisjoint(op.input_tensors):
                self.cell.append(self._checked(op, changing))
                changing.update(op.outputs)
        if not changing.isdisjoint(t for op in operations_behind(init) for t in op.outputs):
            raise ArgumentError(f"the `init` of `{name}` cannot depend on its state")
        read = (*update, *(tensor for op in self.cell for tensor in op.input_tensors))
        self.input_tensors = [*init, *(tensor for tensor in read if tensor not in changing)]
        self._define_outputs([s.shape for s in states], [s.dtype for s in states])

    def _check_shapes(self) -> None:
        states = self.state_placeholder
        if not len(self.init) == len(self.update) == len(states) > 0:
            raise ArgumentError("a scan needs one `init` and one `update` for each state")
        for init, update, state in zip(self.init, self.update, states, strict=True):
            if not isinstance(state.op, PlaceholderOp) or not state.shape or not init.shape:
                raise KindError("a scan's state is a placeholder, whose first axis is the time")
            rest = _dims(state)[1:]
            for tensor, model in ((init, self.init[0]), (update, states[0]), (state, states[0])):
                if (tensor.dtype, _dims(tensor)) != (state.dtype, _dims(model)[:1] + rest):
                    raise ShapeError(
                        f"`{tensor}` of {tensor.dtype} does not fit the state `{state}`"
                    )

    def _checked(self, op: Operation, changing: set[Tensor]) -> ComputeOp:
        """An operation of the cell, if it reads only what exists at its step."""
        steps = _dims(self.state_placeholder[0])[:1]
        if not isinstance(op, ComputeOp) or _dims(op.output(0))[:1] != steps:
            raise ShapeError(f"`{op.name}` reads a state, so it must be a `compute` over the time")
        analyzer, now = Analyzer(), op.axis[0].var
        for axis in (*op.axis, *op.reduce_axis):
            analyzer.bind(axis.var, self.scan_axis.dom if axis.var is now else axis.dom)
        for load in walk(*op.body):
            if isinstance(load, BufferLoad) and load.buffer in changing:
                is_state, time = load.buffer in set(self.state_placeholder), load.indices[0]
                if not analyzer.can_prove(time < now if is_state else time == now):
                    raise ArgumentError(
                        f"at step `{now}`, `{load}` may not be computed",
                        "read a state at earlier steps, and what follows from it at the same one",
                    )
        return op


def _dims(tensor: Tensor) -> list[Any]:
    return list(map(normal_form, tensor.shape))


def scan(
    init: Tensor | Sequence[Tensor],
    update: Tensor | Sequence[Tensor],
    state_placeholder: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor] | None = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor that starts with the rows of `init`, and goes on with those of `update`.

    In `update`, `state_placeholder` stands for the result. Lists make several results together.
    What the scan reads is found from the formulas, whatever `inputs` says.
    """
    parts = [as_tuple(part) for part in (init, update, state_placeholder)]
    for tensor in (tensor for part in parts for tensor in part):
        if not isinstance(tensor, Tensor):
            raise KindError(f"a scan is made of tensors, not of `{tensor}`")
    outputs = ScanOp(name, tag, attrs, *parts).outputs
    return outputs if len(outputs) > 1 else outputs[0]
