"""Where TVM's `nn` computes otherwise than PyTorch, and so than rx's."""

from __future__ import annotations

from typing import Any

from rx.frontend.nn import Tensor
from rx.frontend.nn.op import resized
from rx.ir import UnsupportedError


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Tensor:
    """It rounds to the nearest pixel, and its scale always follows from the sizes."""
    if antialias or recompute_scale_factor is False:
        raise UnsupportedError("`antialias` and `recompute_scale_factor=False` are not supported")
    return resized(x, size, scale_factor, mode, align_corners, data_layout, name, "round")
