"""What a module calls after `LowerRuntimeBuiltin`, and to debug."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from rx.ir import (
    Array,
    BoundsError,
    KindError,
    ShapeError,
    count,
    get_global_func,
    register_func,
    remove_global_func,
)
from rx.op import call_kernel, tensor_in
from rx.runtime._builtins._operands import integer, tensor
from rx.runtime._values import ShapeTuple, call_registered, from_host

_py_funcs: set[str] = set()  # The names that `register_py_func` has registered.


def create_view(x: Array, shape: ShapeTuple, dtype: str, start: int) -> Any:
    return tensor_in(x, start, shape, dtype)


def _make_closure(function: Callable[..., Any], *captured: Any) -> Callable[..., Any]:
    return lambda *args: function(*args, *captured)


def _reshape(x: Array, shape: ShapeTuple) -> Array:
    if min(shape, default=0) < 0 or prod(shape) != x.size:
        raise ShapeError(f"cannot reshape {x.shape} into {tuple(shape)}")
    return x.reshape(shape)


def _read_condition(value: Any) -> bool:
    condition = np.asarray(value)
    if condition.size != 1 or condition.dtype.kind not in "biu":
        raise KindError(f"a condition must be one boolean or integer, not {value!r}")
    return bool(condition.item())


def _tensor_to_shape(x: Array) -> ShapeTuple:
    return ShapeTuple(integer(size, "a size") for size in tensor(x, "a shape", (None,)).tolist())


def _field(fields: tuple[Any, ...], index: int) -> Any:
    if not 0 <= index < len(fields):
        raise BoundsError(f"a tuple of {count(len(fields), 'field')} has no field {index}")
    return fields[index]


def _register_py_func(name: str, function: Callable[..., Any]) -> None:
    register_func(name, function)
    _py_funcs.add(name)


def _clear_py_funcs() -> None:
    while _py_funcs:
        if get_global_func(name := _py_funcs.pop(), allow_missing=True):
            remove_global_func(name)


def _invoke_debug_func(effect: Any, name: str, place: str, *args: Any) -> Any:
    call_registered(name, (place, *args))
    return effect


def _debug_print(place: str, x: Array) -> None:
    print(f"{place}: shape = {x.shape}, dtype = {x.dtype}, data =\n{x}")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "call_py_func": lambda call: from_host(get_global_func(call[0])(*call[1])),
    "call_tir_dyn": lambda kernel, *args: call_kernel(kernel, args),
    "clear_py_func_registry": _clear_py_funcs,
    "copy": lambda value: value,
    "debug_print": _debug_print,
    "ensure_zero_offset": lambda x: x,
    "get_py_func": get_global_func,
    "invoke_closure": lambda context, closure, *args: closure(*args),
    "invoke_debug_func": _invoke_debug_func,
    "make_closure": _make_closure,
    "make_tuple": lambda *fields: fields,
    "memory_manager.clear": lambda: None,  # NumPy keeps no pool.
    "null_value": lambda: None,
    "read_if_cond": _read_condition,
    "register_py_func": _register_py_func,
    "reshape": _reshape,
    "shape_of": lambda x: ShapeTuple(x.shape),
    "tensor_to_shape": _tensor_to_shape,
    "to_device": lambda x, *place: x,
    "tuple_getitem": _field,
    "tuple_reset_item": lambda fields, index: (),  # A hint to free a field.
}
