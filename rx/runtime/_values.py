"""The values of a running program.

A tensor is a NumPy array, a tuple a tuple, a shape a `ShapeTuple`, a scalar a Python number,
and a function a callable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rx.ir._device import Device
from rx.ir._dtype import DataType
from rx.ir._errors import UnsupportedError
from rx.ir._tensor import Array, Tensor

__all__ = ["ShapeTuple", "empty", "from_dlpack", "tensor"]


class ShapeTuple(tuple[int, ...]):
    """A shape at run time."""

    __slots__ = ()


class CallbackArray(np.ndarray[Any, Any]):
    """An array that also has the methods that callbacks written for TVM call."""

    def numpy(self) -> Array:
        return np.array(self)

    def copyfrom(self, source_array: Any) -> CallbackArray:
        Tensor(self).copyfrom(source_array)
        return self

    def copyto(self, target: Any) -> Any:
        return target.copyfrom(self)


def map_arrays(value: Any, change: Callable[[Array], Any]) -> Any:
    """Apply a function to each array in a value."""
    if isinstance(value, np.ndarray):
        return change(value)
    return tuple(map_arrays(item, change) for item in value) if type(value) is tuple else value


def from_host(value: Any) -> Any:
    """A value from the user's Python as the interpreter holds it. Arrays are not copied."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, (Tensor, np.ndarray)):
        return np.asarray(value)
    if type(value) in (tuple, list):
        return tuple(map(from_host, value))
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value.detach() if hasattr(value, "detach") else value)
    return value


def _on_cpu(device: Device | None) -> None:
    if device is not None and not device.exist:
        raise UnsupportedError(f"rx runs on the CPU, not on {device}")


def tensor(arr: Any, device: Device | None = None, mem_scope: str | None = None) -> Tensor:
    """A tensor with a copy of some data."""
    _on_cpu(device)
    return Tensor(np.array(from_host(arr), order="C"))


def empty(
    shape: Sequence[int],
    dtype: str = "float32",
    device: Device | None = None,
    mem_scope: str | None = None,
) -> Tensor:
    """A tensor to be filled."""
    _on_cpu(device)
    return Tensor(np.zeros([int(dim) for dim in shape], DataType(dtype).numpy))


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's."""
    return Tensor(from_host(ext_tensor))
