"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from rx import op
from rx.frontend.onnx import _activation as activation
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._loops import counted, position
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._registry import Converter, Value, converts
from rx.frontend.onnx._shapes import pieces
from rx.ir import UnsupportedError

# Each with how many of `alpha` and `beta` it takes.
_ACTIVATIONS: dict[str, tuple[Converter, int]] = {
    "relu": (lambda g, x: op.nn.relu(x), 0),
    "sigmoid": (lambda g, x: op.sigmoid(x), 0),
    "tanh": (lambda g, x: op.tanh(x), 0),
    "softplus": (activation.softplus, 0),
    "softsign": (activation.softsign, 0),
    "elu": (activation.elu, 1),
    "leakyrelu": (activation.leaky_relu, 1),
    "thresholdedrelu": (activation.thresholded_relu, 1),
    "hardsigmoid": (activation.hard_sigmoid, 2),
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


def _layer(cell: Callable[..., list[Value]], state_count: int, usual: list[str]) -> Converter:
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
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
        output_sequence: int = 0,
    ) -> Value:
        """`hidden_size` repeats a shape, and `output_sequence` only says what is wanted."""
        if input_forget or (clip is not None and state_count == 2):
            raise UnsupportedError("`input_forget`" if input_forget else "`clip`")

        def relaid(tensor: Value) -> Value:
            return op.permute_dims(tensor, [1, 0, 2]) if layout else tensor

        def item(tensor: Value, index: int) -> Value:
            return g.emit(op.take(tensor, g.tensor(index), 0))

        (steps, batch, _), (directions, width, size) = g.dims(x := relaid(x)), g.dims(r)
        gate_sizes = [size] * g.static(width // size, "a number of gates")
        zeros = op.zeros([directions, batch, size], g.dtype(x))
        initial = [zeros if s is None else relaid(s) for s in (initial_h, initial_c)[:state_count]]
        bias = op.zeros([directions, 2 * width], g.dtype(x)) if bias is None else bias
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
                t = g.emit(position(g, index, steps, backwards))
                new = g.emit(cell(shared._replace(from_input=op.take(from_inputs, t, 0)), *state))
                if lengths is None:
                    return [*new, new[0]]
                is_on = g.along(g.like(lengths, t) > t, 0, 2)
                kept = (op.where(is_on, *pair) for pair in zip(new, state, strict=True))
                return [*kept, op.where(is_on, new[0], g.like(0, x))]

            *state, outputs = counted(g, steps, step, [item(tensor, d) for tensor in initial])
            if lengths is not None:  # An empty sequence leaves zeros, as in ONNX Runtime.
                state = [op.where(g.along(lengths > 0, 0, 2), s, g.like(0, x)) for s in state]
            return [op.flip(outputs, 0) if backwards else outputs, *state]

        runs = map(run, range(g.static(directions, "a number of directions")))
        sequences, *states = zip(*runs, strict=True)
        output = op.stack(sequences, 1)
        finals = (relaid(op.stack(state)) for state in states)
        return op.permute_dims(output, [2, 0, 1, 3]) if layout else output, *finals

    return convert


converts("RNN")(_layer(_plain_cell, 1, ["Tanh"]))
converts("GRU")(_layer(_gru_cell, 1, ["Sigmoid", "Tanh"]))
converts("LSTM")(_layer(_lstm_cell, 2, ["Sigmoid", "Tanh", "Tanh"]))
