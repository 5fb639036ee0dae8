"""Scaled dot-product attention. Tensors have the axes: batch, sequence, head, feature."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith import Dim, dims_equal
from rx.core import Call, Expr, StructInfo
from rx.ir import Array, RunError, choice
from rx.op._arguments import at_least
from rx.op._definition import Spelling, Trait, composite, make_call, operator
from rx.op._rule import Context, Scalar, Tensor, show

__all__ = ["attention", "attention_bias", "attention_var_len"]

_CAUSAL_MASKS = ("TopLeft", "BottomRight")


def _infer_attention(
    ctx: Context, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
) -> StructInfo:
    query.expect("float")
    ctx.same_dtype(query, key, value)
    q, k, v = query.ranked(4), key.ranked(4), value.ranked(4)
    batch = ctx.same(q[0], k[0], lambda: f"the batch sizes of {query} and {key}")
    batch = ctx.same(batch, v[0], lambda: f"the batch sizes of {query} and {value}")
    keys = ctx.same(k[1], v[1], lambda: f"the sequence lengths of {key} and {value}")
    heads = ctx.same(k[2], v[2], lambda: f"the numbers of heads of {key} and {value}")
    ctx.same(q[3], k[3], lambda: f"the head sizes of {query} and {key}")
    ctx.require(
        dims_equal(q[2], 0) if heads == 0 else dims_equal(q[2] % heads, 0),
        lambda: f"the {q[2]} heads of {query} are no multiple of the {heads} heads of {key}",
    )
    if bias is not None:
        _check_bias(ctx, bias, (batch, q[2], q[1], keys))
    return ctx.tensor((batch, q[1], q[2], v[3]), query.dtype)


def _check_bias(ctx: Context, bias: Tensor, scores: tuple[Dim, ...]) -> None:
    dims = bias.ranked(4)
    for axis, (dim, wanted) in enumerate(zip(dims, scores, strict=True)):
        ctx.require(
            dims_equal(dim, wanted) | (axis < 3 and dims_equal(dim, 1)),
            lambda: (
                f"{bias} is {show(dims)}, which does not broadcast to the scores' "
                f"(batch, heads, queries, keys): {show(scores)}"
            ),
        )


def _attention(*operands: Any, **attrs: Any) -> Any:
    return topi.nn.attention(*operands, **attrs)


def _attrs(scale: float | None, causal_mask: str | None, window_size: int | None) -> dict[str, Any]:
    return {
        "scale": scale,
        "causal_mask": choice(causal_mask, "causal_mask", _CAUSAL_MASKS) if causal_mask else None,
        "window_size": None if window_size is None else at_least(1, window_size, "window_size"),
    }


def _infer_unbiased(ctx: Context, query: Tensor, key: Tensor, value: Tensor) -> StructInfo:
    return _infer_attention(ctx, query, key, value)


@composite("relax.nn.attention", _infer_unbiased, _attention, Trait.PRODUCT)
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Call:
    """`softmax(query @ key.T * scale + bias) @ value` for each head. Heads may share keys.

    `causal_mask` is the corner where the mask's diagonal ends, "TopLeft" or "BottomRight".
    """
    attrs = _attrs(scale, causal_mask, window_size)
    if bias is None:
        return make_call(attention, query, key, value, **attrs)
    return make_call(attention_bias, query, key, value, bias, **attrs)


@composite("relax.nn.attention_bias", _infer_attention, _attention, Trait.PRODUCT)
def attention_bias(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Call:
    """`attention` with a bias, which has the axes: batch, head, query, key."""
    return attention(query, key, value, bias, scale, causal_mask, window_size)


def _infer_var_len(
    ctx: Context,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    seqstart_q: Tensor,
    seqstart_k: Tensor,
    max_seqlen_q: Tensor | Scalar,
    max_seqlen_k: Tensor | Scalar,
) -> StructInfo:
    seqstart_q.expect("int")
    seqstart_k.expect("int")
    (starts_q,), (starts_k,) = seqstart_q.ranked(1), seqstart_k.ranked(1)
    ctx.same(starts_q, starts_k, lambda: f"the lengths of {seqstart_q} and {seqstart_k}")
    return _infer_attention(ctx, queries, keys, values)


def _sequences(name: str, starts: Array, total: int) -> list[slice]:
    bounds = list(pairwise(starts.tolist()))
    if not all(0 <= start <= stop <= total for start, stop in bounds):
        raise RunError(f"`{name}` must rise from 0 to at most {total}, but it is {starts.tolist()}")
    return [slice(start, stop) for start, stop in bounds]


def _attention_var_len(
    queries: Array,
    keys: Array,
    values: Array,
    seqstart_q: Array,
    seqstart_k: Array,
    *max_seqlens: Any,
    **attrs: Any,
) -> Any:
    out = np.zeros((*queries.shape[:3], values.shape[3]), queries.dtype)
    query_parts = _sequences("seqstart_q", seqstart_q, queries.shape[1])
    key_parts = _sequences("seqstart_k", seqstart_k, keys.shape[1])
    for q, k in zip(query_parts, key_parts, strict=True):
        out[:, q] = _attention(queries[:, q], keys[:, k], values[:, k], **attrs)
    return out


def _spell_var_len(call: Call) -> Spelling:
    """The function takes its operands in another order than the call holds them."""
    *tensors, seqstart_q, seqstart_k, max_seqlen_q, max_seqlen_k = call.args
    operands = [*tensors, seqstart_q, max_seqlen_q, seqstart_k, max_seqlen_k]
    return "nn.attention_var_len", operands, dict(call.attrs or {})


@operator(
    "relax.nn.attention_var_len", infer=_infer_var_len, run=_attention_var_len, spell=_spell_var_len
)
def attention_var_len(
    queries: Expr,
    keys: Expr,
    values: Expr,
    seqstart_q: Expr,
    max_seqlen_q: Expr,
    seqstart_k: Expr | None = None,
    max_seqlen_k: Expr | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Call:
    """`attention` within each of several sequences laid end to end, which `seqstart_*` delimit."""
    return make_call(
        attention_var_len,
        *(queries, keys, values),
        *(seqstart_q, seqstart_q if seqstart_k is None else seqstart_k),
        *(max_seqlen_q, max_seqlen_q if max_seqlen_k is None else max_seqlen_k),
        **_attrs(scale, causal_mask, window_size),
    )
