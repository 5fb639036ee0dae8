"""Choosing tokens by their probabilities. The caller supplies the random numbers."""

from __future__ import annotations

from rx import op as R
from rx._lazy import np
from rx.frontend.nn._tensor import Tensor, unwrap, wrap
from rx.frontend.nn.op._plain import arange, cumsum, max, min, sum, take, where

__all__ = [
    "multinomial_from_uniform",
    "renormalize_top_p_top_k_prob",
    "sample_top_p_top_k_from_sorted_prob",
]


def multinomial_from_uniform(
    prob: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
    dtype: str = "int64",
    name: str = "multinomial_from_uniform",
) -> Tensor:
    """For each sample in `(n, 1)`, a column of `prob`: from its own row, or from a named one."""
    rows = _each_row(prob) if sample_indices is None else sample_indices
    call = R.multinomial_from_uniform(unwrap(prob), unwrap(uniform_sample), unwrap(rows), dtype)
    return wrap(call, name)


def _each_row(prob: Tensor) -> Tensor:
    if isinstance(rows := prob.shape[0], int):
        return Tensor.from_const(np.arange(rows, dtype="int32")[:, None])
    return arange(rows, dtype="int32").reshape(rows, 1)


def _is_kept(sorted_prob: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """The first `top_k` of a row, up to the one that reaches `top_p`. The first always is."""
    place = arange(sorted_prob.shape[1], dtype=top_k.dtype)
    is_needed = cumsum(sorted_prob, axis=1, exclusive=True) < top_p
    return (is_needed & (place < top_k)) | (place < 1)


def sample_top_p_top_k_from_sorted_prob(
    sorted_prob: Tensor,
    sorted_index: Tensor,
    top_p: Tensor,
    top_k: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
) -> Tensor:
    """As `multinomial_from_uniform`, among the likeliest columns, and named by `sorted_index`.

    The rows of `sorted_prob` descend. `top_p` and `top_k` are `(rows, 1)`.
    """
    rows = _each_row(sorted_prob) if sample_indices is None else sample_indices
    is_kept = _is_kept(sorted_prob, top_p, top_k)
    kept = where(is_kept, sorted_prob, Tensor.from_scalar(0, sorted_prob.dtype))
    drawn = multinomial_from_uniform(kept / sum(kept, 1, True), uniform_sample, rows)
    row_of = rows.reshape(-1)
    # The kept ones may sum to just under 1, and a sample beyond that takes the last of them.
    last = take(sum(is_kept.astype("int64"), 1, True) - 1, row_of, 0)
    names = take(sorted_index, row_of, 0)
    return wrap(R.gather_elements(names._expr, drawn.minimum(last)._expr, 1), "sample")


def renormalize_top_p_top_k_prob(
    prob: Tensor, sorted_prob: Tensor, top_p: Tensor, top_k: Tensor
) -> Tensor:
    """`prob`, without the columns less likely than any kept one, and scaled to sum to 1."""
    likeliest = max(sorted_prob, 1, True)
    cutoff = min(where(_is_kept(sorted_prob, top_p, top_k), sorted_prob, likeliest), 1, True)
    kept = where(prob >= cutoff, prob, Tensor.from_scalar(0, prob.dtype))
    return kept / sum(kept, [1], True)
