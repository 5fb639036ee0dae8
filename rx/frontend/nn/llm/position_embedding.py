"""Rotary position embedding in kernels, under TVM's names. `Rope` has the formulas.

Each `rope_freq_*` gives the cosine and sine for position `s` and feature `d` of `d_range`, and the
variables that those need to have bound, of which rx has none.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rx import te
from rx._lazy import np
from rx.arith.nodes import PrimExpr, Var
from rx.frontend.nn._tensor import IntExpr, Tensor
from rx.frontend.nn.op import tensor_ir_op
from rx.ir import ArgumentError, DataType, ShapeError
from rx.tir import PrimFunc
from rx.topi import Rope, get_const_tuple, pair_that_turns, rope_kind

__all__ = [
    "llama4_rope_with_position_map",
    "llama_rope",
    "llama_rope_with_position_map",
    "rope_freq_default",
    "rope_freq_gptj",
    "rope_freq_llama3",
    "rope_freq_llama4",
    "rope_freq_longrope",
    "rope_freq_yarn",
    "switch_rope_freq_func",
    "yarn_find_correction_dim",
    "yarn_find_correction_range",
]

Scaling = Mapping[str, Any] | None
Frequencies = tuple[PrimExpr, PrimExpr, dict[Var, PrimExpr]]


def switch_rope_freq_func(rope_scaling: Scaling) -> Callable[..., Frequencies]:
    """The function of `s, d, d_range, theta, dtype` for a model's scaling."""
    kind = rope_kind(rope_scaling or {})

    def rope_freq(
        s: Any, d: Any, d_range: int, theta: float, dtype: str, ext_factors: Any = None
    ) -> Frequencies:
        rope = Rope(d_range, theta, rope_scaling)
        if kind == "longrope" and ext_factors is None and "long_factor" in rope.scaling:
            raise ArgumentError("pass the long or the short factors as the tensor `ext_factors`")
        cos, sin = rope.cos_sin(s, d, 1.0 if ext_factors is None else ext_factors[rope.pair(d)])
        return cos.astype(dtype), sin.astype(dtype), {}

    return rope_freq


def _freq(kind: str, *args: Any, **settings: Any) -> Frequencies:
    return switch_rope_freq_func({"rope_type": kind, **settings})(*args)


def rope_freq_default(s: Any, d: Any, d_range: int, theta: float, dtype: str) -> Frequencies:
    return _freq("default", s, d, d_range, theta, dtype)


def rope_freq_gptj(s: Any, d: Any, d_range: int, theta: float, dtype: str) -> Frequencies:
    return _freq("gptj", s, d, d_range, theta, dtype)


def _smoothed(kind: str) -> Callable[..., Frequencies]:
    def rope_freq(
        s: Any,
        d: Any,
        d_range: int,
        theta: float,
        dtype: str,
        factor: float,
        low_freq_factor: float,
        high_freq_factor: float,
        original_max_position_embeddings: float,
    ) -> Frequencies:
        return _freq(
            *(kind, s, d, d_range, theta, dtype),
            factor=factor,
            low_freq_factor=low_freq_factor,
            high_freq_factor=high_freq_factor,
            original_max_position_embeddings=original_max_position_embeddings,
        )

    return rope_freq


rope_freq_llama3, rope_freq_llama4 = _smoothed("llama3"), _smoothed("llama4")


def rope_freq_longrope(
    s: Any,
    d: Any,
    d_range: int,
    theta: float,
    dtype: str,
    max_position_embeddings: int,
    original_max_position_embeddings: int,
    ext_factors: Any = None,
) -> Frequencies:
    return _freq(
        *("longrope", s, d, d_range, theta, dtype, ext_factors),
        max_position_embeddings=max_position_embeddings,
        original_max_position_embeddings=original_max_position_embeddings,
    )


def rope_freq_yarn(
    s: Any,
    d: Any,
    d_range: int,
    theta: float,
    dtype: str,
    original_max_position_embeddings: int,
    scaling_factor: float,
    beta_fast: int,
    beta_slow: int,
    inv_theta_log_scale: float | None = None,
) -> Frequencies:
    """Without YaRN's attention factor, which `switch_rope_freq_func` includes."""
    return _freq(
        *("yarn", s, d, d_range, theta, dtype),
        original_max_position_embeddings=original_max_position_embeddings,
        factor=scaling_factor,
        beta_fast=beta_fast,
        beta_slow=beta_slow,
        inv_theta_log_scale=inv_theta_log_scale,
        attention_factor=1.0,
    )


def yarn_find_correction_dim(
    num_rotations: int, d: int, max_position_embeddings: int, inv_theta_log_scale: float
) -> float:
    """The pair of `d` features that turns so often. The scale is `0.5 / log(theta)`."""
    return pair_that_turns(num_rotations, d, max_position_embeddings, inv_theta_log_scale)


