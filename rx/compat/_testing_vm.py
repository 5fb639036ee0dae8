"""`tvm.relax.testing.vm`: importing it registers the "test.vm.*" functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from rx.backend import VirtualMachine
from rx.ir import Device, Tensor, register_func
from rx.runtime import tensor

__all__ = [
    "add",
    "add_scalar",
    "check_if_defined",
    "check_saved_func",
    "equal_zero",
    "get_device_id",
    "identity_packed",
    "move",
    "mul",
    "subtract_one",
    "tile_packed",
]


def move(src: Any) -> Any:
    return src


def add(a: Tensor, b: Tensor) -> Tensor:
    return tensor(np.add(a, b))


def mul(a: Tensor, b: Tensor) -> Tensor:
    return tensor(np.multiply(a, b))


def equal_zero(a: Tensor) -> Tensor:
    return tensor(np.equal(a, 0).all())


def subtract_one(a: Tensor) -> Tensor:
    return tensor(np.subtract(a, np.ones((), a.dtype.numpy)))


def identity_packed(a: Tensor, b: Tensor) -> Tensor:
    return b.copyfrom(a)


def tile_packed(a: Tensor, b: Tensor) -> Tensor:
    return b.copyfrom(np.tile(a, (1, 2)))


def add_scalar(a: Any, b: Any) -> Any:
    return a + b


def get_device_id(device: Device) -> int:
    return device.index


def check_if_defined(obj: Any) -> bool:
    return obj is not None


for _function in (
    *(move, add, mul, equal_zero, subtract_one, identity_packed, tile_packed),
    *(add_scalar, get_device_id, check_if_defined),
):
    register_func(f"test.vm.{_function.__name__.removesuffix('_packed')}", _function)


def check_saved_func(vm: VirtualMachine, func_name: str, *inputs: Any) -> Any:
    """Call a function directly and through `save_function`, which must agree; give the result."""
    saved_name = f"{func_name}_saved"
    vm.save_function(func_name, saved_name, *inputs)
    result = vm[func_name](*inputs)
    np.testing.assert_allclose(np.asarray(vm[saved_name]()), np.asarray(result), 1e-7, 1e-7)
    return result
