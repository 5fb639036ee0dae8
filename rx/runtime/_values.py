"""The values of a running program.

A tensor is a NumPy array, a tuple a tuple, a shape a `ShapeTuple`, a scalar a Python number,
and a function a callable.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from rx._late import late
from rx.ir import (
    INT64,
    ArgumentError,
    Array,
    DataType,
    Device,
    DeviceArray,
    DeviceTensor,
    KindError,
    ShapeError,
    Tensor,
    UnsupportedError,
    as_device,
    exact_array,
    exact_number,
    get_global_func,
    unmasked,
)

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
    """A value from the user's Python as the interpreter holds it.

    An array is copied only if its bits are not its numbers. No write may then go to the copy.
    """
    if type(value) is np.ndarray:
        is_plain = value.dtype.isnative
        return value if is_plain else read_only(value.astype(value.dtype.newbyteorder("=")))
    if isinstance(value, (Tensor, np.ndarray)):
        return from_host(np.asarray(unmasked(value, "the array")))
    if type(value) in (tuple, list):
        return tuple(map(from_host, value))
    if not hasattr(value, "__dlpack__"):
        return value
    try:
        return _from_torch(value) if hasattr(value, "resolve_neg") else np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        problem = f"NumPy cannot read this {type(value).__name__}: {error}"
        raise UnsupportedError(problem, "pass a dense tensor that is on the CPU") from None


def _from_torch(tensor: Any) -> Array:
    if tensor.is_neg():  # DLPack would leave out the sign.
        return read_only(_from_torch(tensor.resolve_neg()))
    tensor, dtype = tensor.detach(), str(tensor.dtype).removeprefix("torch.")
    if not dtype.startswith(("bfloat16", "float8")):
        return np.from_dlpack(tensor)
    bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")  # Only those pass.
    return np.from_dlpack(tensor.view(bits)).view(DataType(dtype).numpy)


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def call_registered(name: str, args: Sequence[Any]) -> Any:
    arrays = map_arrays(tuple(args), lambda array: array.view(CallbackArray))
    return from_host(get_global_func(name)(*arrays))


class Builtin:
    """A registered function that comes with rx. Programs call its `function` directly."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function

    def __call__(self, *args: Any) -> Any:
        if self.name == "vm.builtin.reshape" and args and isinstance(args[0], DeviceTensor):
            array = args[0].array  # A view needs no data, so it may be of a GPU's memory.
            shape = self.function(array.stand_in(), *from_host(args[1:])).shape
            return DeviceTensor(array.view(0, shape, array.dtype))
        return map_arrays(self.function(*from_host(args)), Tensor)

    def __repr__(self) -> str:
        return f"<builtin {self.name}>"


def tensor(arr: Any, device: Device | None = None, mem_scope: str | None = None) -> Tensor:
    """A tensor with a copy of some data."""
    source = (
        arr if isinstance(arr, Tensor) else Tensor(exact_array(from_host(arr), None, "the tensor"))
    )
    return source.copyto(as_device(device, mem_scope))


def empty(
    shape: Sequence[int],
    dtype: str = "float32",
    device: Device | None = None,
    mem_scope: str | None = None,
) -> Tensor:
    """A tensor to be filled. The lanes of a vector dtype are one more axis."""
    if not np.iterable(shape):
        raise KindError(f"a shape is a sequence of integers, not {shape!r}")
    dtype = DataType(dtype)
    dims = [exact_number(dim, INT64, "a dimension") for dim in shape]
    dims += [dtype.lanes] * (dtype.lanes > 1)
    if (device := as_device(device, mem_scope)).type == "cpu":
        return Tensor(zeros(dims, dtype.element.numpy))
    return DeviceTensor(DeviceArray.zeros(late.driver_of(device), dims, dtype.element.numpy))


def zeros(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    try:
        return np.zeros(shape, dtype)
    except (ValueError, MemoryError) as error:
        raise ShapeError(f"cannot make a tensor of shape {tuple(shape)}: {error}") from None


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's tensor, or of a DLPack capsule."""
    if type(ext_tensor).__name__ == "PyCapsule":
        return Tensor(_Capsule(ext_tensor).array())
    if not hasattr(ext_tensor, "__dlpack__"):
        raise KindError(
            f"a {type(ext_tensor).__name__} is neither a DLPack capsule nor has `__dlpack__`",
            "copy it with `rx.runtime.tensor`",
        )
    return Tensor(from_host(ext_tensor))


class _Capsule:
    """A DLPack capsule as a producer, which is all that NumPy reads."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        """The capsule, which is made already, whatever the `options`."""
        return self._capsule

    def array(self) -> Array:
        has_flags = "versioned" in repr(self._capsule)
        try:
            array = np.from_dlpack(self)
        except ValueError:
            raise ArgumentError("the capsule holds no DLPack tensor, or was used before") from None
        except (BufferError, RuntimeError) as error:
            remedy = "move the tensor to the CPU; for bfloat16 or float8, pass the tensor itself"
            raise UnsupportedError(f"NumPy cannot read the capsule: {error}", remedy) from None
        if has_flags:
            return array
        # Only writable memory goes into a capsule without flags, but NumPy takes it as read-only.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
