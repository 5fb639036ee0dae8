"""What a module calls once its operators and annotations are lowered for a machine, and to debug.

Symbolic sizes live in a heap, a tensor of int64. The last argument of a check says where it is, and
starts its message.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from rx.ir import (
    ArgumentError,
    Array,
    BoundsError,
    DataType,
    KindError,
    ShapeError,
    count,
    dtype_of,
    get_global_func,
    register_func,
    remove_global_func,
)
from rx.op import call_kernel, tensor_in
from rx.runtime._builtins._operands import integer, tensor
from rx.runtime._values import ShapeTuple, call_registered, from_host

_py_funcs: set[str] = set()  # The names that `register_py_func` has registered.
Place = str | None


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


class _Match(IntEnum):
    EQUALS_NUMBER = 0
    STORE = 1
    SKIP = 2
    EQUALS_STORED = 3


def _cell(heap: Array, index: int) -> Array:
    last = len(tensor(heap, "the heap", (None,), "int64")) - 1
    return heap[integer(index, "the index in the heap", 0, last), ...]


def _pairs(rank: int, codes: tuple[Any, ...]) -> Iterator[tuple[int, int]]:
    if len(codes) != 2 * rank:
        raise ArgumentError(f"each of {count(rank, 'size')} takes a code and its operand")
    return zip(codes[::2], codes[1::2], strict=True)


def _require(holds: bool, error: type[Exception], place: Place, wanted: str, found: Any) -> None:
    if not holds:
        raise error(f"{place + ': ' if place else ''}expected {wanted}, but got {found}")


def _require_kind(holds: bool, place: Place, wanted: str, value: Any) -> None:
    _require(holds, KindError, place, wanted, f"a value of type {type(value).__name__}")


def _match(size: int, heap: Array, code: int, operand: int, place: Place, what: str = "") -> None:
    integer(size, "a size")
    if integer(code, "the code", 0, max(_Match)) == _Match.STORE:
        _cell(heap, operand)[...] = size
    elif code != _Match.SKIP:
        wanted = operand if code == _Match.EQUALS_NUMBER else int(_cell(heap, operand))
        _require(size == wanted, ShapeError, place, f"{wanted}{what}", size)


def _match_shape(value: Any, heap: Array, rank: int, *rest: Any) -> None:
    shape, place = value.shape if isinstance(value, np.ndarray) else value, rest[-1]
    _require_kind(isinstance(shape, tuple), place, "a tensor or a shape", value)
    _require(len(shape) == rank, ShapeError, place, count(rank, "dimension"), tuple(shape))
    for axis, (code, operand) in enumerate(_pairs(rank, rest[:-1])):
        _match(shape[axis], heap, code, operand, place, f" in dimension {axis}")


def _make(heap: Array, is_stored: int, operand: int) -> int:
    return int(_cell(heap, operand)) if integer(is_stored, "the code", 0, 1) else operand


def _make_shape(heap: Array, rank: int, *codes: int) -> ShapeTuple:
    return ShapeTuple(_make(heap, *pair) for pair in _pairs(rank, codes))


def _check_rank(found: int, rank: int, place: Place) -> None:
    _require(rank in (-1, found), ShapeError, place, f"an ndim of {rank}", found)


def _check_tensor(value: Any, rank: int, *rest: Any) -> None:
    *dtypes, place = rest
    _require_kind(isinstance(value, np.ndarray), place, "a tensor", value)
    _check_rank(value.ndim, rank, place)
    for dtype in filter(None, map(DataType, dtypes)):
        _require(dtype_of(value) == dtype, ArgumentError, place, f"the dtype {dtype}", value.dtype)


def _check_shape(value: Any, rank: int, place: Place) -> None:
    _require_kind(isinstance(value, ShapeTuple), place, "a shape", value)
    _check_rank(len(value), rank, place)


def _check_tuple(value: Any, size: int, place: Place) -> None:
    _require_kind(type(value) is tuple, place, "a tuple", value)
    _require(len(value) == size, ArgumentError, place, count(size, "element"), len(value))


def _check_scalar(value: Any, dtype: str, place: Place) -> None:
    kind = Real if DataType(dtype).is_float else Integral
    _require_kind(isinstance(value, (kind, np.bool_)), place, f"a scalar of {dtype}", value)


def _check_function(value: Any, place: Place) -> None:
    _require_kind(callable(value), place, "a function", value)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "alloc_shape_heap": lambda context, size: np.zeros(integer(size, "the size", 0), "int64"),
    "call_py_func": lambda call: from_host(get_global_func(call[0])(*call[1])),
    "call_tir_dyn": lambda kernel, *args: call_kernel(kernel, args),
    "check_func_info": _check_function,
    "check_prim_value_info": _check_scalar,
    "check_shape_info": _check_shape,
    "check_tensor_info": _check_tensor,
    "check_tuple_info": _check_tuple,
    "clear_py_func_registry": _clear_py_funcs,
    "copy": lambda value: value,
    "debug_print": _debug_print,
    "ensure_zero_offset": lambda x: x,
    "get_py_func": get_global_func,
    "invoke_closure": lambda context, closure, *args: closure(*args),
    "invoke_debug_func": _invoke_debug_func,
    "make_closure": _make_closure,
    "make_prim_value": _make,
    "make_shape": _make_shape,
    "make_tuple": lambda *fields: fields,
    "match_prim_value": _match,
    "match_shape": _match_shape,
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
