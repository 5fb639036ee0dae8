"""The functions that a module calls by name after `LowerRuntimeBuiltin`."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from rx.ir import ShapeError, get_global_func
from rx.op import call_kernel, run_multinomial, tensor_in
from rx.runtime._values import ShapeTuple, from_host


def _make_closure(function: Callable[..., Any], *captured: Any) -> Callable[..., Any]:
    return lambda *args: function(*args, *captured)


def _reshape(x: Any, shape: ShapeTuple) -> Any:
    if min(shape, default=0) < 0 or prod(shape) != x.size:
        raise ShapeError(f"cannot reshape {x.shape} into {tuple(shape)}")
    return x.reshape(shape)


def _sample_each_row(prob: Any, uniform: Any) -> Any:
    return run_multinomial(prob, uniform, np.arange(len(prob))[:, None]).astype("int64")


BUILTINS: dict[str, Callable[..., Any]] = {
    "runtime.TVMTensorCreateView": lambda x, shape, dtype, start: tensor_in(x, start, shape, dtype),
    "vm.builtin.call_py_func": lambda call: from_host(get_global_func(call[0])(*call[1])),
    "vm.builtin.call_tir_dyn": lambda kernel, *args: call_kernel(kernel, args),
    "vm.builtin.copy": lambda value: value,
    "vm.builtin.ensure_zero_offset": lambda x: x,
    "vm.builtin.invoke_closure": lambda context, closure, *args: closure(*args),
    "vm.builtin.make_closure": _make_closure,
    "vm.builtin.multinomial_from_uniform": _sample_each_row,
    "vm.builtin.reshape": _reshape,
    "vm.builtin.shape_of": lambda x: ShapeTuple(x.shape),
    "vm.builtin.tensor_to_shape": lambda x: ShapeTuple(x.tolist()),
    "vm.builtin.to_device": lambda x, *place: x,
    "vm.builtin.tuple_reset_item": lambda fields, index: (),  # A hint to free a field.
}
