"""Branches and loops, with the sequences that they carry and the recurrent layers that they run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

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
from rx.frontend.onnx._elementwise import (
    elu,
    hard_sigmoid,
    leaky_relu,
    softplus,
    softsign,
    thresholded_relu,
)
from rx.frontend.onnx._emitter import (
    Converter,
    Emitter,
    Flag,
    Subgraph,
    Value,
    converts,
    in_working,
)
from rx.frontend.onnx._movement import checked_lengths, pieces
from rx.ir import BoundsError, UnsupportedError, structural_equal

_MOST_UNROLLED = 256


# Branches, and sequences and optional values that are known while importing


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
def concat_from_sequence(g: Emitter, items: list[Value], *, axis: int, new_axis: Flag = 0) -> Value:
    return op.stack(items, axis) if new_axis else op.concat(items, axis)


@converts("SplitToSequence")
def split_to_sequence(
    g: Emitter, x: Value, split: Value = None, *, axis: int = 0, keepdims: Flag = 1
) -> Value:
    axis = g.axis(x, axis)
    if split is not None and g.rank(split):
        return pieces(g, x, g.sizes(split), axis)
    length = g.static(g.dims(x)[axis], "a number of parts")
    each = 1 if split is None else g.required(split, "a size of parts")[0]
    parts = pieces(g, x, [min(each, length - start) for start in range(0, length, each)], axis)
    return parts if keepdims or split is not None else [op.squeeze(part, axis) for part in parts]


# Loops. One of a few steps is unrolled, and any other becomes a function that calls itself.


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


def _counted(
    g: Emitter, steps: Dim, step: Callable[..., Sequence[Value]], state: Sequence[Value]
) -> list[Value]:
    """Run a `Loop` of so many steps."""
    results = Loop(lambda index, *_: index < g.tensor(steps), step).run(g, state, steps)
    columns = (g.reshape(x, [steps, *g.dims(x)[1:]]) for x in results[len(state) :])
    return [*results[: len(state)], *columns]


def _step_at(g: Emitter, index: Value, steps: Dim, backwards: bool) -> Value:
    return g.tensor(steps - 1) - index if backwards else index


@converts("Loop")
def loop(g: Emitter, limit: Value, condition: Value, *state: Value, body: Subgraph) -> Value:
    if limit is None and condition is None:
        raise UnsupportedError("no end")
    true = g.tensor(True, "bool")

    def goes_on(index: Value, flag: Value, *_: Value) -> Value:
        flag = g.reshape(flag, [])
        if limit is None:
            return flag
        is_due = g.emit(index < g.reshape(limit, []))
        if condition is not None:
            return op.logical_and(flag, is_due)
        if g.constants(flag) != [True]:  # The specification goes on, and ONNX Runtime stops.
            reason = f"`{g.node.name}` has no condition, so its body cannot end it"
            g.require_each(op.logical_or(flag, op.logical_not(is_due)), reason)
        return is_due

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
        place = _step_at(g, index, steps, bool(entry(scan_input_directions, i)))
        return op.take(scanned[i], place, entry(scan_input_axes, i))

    def arranged(i: int, column: Value) -> Value:
        column = op.flip(column, 0) if entry(scan_output_directions, i) else column
        order = list(range(1, g.rank(column)))
        order.insert(axis := g.axis(column, entry(scan_output_axes, i)), 0)
        return op.permute_dims(column, order) if axis else column

    def step(index: Value, *state: Value) -> Sequence[Value]:
        return body(*state, *(element(i, index) for i in range(num_scan_inputs)))

    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    steps, *others = (g.dims(x)[entry(scan_input_axes, i)] for i, x in enumerate(scanned))
    g.require_equal(others, [steps] * len(others), "the lengths of the other scanned inputs")
    results = _counted(g, steps, step, state)
    return *results[: len(state)], *(arranged(*pair) for pair in enumerate(results[len(state) :]))


# Recurrent layers


# Each with how many of `alpha` and `beta` it takes.
_ACTIVATIONS: dict[str, tuple[Converter, int]] = {
    "relu": (lambda g, x: op.nn.relu(x), 0),
    "sigmoid": (lambda g, x: op.sigmoid(x), 0),
    "tanh": (lambda g, x: op.tanh(x), 0),
    "softplus": (softplus, 0),
    "softsign": (softsign, 0),
    "elu": (elu, 1),
    "leakyrelu": (leaky_relu, 1),
    "thresholdedrelu": (thresholded_relu, 1),
    "hardsigmoid": (hard_sigmoid, 2),
    "affine": (lambda g, x, *, alpha, beta: x * alpha + beta, 2),
    "scaledtanh": (lambda g, x, *, alpha, beta: op.tanh(x * beta) * alpha, 2),
}


class _Step(NamedTuple):
    """What a cell needs for one step in one direction."""

    from_input: Value  # For all gates, with its bias.
    recur: Callable[[Value], Value]  # The same, from a hidden state.
    gates: Callable[[Value], list[Value]]
    activations: Sequence[Callable[[Value], Value]]
    peepholes: Value
    linear_before_reset: bool


def _plain_cell(step: _Step, hidden: Value) -> list[Value]:
    return [step.activations[0](step.from_input + step.recur(hidden))]


def _gru_cell(step: _Step, hidden: Value) -> list[Value]:
    gate, squash = step.activations
    (xz, xr, xh), (hz, hr, hh) = step.gates(step.from_input), step.gates(step.recur(hidden))
    update, reset = gate(xz + hz), gate(xr + hr)
    carried = reset * hh if step.linear_before_reset else step.gates(step.recur(reset * hidden))[2]
    return [(1 - update) * squash(xh + carried) + update * hidden]


def _lstm_cell(step: _Step, hidden: Value, cell: Value) -> list[Value]:
    gate, squash, squash_cell = step.activations
    i, o, f, candidate = step.gates(step.from_input + step.recur(hidden))

    def peeking(total: Value, index: int, cell: Value) -> Value:
        return gate(total if step.peepholes is None else total + step.peepholes[index] * cell)

    cell = peeking(f, 2, cell) * cell + peeking(i, 0, cell) * squash(candidate)
    return [peeking(o, 1, cell) * squash_cell(cell), cell]


def _activated(
    g: Emitter, name: str, clip: float | None, parameters: dict[str, Iterator[float]]
) -> Callable[[Value], Value]:
    if name.lower() not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name}")
    converter, count = _ACTIVATIONS[name.lower()]
    taken = ((key, next(parameters[key], None)) for key in ("alpha", "beta")[:count])
    function = partial(converter, g, **{key: value for key, value in taken if value is not None})
    return lambda x: function(g.emit(x if clip is None else op.clip(x, -clip, clip)))


def _layer(
    cell: Callable[..., list[Value]], gate_count: int, state_count: int, usual: list[str]
) -> Converter:
    @in_working
    def convert(
        g: Emitter,
        x: Value,
        w: Value,
        r: Value,
        bias: Value = None,
        lengths: Value = None,
        initial_h: Value = None,
        initial_c: Value = None,
        peepholes: Value = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: Flag = 0,
        linear_before_reset: Flag = 0,
        output_sequence: int = 0,
    ) -> Value:
        """`output_sequence` only says what is wanted."""
        if input_forget or (clip is not None and state_count == 2):
            raise UnsupportedError("`input_forget`" if input_forget else "`clip`")

        def relaid(tensor: Value) -> Value:
            return op.permute_dims(tensor, [1, 0, 2]) if layout else tensor

        def item(tensor: Value, index: int) -> Value:
            return g.emit(op.take(tensor, g.tensor(index), 0))

        steps, batch, features = g.dims(x := relaid(x))
        directions = 1 + (direction == "bidirectional")
        size = g.dims(r)[-1] if hidden_size is None else hidden_size
        gate_sizes, width = [size] * gate_count, size * gate_count
        zeros = op.zeros([directions, batch, size], g.dtype(x))
        initial = [zeros if s is None else relaid(s) for s in (initial_h, initial_c)[:state_count]]
        bias = op.zeros([directions, 2 * width], g.dtype(x)) if bias is None else bias
        shapes = [
            ("`W`", w, [width, features]),
            ("`R`", r, [width, size]),
            ("`B`", bias, [2 * width]),
            ("`P`", peepholes, [3 * size]),
            *(("an initial state", state, [batch, size]) for state in initial),
        ]
        for name, tensor, dims in shapes:
            if tensor is not None:
                g.require_equal(g.dims(tensor), [directions, *dims], f"the shape of {name}")
        lengths = None if lengths is None else checked_lengths(g, lengths, batch, steps)
        parameters = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}

        def run(d: int) -> list[Value]:
            names = activations[d * len(usual) :][: len(usual)] or usual
            input_bias, hidden_bias = pieces(g, item(bias, d), [width] * 2, 0)
            from_inputs = g.emit(op.linear(x, item(w, d), input_bias))
            weight, hidden_bias = g.emit([op.permute_dims(item(r, d)), hidden_bias])
            shared = _Step(
                None,
                lambda hidden: op.matmul(hidden, weight) + hidden_bias,
                lambda totals: pieces(g, totals, gate_sizes, 1),
                [_activated(g, name, clip, parameters) for name in names],
                None if peepholes is None else pieces(g, item(peepholes, d), [size] * 3, 0),
                bool(linear_before_reset),
            )
            backwards = bool(d) or direction == "reverse"

            def step(index: Value, *state: Value) -> list[Value]:
                t = g.emit(_step_at(g, index, steps, backwards))
                new = g.emit(cell(shared._replace(from_input=op.take(from_inputs, t, 0)), *state))
                if lengths is None:
                    return [*new, new[0]]
                is_on = g.along(lengths > t, 0, 2)
                kept = (op.where(is_on, *pair) for pair in zip(new, state, strict=True))
                return [*kept, op.where(is_on, new[0], g.like(0, x))]

            *state, outputs = _counted(g, steps, step, [item(tensor, d) for tensor in initial])
            if lengths is not None or not g.proves(steps > 0):
                # An empty sequence leaves zeros, as in ONNX Runtime.
                taken = g.tensor(steps) if lengths is None else g.along(lengths, 0, 2)
                state = [op.where(taken > 0, s, g.like(0, x)) for s in state]
            return [op.flip(outputs, 0) if backwards else outputs, *state]

        sequences, *states = zip(*map(run, range(directions)), strict=True)
        output = op.stack(sequences, 1)
        finals = (relaid(op.stack(state)) for state in states)
        return op.permute_dims(output, [2, 0, 1, 3]) if layout else output, *finals

    return convert


converts("RNN")(_layer(_plain_cell, 1, 1, ["Tanh"]))
converts("GRU")(_layer(_gru_cell, 3, 1, ["Sigmoid", "Tanh"]))
converts("LSTM")(_layer(_lstm_cell, 4, 2, ["Sigmoid", "Tanh", "Tanh"]))
