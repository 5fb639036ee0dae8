"""What a module calls after `LowerRuntimeBuiltin`, and to debug."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from rx.ir import Array, ShapeError, get_global_func
from rx.op import call_kernel, run_multinomial, tensor_in
from rx.runtime._values import ShapeTuple, call_registered, from_host


def create_view(x: Array, shape: ShapeTuple, dtype: str, start: int) -> Any:
    return tensor_in(x, start, shape, dtype)


def _make_closure(function: Callable[..., Any], *captured: Any) -> Callable[..., Any]:
    return lambda *args: function(*args, *captured)


def _reshape(x: Array, shape: ShapeTuple) -> Array:
    if min(shape, default=0) < 0 or prod(shape) != x.size:
        raise ShapeError(f"cannot reshape {x.shape} into {tuple(shape)}")
    return x.reshape(shape)


def _sample_each_row(prob: Any, uniform: Any) -> Any:
    return run_multinomial(prob, uniform, np.arange(len(prob))[:, None]).astype("int64")


def _invoke_debug_func(effect: Any, name: str, place: str, *args: Any) -> Any:
    call_registered(name, (place, *args))
    return effect


def _debug_print(place: str, x: Array) -> None:
    print(f"{place}: shape = {x.shape}, dtype = {x.dtype}, data =\n{x}")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "call_py_func": lambda call: from_host(get_global_func(call[0])(*call[1])),
    "call_tir_dyn": lambda kernel, *args: call_kernel(kernel, args),
    "copy": lambda value: value,
    "debug_print": _debug_print,
    "ensure_zero_offset": lambda x: x,
    "invoke_closure": lambda context, closure, *args: closure(*args),
    "invoke_debug_func": _invoke_debug_func,
    "make_closure": _make_closure,
    "multinomial_from_uniform": _sample_each_row,
    "reshape": _reshape,
    "shape_of": lambda x: ShapeTuple(x.shape),
    "tensor_to_shape": lambda x: ShapeTuple(x.tolist()),
    "to_device": lambda x, *place: x,
    "tuple_reset_item": lambda fields, index: (),  # A hint to free a field.
}
