"""Loops. One of a few steps is unrolled, and any other becomes a function that calls itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rx import op
from rx.analysis import contains_impure_call
from rx.arith import Dim
from rx.core import (
    Call,
    Expr,
    FuncStructInfo,
    Function,
    SeqExpr,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    VarBinding,
    lca,
)
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Subgraph, Value, converts
from rx.ir import UnsupportedError, structural_equal

_MOST_UNROLLED = 256


class Loop(NamedTuple):
    """Both functions take the number of the step, as a tensor, and then the state."""

    goes_on: Callable[..., Value]
    step: Callable[..., Sequence[Value]]  # The next state, and then a row for each column.

    def run(self, g: Emitter, state: Sequence[Value], most_steps: Dim | None) -> list[Value]:
        """The last state, and then each column's rows stacked."""
        state = g.emit([*state])
        has_list = not all(isinstance(value, Expr) for value in state)  # It can only be unrolled.
        is_short = isinstance(most_steps, int) and most_steps <= _MOST_UNROLLED
        with g.in_loop():
            if (is_short or has_list) and (results := self._unrolled(g, state)) is not None:
                return results
            if has_list:
                raise UnsupportedError("a sequence or optional value in a run-time loop")
            return self._recursive(g, state)

    def _unrolled(self, g: Emitter, state: list[Value]) -> list[Value] | None:
        """None unless the loop is known to stop soon, after a step that shows what rows it has."""
        rows: list[Sequence[Value]] = []
        while (known := g.numbers(self.goes_on(g.tensor(len(rows)), *state))) and known[0]:
            if len(rows) == _MOST_UNROLLED:
                return None
            results = g.emit([*self.step(g.tensor(len(rows)), *state)])
            state = results[: len(state)]
            rows.append(results[len(state) :])
        if known is None or not rows:
            return None
        return [*state, *(op.stack(column) for column in zip(*rows, strict=True))]

    def _recursive(self, g: Emitter, state: list[Value]) -> list[Value]:
        infos, row_shapes, is_pure = self._invariants(g, state)
        columns = [op.zeros([0, *dims], dtype) for dims, dtype in row_shapes]
        infos += [TensorStructInfo([None, *dims], dtype) for dims, dtype in row_shapes]
        params, result = _parameters(g, infos), TupleStructInfo(infos)
        signature = FuncStructInfo([param.struct_info for param in params], result, is_pure)
        function = Var(g.builder.get_unique_name(f"{g.node.name}_loop"), signature)

        def body(index: Value, *carried: Value) -> Value:
            current, columns = carried[: len(state)], carried[len(state) :]

            def again() -> Value:
                results = self.step(index, *current)
                pairs = zip(columns, results[len(state) :], strict=True)
                longer = [op.concat([column, op.expand_dims(row, 0)]) for column, row in pairs]
                return Call(function, [index + 1, *results[: len(state)], *longer])

            choice = g.choice(self.goes_on(index, *current), again, lambda: carried)
            return g.builder.emit(choice, g.node.name)

        built = Function(params, _function_body(g, params, body), result, is_pure)
        g.builder.emit_normalized(VarBinding(function, built))
        last = g.emit(Call(function, [g.tensor(0), *state, *columns]))
        return g.emit([last[i] for i in range(len(infos))])  # type: ignore[no-any-return]

    def _invariants(self, g: Emitter, state: list[Value]) -> tuple[list[Any], list[Any], bool]:
        """What holds of the state at every step, each row's dimensions and dtype, and purity."""
        infos = [value.struct_info for value in state]
        while True:
            trial: Any = _function_body(g, _parameters(g, infos), lambda *p: (*self.step(*p),))
            results = trial.struct_info.fields
            pairs = zip(infos, results, strict=False)
            wider = [lca(before, after, g.builder.scope.facts) for before, after in pairs]
            if all(map(structural_equal, infos, wider)):
                break
            infos = wider
        rows = [(row._all_dims(), row.dtype) for row in results[len(state) :]]
        if any(dims is None for dims, _ in rows):
            raise UnsupportedError("a stacked output whose shape may change between steps")
        return infos, rows, not contains_impure_call(trial)


def _parameters(g: Emitter, infos: Sequence[Any]) -> list[Var]:
    names = ["step", *["state"] * len(infos)]
    pairs = zip(names, [TensorStructInfo([], "int64"), *infos], strict=True)
    return [Var(g.builder.get_unique_name(name), sinfo) for name, sinfo in pairs]


def _function_body(g: Emitter, params: Sequence[Var], build: Callable[..., Value]) -> SeqExpr:
    return g.sequence(lambda: build(*(g.with_named_sizes(p, p.name_hint) for p in params)))


def counted(
    g: Emitter, steps: Dim, step: Callable[..., Sequence[Value]], state: Sequence[Value]
) -> list[Value]:
    """Run a `Loop` of so many steps."""
    results = Loop(lambda index, *_: index < g.tensor(steps), step).run(g, state, steps)
    columns = (g.reshape(x, [steps, *g.dims(x)[1:]]) for x in results[len(state) :])
    return [*results[: len(state)], *columns]


def position(g: Emitter, index: Value, steps: Dim, backwards: bool) -> Value:
    return g.tensor(steps - 1) - index if backwards else index


@converts("Loop")
def loop(g: Emitter, limit: Value, condition: Value, *state: Value, body: Subgraph) -> Value:
    if limit is None and condition is None:
        raise UnsupportedError("no end")
    true = g.tensor(True, "bool")

    def goes_on(index: Value, flag: Value, *_: Value) -> Value:
        flag = true if condition is None else g.reshape(flag, [])
        return flag if limit is None else op.logical_and(flag, index < g.reshape(limit, []))

    most_steps = limit is not None and g.known(limit)
    state = true if condition is None else condition, *state
    return tuple(Loop(goes_on, body).run(g, state, most_steps[0] if most_steps else None)[1:])


@converts("Scan")
def scan(
    g: Emitter,
    *inputs: Value,
    body: Subgraph,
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

    def element(i: int, index: Value) -> Value:
        place = position(g, index, steps, bool(entry(scan_input_directions, i)))
        return op.take(scanned[i], place, entry(scan_input_axes, i))

    def arranged(i: int, column: Value) -> Value:
        column = op.flip(column, 0) if entry(scan_output_directions, i) else column
        order = list(range(1, g.rank(column)))
        order.insert(axis := g.axis(column, entry(scan_output_axes, i)), 0)
        return op.permute_dims(column, order) if axis else column

    def step(index: Value, *state: Value) -> Sequence[Value]:
        return body(*state, *(element(i, index) for i in range(num_scan_inputs)))

    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    steps = g.dims(scanned[0])[entry(scan_input_axes, 0)]
    results = counted(g, steps, step, state)
    return *results[: len(state)], *(arranged(*pair) for pair in enumerate(results[len(state) :]))
