"""Choosing the next token. The caller supplies the random numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rx.ir import ArgumentError, Array, BoundsError, KindError, RunError, ShapeError, dtype_of
from rx.op import run_multinomial
from rx.runtime._builtins._operands import tensor


def _row(x: Array, what: str) -> Array:
    """The one row that `x` has, as a view."""
    if not dtype_of(tensor(x, what, None)).is_float:
        raise KindError(f"{what} must be floats, but are {x.dtype}")
    if not x.ndim or not x.size or x.size != x.shape[-1]:
        raise ShapeError(f"{what} must be one row, but have the shape {x.shape}")
    return x[(0,) * (x.ndim - 1)]  # type: ignore[no-any-return]


def _softmax(logits: Array, temperature: float) -> Array:
    """At a temperature of 0, the first of the largest has it all."""
    if not temperature >= 0:
        raise ArgumentError(f"the temperature must be at least 0, but is {temperature}")
    logits = logits.astype("float64")
    if not np.isfinite(peak := logits.max()):
        raise RunError(f"the largest logit is {peak}, so there are no probabilities")
    if not temperature:
        return np.eye(1, len(logits), int(logits.argmax()))[0]  # type: ignore[no-any-return]
    weights: Array = np.exp((logits - peak) / temperature)
    return weights / weights.sum()  # type: ignore[no-any-return]


def _top_p_from_prob(prob: Array, top_p: float, uniform_sample: float) -> int:
    """One of the likeliest tokens, up to the one with which they reach `top_p`."""
    prob = _row(prob, "the probabilities").astype("float64")
    if not (prob.min() >= 0 and 0 < prob.max() < np.inf):
        raise RunError(f"cannot sample from probabilities between {prob.min()} and {prob.max()}")
    for name, value in (("top_p", top_p), ("uniform_sample", uniform_sample)):
        if not 0 <= value <= 1:
            raise ArgumentError(f"`{name}` must be between 0 and 1, but is {value}")
    # The tokens below this add up to less than what `top_p` leaves out, and need no sorting.
    least = max(prob.sum() - top_p, 0) / len(prob) / 2
    likely = np.flatnonzero(prob > least)
    order = likely[np.argsort(-prob[likely], kind="stable")]
    totals = prob[order].cumsum()
    totals = totals[: totals.searchsorted(top_p) + 1]
    return int(order[totals[:-1].searchsorted(uniform_sample * totals[-1], "right")])


def _top_p_from_logits(logits: Array, temperature: float, top_p: float, sample: float) -> int:
    return _top_p_from_prob(_softmax(_row(logits, "the logits"), temperature), top_p, sample)


def _sample_each_row(prob: Array, uniform: Array) -> Any:
    tensor(uniform, "the samples", (len(tensor(prob, "the probabilities", (None, None))), 1))
    return run_multinomial(prob, uniform, np.arange(len(prob))[:, None]).astype("int64")


def _apply_softmax(logits: Array, temperature: float) -> None:
    row = _row(logits, "the logits")
    row[:] = _softmax(row, temperature)


def _ids(token_ids: Array, row: Array) -> Array:
    ids = tensor(token_ids, "the tokens", None).reshape(-1)
    if ids.dtype.kind not in "iu":
        raise KindError(f"the tokens must be integers, but are {ids.dtype}")
    if len(outside := ids[(ids < 0) | (ids >= len(row))]):
        raise BoundsError(f"there is no token {outside[0]} among {len(row)}")
    return ids


def _apply_repetition_penalty(logits: Array, token_ids: Array, penalty: float) -> None:
    """Once for each time that a token is listed."""
    if not penalty > 0:
        raise ArgumentError(f"the penalty must be positive, but is {penalty}")
    row = _row(logits, "the logits")
    ids = _ids(token_ids, row)
    np.multiply.at(row, ids, np.where(row[ids] > 0, 1 / penalty, penalty))


def _apply_presence_and_frequency_penalty(
    logits: Array, token_ids: Array, counts: Array, presence: float, frequency: float
) -> None:
    row = _row(logits, "the logits")
    ids, counts = _ids(token_ids, row), tensor(counts, "the counts", token_ids.shape)
    np.subtract.at(row, ids, counts.reshape(-1) * frequency + presence)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "apply_presence_and_frequency_penalty": _apply_presence_and_frequency_penalty,
    "apply_repetition_penalty": _apply_repetition_penalty,
    "apply_softmax_with_temperature": _apply_softmax,
    "multinomial_from_uniform": _sample_each_row,
    "sample_top_p_from_logits": _top_p_from_logits,
    "sample_top_p_from_prob": _top_p_from_prob,
}
