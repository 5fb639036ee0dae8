"""The states of a recurrent model for several sequences, each with a short history to pop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rx.ir import ArgumentError, Array, RunError, UnsupportedError, count
from rx.runtime._builtins._operands import integer, method, require_one_each, tensor
from rx.runtime._values import CallbackArray

Kernel = Callable[[Array, Array, Array, Array], Any]


@dataclass
class _Sequence:
    row: int
    length: int = 0
    now: int = 0  # Its place in the ring of its history.
    undoable: int = 0


class RecurrentState:
    """Each layer has the states of `first`, in tensors of (sequences, history, ...).

    A kernel takes such a tensor, the rows of a batch, the present place of each in its history,
    and the batch's values. A getter reads that place, and a setter writes the one after it.
    """

    def __init__(
        self,
        layers: int,
        sequences: int,
        history: int,
        getters: Sequence[Kernel],
        setters: Sequence[Kernel],
        first: Sequence[Array],
    ) -> None:
        if not len(getters) == len(setters) == len(first):
            raise ArgumentError(f"each of {count(len(first), 'state')} takes a getter and a setter")
        self._layers = integer(layers, "the number of layers", 1)
        self._rows = integer(sequences, "the number of sequences", 1)
        self._history = integer(history, "the length of the history", 1)
        self._getters, self._setters = getters, setters
        self._first = [tensor(x, "a first state", None).copy() for x in first]
        self._states = [np.zeros((layers, sequences, history, *x.shape), x.dtype) for x in first]
        self._sequences: dict[int, _Sequence] = {}
        self._batch: dict[int, int] = {}

    def add_sequence(self, seq_id: int) -> None:
        sequence = self._sequences[seq_id] = _Sequence(self._free_row(seq_id))
        for state, first in zip(self._states, self._first, strict=True):
            state[:, sequence.row, 0] = first

    def remove_sequence(self, seq_id: int) -> None:
        self._idle(seq_id)
        del self._sequences[seq_id]

    def fork_sequence(self, parent_id: int, child_id: int, position: int = -1) -> None:
        parent, row = self._idle(parent_id), self._free_row(child_id)
        back = 0 if position == -1 else parent.length - position
        integer(back, "the number of tokens to go back for the fork", 0, parent.undoable)
        for state in self._states:
            state[:, row] = state[:, parent.row]
        self._sequences[child_id] = replace(parent, row=row)
        self.popn(child_id, back)

    def popn(self, seq_id: int, n: int) -> None:
        """Only tokens that came one at a time can be popped."""
        sequence = self._idle(seq_id)
        sequence.undoable -= integer(n, "the number of tokens to pop", 0, sequence.undoable)
        sequence.length, sequence.now = sequence.length - n, (sequence.now - n) % self._history

    def clear(self) -> None:
        self._sequences, self._batch = {}, {}

    def begin_forward(
        self, seq_ids: Sequence[int], lengths: Sequence[int], parents: Sequence[int] | None = None
    ) -> None:
        require_one_each(seq_ids, lengths, "length")
        if self._batch:
            raise RunError("the last pass has not ended", "call `end_forward` first")
        for seq_id, length in zip(seq_ids, lengths, strict=True):
            self._idle(seq_id)
            integer(length, "the number of new tokens", 1)
        if parents is not None and [*parents] != [i - 1 for n in lengths for i in range(n)]:
            raise UnsupportedError("a recurrent state takes chains of tokens, and no trees")
        self._batch = dict(zip(seq_ids, lengths, strict=True))

    def end_forward(self) -> None:
        for seq_id, length in self._batch.items():
            sequence = self._sequences[seq_id]
            sequence.length += length
            sequence.now = (sequence.now + 1) % self._history
            sequence.undoable = min(sequence.undoable + 1, self._history - 1) if length == 1 else 0
        self._batch = {}

    def get(self, layer: int, state: int, out: Array) -> None:
        self._call(self._getters, layer, state, out)

    def set(self, layer: int, state: int, values: Array) -> RecurrentState:
        self._call(self._setters, layer, state, values)
        return self

    def debug_get(self, layer: int, state: int, seq_id: int) -> Array:
        sequence = self._idle(seq_id)
        return np.array(self._stored(layer, state)[sequence.row, sequence.now])

    def _call(self, kernels: Sequence[Kernel], layer: int, state: int, values: Array) -> None:
        if not self._batch:
            raise RunError("no pass has begun", "call `begin_forward` first")
        stored, batch = self._stored(layer, state), [self._sequences[i] for i in self._batch]
        tensor(values, "the states", (len(batch), *stored.shape[2:]), stored.dtype)
        rows, places = (
            np.array(x, "int32") for x in zip(*((s.row, s.now) for s in batch), strict=True)
        )
        kernels[state](*(x.view(CallbackArray) for x in (stored, rows, places, values)))

    def _stored(self, layer: int, state: int) -> Array:
        states = self._states[integer(state, "the state", 0, len(self._states) - 1)]
        return states[integer(layer, "the layer", 0, self._layers - 1)]  # type: ignore[no-any-return]

    def _idle(self, seq_id: int) -> _Sequence:
        if seq_id not in self._sequences:
            raise ArgumentError(f"there is no sequence {seq_id}", "call `add_sequence` first")
        if seq_id in self._batch:
            raise RunError(f"sequence {seq_id} is in a pass", "call `end_forward` first")
        return self._sequences[seq_id]

    def _free_row(self, seq_id: int) -> int:
        if seq_id in self._sequences:
            raise ArgumentError(f"there is a sequence {seq_id} already")
        if len(self._sequences) == self._rows:
            raise RunError(f"there is room for {count(self._rows, 'sequence')}", "remove one")
        return min(
            set[int](range(self._rows)) - {sequence.row for sequence in self._sequences.values()}
        )


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rnn_state_create": RecurrentState,
    "rnn_state_debug_get": method(RecurrentState, "debug_get"),
    "rnn_state_get": method(RecurrentState, "get"),
    "rnn_state_set": method(RecurrentState, "set"),
}
