"""Where programs for TVM count on other values than rx's own functions give."""

from __future__ import annotations

from functools import wraps
from typing import Any

from rx import core
from rx.core import Constant
from rx.frontend import nn
from rx.ir import UnsupportedError
from rx.script import relax

_DEFAULTS = {"float64": "float32", "int64": "int32"}


def _narrowing(make: Any) -> Any:
    """Programs for TVM count on a 64-bit array without a dtype to become a 32-bit constant."""

    @wraps(make)
    def const(value: Any, dtype: Any = None, **options: Any) -> Constant:
        if dtype is None and hasattr(value, "__array_interface__"):
            dtype = _DEFAULTS.get(value.dtype.name)
        return make(value, dtype, **options)  # type: ignore[no-any-return]

    return const


const, script_const = _narrowing(core.const), _narrowing(relax.const)


def interpolate(
    x: nn.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> nn.Tensor:
    """Unlike PyTorch's, it rounds to the nearest pixel, and its scale follows from the sizes."""
    if antialias or recompute_scale_factor is False:
        raise UnsupportedError("`antialias` and `recompute_scale_factor=False` are not supported")
    return nn.op.resized(x, size, scale_factor, mode, align_corners, data_layout, name, "round")
