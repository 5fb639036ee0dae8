"""Trading channels for resolution."""

from __future__ import annotations

from rx.arith.nodes import PrimExpr
from rx.te import Tensor
from rx.topi._shape import Index, tabulate

__all__ = ["pixel_shuffle"]


def pixel_shuffle(data: Tensor, upscale_factor: int) -> Tensor:
    """`(..., c * r * r, h, w)` as `(..., c, h * r, w * r)`, where r is the factor."""
    r = upscale_factor

    def element(index: Index) -> PrimExpr:
        *outer, c, y, x = index
        return data(*outer, (c * r + y % r) * r + x % r, y // r, x // r)

    *leading, channels, height, width = data.shape
    return tabulate((*leading, channels // (r * r), height * r, width * r), element, "PixelShuffle")