def yarn_find_correction_range(
    low_rot: int, high_rot: int, d: int, max_position_embeddings: int, inv_theta_log_scale: float
) -> tuple[float, float]:
    rest = d, max_position_embeddings, inv_theta_log_scale
    return max(pair_that_turns(low_rot, *rest), 0), min(pair_that_turns(high_rot, *rest), d - 1)


def llama_rope(
    qkv: Tensor,
    total_seq_len: IntExpr,
    theta: float,
    scale: float,
    num_q_heads: int,
    num_kv_heads: int,
    rope_scaling: Scaling,
    rotary_dim: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Split (batch, length, heads, features) into turned queries and keys, and values.

    Its tokens are the last of `total_seq_len`.
    """
    heads = num_q_heads, num_kv_heads, num_kv_heads
    if qkv.ndim != 4 or qkv.shape[2] != sum(heads):
        raise ShapeError(f"`qkv` must be (batch, length, {sum(heads)}, features), not {qkv}")
    *rows, _, dim = qkv.shape
    rope = Rope(rotary_dim or dim, theta, rope_scaling, scale)
    batch, length, total = (Var(name, "int64") for name in ("batch", "length", "total"))
    fused = te.placeholder((batch, length, sum(heads), dim), qkv.dtype, "qkv")
    factors = _factors(rope)
    parts = _split(fused, heads, rope, lambda s: s + total - length, total, factors)
    kernel = _kernel([fused, *factors, *parts, total])
    known = [Tensor.from_const(np.array(rope.stretches(), "float32")) for _ in factors]
    outs = [Tensor.placeholder([*rows, count, dim], qkv.dtype) for count in heads]
    return tensor_ir_op(kernel, "llama_rope", [qkv, *known, total_seq_len], outs)  # type: ignore[no-any-return]


def _with_position_map(interleaved: bool) -> Callable[..., PrimFunc]:
    def rope_with_position_map(
        theta: float,
        scale: float,
        head_dim: int,
        num_q_heads: int,
        num_kv_heads: int,
        dtype: str,
        rope_scaling: Scaling,
        rotary_dim: int | None = None,
    ) -> PrimFunc:
        """A kernel of `qkv, positions, q, k, v, apply_rope` on (tokens, heads, features).

        For "longrope", the last parameter is a tensor of the long and then the short factors.
        """
        rope = Rope(rotary_dim or head_dim, theta, rope_scaling, scale, interleaved)
        heads, tokens = (num_q_heads, num_kv_heads, num_kv_heads), Var("seq_len", "int64")
        fused = te.placeholder((tokens, sum(heads), head_dim), dtype, "qkv")
        positions = te.placeholder((tokens,), "int32", "position_map")
        if factors := _factors(rope):
            s = te.reduce_axis((0, tokens), "s")
            length = te.compute((), lambda: te.max(positions[s] + 1, s), "length")
            parts = _split(fused, heads, rope, positions, length(), factors)
            return _kernel([fused, positions, *parts, *factors])
        is_on = Var("apply_rope", "int64")
        parts = _split(fused, heads, rope, positions, None, [], is_on > 0)
        return _kernel([fused, positions, *parts, is_on])

    return rope_with_position_map


llama_rope_with_position_map = _with_position_map(interleaved=False)
llama4_rope_with_position_map = _with_position_map(interleaved=True)


def _factors(rope: Rope) -> list[te.Tensor]:
    is_needed = rope.kind == "longrope"
    return [te.placeholder((rope.dims,), "float32", "ext_factors")] if is_needed else []


def _split(
    qkv: te.Tensor,
    heads: tuple[int, int, int],
    rope: Rope,
    position: Callable[[Any], Any],
    length: Any,
    factors: list[te.Tensor],
    is_on: Any = True,
) -> list[te.Tensor]:
    *rows, _, dim = qkv.shape
    if rope.dims > get_const_tuple(qkv.shape)[-1]:
        raise ShapeError(f"RoPE cannot turn {rope.dims} features of {dim}")
    wide = DataType(qkv.dtype).working

    def turned(*index: Any) -> Any:
        *place, d = index
        stretch = 1.0
        if factors:
            first = te.if_then_else(length > rope.trained_length, 0, rope.dims // 2)
            stretch = factors[0][first + rope.pair(d)]
        cos, sin = rope.cos_sin(position(place[-2]), d, stretch)
        own, other = qkv[index].astype(wide), qkv(*place, rope.partner(d)).astype(wide)
        value = own * cos + other * sin * rope.sign(d).astype(wide)
        return te.if_then_else(te.all(is_on, d < rope.dims), value.astype(qkv.dtype), qkv[index])

    def part(number: int, element: Callable[..., Any]) -> te.Tensor:
        first, shape = sum(heads[:number]), (*rows, heads[number], dim)
        return te.compute(shape, lambda *i: element(*i[:-2], i[-2] + first, i[-1]), "qkv"[number])  # type: ignore[no-any-return]

    return [part(0, turned), part(1, turned), part(2, qkv)]


def _kernel(params: list[Any]) -> PrimFunc:
    return te.create_prim_func(params).without_attr("global_symbol")
