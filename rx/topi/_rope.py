"""Rotary position embedding: which features pair up, and how fast each pair turns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from rx.arith.builders import cast, const, if_then_else, maximum, minimum
from rx.arith.nodes import PrimExpr
from rx.ir import FLOAT32, ArgumentError, suggest
from rx.tir import intrinsics


class Rope:
    """Turns the first `dims` features of a head, in pairs, by angles that grow with the position.

    scaling: A model's `rope_scaling`, with the keys and meanings of `transformers`.
    scale: It multiplies each position.
    interleaved: Whether neighbours pair up, as for "gptj" and "llama4", or else the two halves.
    """

    def __init__(
        self,
        dims: int,
        theta: float = 10000.0,
        scaling: Mapping[str, Any] | None = None,
        scale: float = 1.0,
        interleaved: bool = False,
    ) -> None:
        if dims <= 0 or dims % 2:
            raise ArgumentError(f"RoPE turns pairs of features, so it cannot turn {dims}")
        if not theta > 0:
            raise ArgumentError(f"RoPE's theta must be positive, but is {theta}")
        self.dims, self.theta, self.scale = int(dims), float(theta), float(scale)
        self.scaling = {key: x for key, x in (scaling or {}).items() if x is not None}
        self.kind = rope_kind(self.scaling)
        self.interleaved = interleaved or self.kind in ("gptj", "llama4")

    def setting(self, key: str) -> Any:
        if key not in self.scaling:
            raise ArgumentError(f'RoPE scaling of the type "{self.kind}" needs "{key}"')
        return self.scaling[key]

    @property
    def trained_length(self) -> int:
        return int(self.setting("original_max_position_embeddings"))

    # A feature `d` is a scalar expression or an array of integers.

    def pair(self, d: Any) -> Any:
        return d // 2 if self.interleaved else d % (self.dims // 2)

    def sign(self, d: Any) -> Any:
        """Feature `d` becomes `x[d] * cos + sign(d) * x[partner(d)] * sin`."""
        return (d % 2 if self.interleaved else d // (self.dims // 2)) * 2 - 1

    def partner(self, d: Any) -> Any:
        return d - self.sign(d) * (1 if self.interleaved else self.dims // 2)

    def frequency(self, pair: Any) -> PrimExpr:
        """The angle for each position, before a pair's entry of `stretches` divides it."""
        pair = cast(FLOAT32, pair)
        plain = 1.0 / intrinsics.pow(const(self.theta, FLOAT32), pair * 2.0 / float(self.dims))
        if (kept := _KEPT_SHARE[self.kind]) is None:
            return plain
        share = maximum(minimum(kept(self, plain, pair), 1.0), 0.0)
        return plain * (share + (1.0 - share) / float(self.setting("factor")))

    def stretches(self) -> list[float]:
        """Of "longrope": each pair's for sequences beyond the trained length, then for others."""
        long, short = self.setting("long_factor"), self.setting("short_factor")
        if not len(long) == len(short) == self.dims // 2:
            raise ArgumentError(f"the long and short factors must be {self.dims // 2} each")
        return [*long, *short]

    @property
    def magnitude(self) -> float:
        """What multiplies the turned features, to keep attention as sharp over more positions."""
        scaling = self.scaling
        if self.kind not in ("longrope", "yarn"):
            return 1.0
        if "attention_factor" in scaling:
            return float(scaling["attention_factor"])
        if self.kind == "longrope":
            length = self.trained_length
            factor = scaling.get("factor") or self.setting("max_position_embeddings") / length
            return math.sqrt(1 + math.log(max(factor, 1), length))
        growth = 0.1 * math.log(max(self.setting("factor"), 1))
        own, shared = scaling.get("mscale"), scaling.get("mscale_all_dim")
        return float((1 + own * growth) / (1 + shared * growth)) if own and shared else 1 + growth

    def cos_sin(self, position: Any, d: Any, stretch: Any = 1.0) -> tuple[PrimExpr, PrimExpr]:
        angle = cast(FLOAT32, position) * self.scale * (self.frequency(self.pair(d)) / stretch)
        return intrinsics.cos(angle) * self.magnitude, intrinsics.sin(angle) * self.magnitude


def rope_kind(scaling: Mapping[str, Any]) -> str:
    kind = str(scaling.get("rope_type") or scaling.get("type") or "default")
    if kind not in _KEPT_SHARE:
        remedy = suggest(kind, _KEPT_SHARE) or f"use one of {', '.join(_KEPT_SHARE)}"
        raise ArgumentError(f'unsupported RoPE scaling type "{kind}"', remedy)
    return kind


def pair_that_turns(times: float, dims: int, length: int, inv_theta_log_scale: float) -> float:
    """The pair that turns so many times in `length` positions. The scale is `0.5 / log(theta)`."""
    return dims * math.log(length / (times * math.tau)) * inv_theta_log_scale


def _by_turns(rope: Rope, frequency: PrimExpr, _: PrimExpr) -> PrimExpr:
    turns = frequency * (rope.trained_length / math.tau)
    low, high = float(rope.setting("low_freq_factor")), float(rope.setting("high_freq_factor"))
    return if_then_else(turns < low, 0.0, 1.0) if low == high else (turns - low) / (high - low)


def _by_pair(rope: Rope, _: PrimExpr, pair: PrimExpr) -> PrimExpr:
    scale = rope.scaling.get("inv_theta_log_scale") or 0.5 / math.log(rope.theta)
    low, high = (
        pair_that_turns(rope.scaling.get(key, usual), rope.dims, rope.trained_length, float(scale))
        for key, usual in (("beta_fast", 32), ("beta_slow", 1))
    )
    if rope.scaling.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, rope.dims - 1)
    return 1.0 - (pair - float(low)) / float(high - low or 0.001)


# How much of a pair's frequency is kept, from 0 to 1. The rest is slowed down by "factor".
_KEPT_SHARE: dict[str, Callable[[Rope, PrimExpr, PrimExpr], PrimExpr] | None] = {
    "default": None,
    "gptj": None,
    "linear": lambda *_: const(0.0, FLOAT32),
    "llama3": _by_turns,
    "llama4": _by_turns,
    "longrope": None,
    "yarn": _by_pair,
}
