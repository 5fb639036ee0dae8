"""`relax.const`, with TVM's default dtypes."""

from __future__ import annotations

from functools import wraps
from typing import Any

from rx import core
from rx.core import Constant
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
