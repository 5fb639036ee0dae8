"""Tensor data with the methods that TVM's users call on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import copysign, prod
from typing import Any

from rx._late import late
from rx._lazy import np
from rx.ir._device import Device, as_device, cpu
from rx.ir._dtype import DataType
from rx.ir._errors import ShapeError
from rx.ir._exact import Array as Array
from rx.ir._exact import exact_array, unmasked


class Tensor:
    """A NumPy array, held without a copy and possibly not yet read from its file."""

    __slots__ = ("_array", "_load", "dtype", "shape")

    def __init__(self, array: Array) -> None:
        self._array: Array | None = unmasked(array, "the array")
        self._load: Callable[[], Array] | None = None
        self.shape: tuple[int, ...] = array.shape
        self.dtype = dtype_of(array)

    @classmethod
    def deferred(cls, load: Callable[[], Array], shape: Sequence[int], dtype: str) -> Tensor:
        """A tensor whose data `load` supplies when it is first needed."""
        self = cls.__new__(cls)
        self._array, self._load = None, load
        self.shape, self.dtype = tuple(shape), DataType(dtype)
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> Device:
        return cpu()

    def numpy(self) -> Array:
        """A copy of the data. `np.asarray(tensor)` gives the data itself."""
        return self.__array__().copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> Tensor:
        """Overwrite the data."""
        self.__array__()[...] = self._fitting(source_array)
        return self

    def _on_host(self) -> Tensor:
        return self

    def _fitting(self, data: Any) -> Array:
        data = data._on_host() if isinstance(data, Tensor) else data
        source = exact_array(data, self.dtype, "the tensor")
        if source.shape != self.shape:
            raise ShapeError(f"cannot copy shape {source.shape} into shape {self.shape}")
        return source

    def copyto(self, target: Tensor | Device, mem_scope: str | None = None) -> Tensor:
        """Copy the data into another tensor, or into a new one on a device."""
        if isinstance(target, Tensor):
            return target.copyfrom(self)
        if (device := as_device(target, mem_scope)).type == "cpu":
            return Tensor(self.numpy())
        from rx.ir._device_array import DeviceArray, DeviceTensor

        array = DeviceArray.zeros(late.driver_of(device), self.shape, self.dtype.numpy)
        return DeviceTensor(array).copyfrom(self)

    def same_as(self, other: object) -> bool:
        """Whether both hold the very same data."""
        return isinstance(other, Tensor) and self._data() is other._data()

    def _data(self) -> object:
        return self.__array__()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if prod(self.shape) != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is no number", "use `.numpy()`")
        return self.numpy().item()

    def __bool__(self) -> bool:
        """That of a scalar's value. Any other tensor is true, as being there."""
        return bool(self.shape or self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Tensor):
            return self.same_as(other)
        is_number = type(other) in (int, float) and not self.shape
        return bool(self.item() == other) if is_number else NotImplemented

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.__array__()[index] = exact_array(value, self.dtype, "the tensor")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._array is None:
            assert self._load is not None
            self._array = self._load()
        array = np.asarray(self._array, dtype)
        return array.copy() if copy else array

    def __dlpack__(self, **options: Any) -> Any:
        return self.__array__().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.index

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.__array__(),)

    def __str__(self) -> str:
        return str(self.__array__())

    def __repr__(self) -> str:
        return f"<rx.runtime.Tensor shape={self.shape}, {self.dtype}>\n{self.__array__()!r}"


_by_numpy_dtype: dict[object, DataType] = {}


def dtype_of(array: Any) -> DataType:
    # NumPy computes `dtype.name` in Python each time, at several microseconds.
    dtype = _by_numpy_dtype.get(array.dtype)
    if dtype is None:
        dtype = _by_numpy_dtype[array.dtype] = DataType(array.dtype.name)
    return dtype


def to_bytes(tensor: Tensor) -> bytes:
    """The elements in row-major order and little-endian."""
    array = np.ascontiguousarray(tensor, tensor.dtype.numpy)
    return array.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}", copy=False).tobytes()


def from_bytes(data: bytes, dtype: str, shape: Sequence[int]) -> Tensor:
    element = DataType(dtype).numpy
    words = np.frombuffer(data, f"<u{element.itemsize}")
    return Tensor(words.astype(f"u{element.itemsize}").view(element).reshape(shape))


def to_base64(tensor: Tensor) -> str:
    from binascii import b2a_base64

    return b2a_base64(to_bytes(tensor), newline=False).decode()


def from_base64(text: str, dtype: str, shape: Sequence[int]) -> Tensor:
    from binascii import a2b_base64

    return from_bytes(a2b_base64(text), dtype, shape)


def canonical_bytes(tensor: Tensor) -> bytes:
    """The data in a form where all NaNs are alike and 0.0 differs from -0.0."""
    array = np.asarray(tensor, tensor.dtype.numpy)
    if tensor.dtype.is_float and (missing := array != array).any():
        array = np.where(missing, np.array(np.nan, array.dtype), array)
    return array.tobytes()


def same_leaf(lhs: Any, rhs: Any) -> bool:
    """Equality under which NaN is NaN, 0.0 is not -0.0, and 1 is neither True nor 1.0."""
    if lhs is rhs:
        return True
    if isinstance(lhs, str):
        return isinstance(rhs, str) and lhs == rhs
    if type(lhs) is not type(rhs):
        return False
    if isinstance(lhs, float):
        return (lhs == rhs and copysign(1, lhs) == copysign(1, rhs)) or (lhs != lhs and rhs != rhs)
    if isinstance(lhs, Tensor):
        return same_data(lhs, rhs)
    is_array = hasattr(lhs, "__array_interface__")
    return same_data(Tensor(lhs), Tensor(rhs)) if is_array else bool(lhs == rhs)


def same_data(lhs: Tensor, rhs: Tensor) -> bool:
    if lhs.shape != rhs.shape or lhs.dtype is not rhs.dtype:
        return False
    if not lhs.shape and lhs.__array__().tobytes() == rhs.__array__().tobytes():
        return True  # The usual constant, which is much quicker to see so.
    return lhs.same_as(rhs) or canonical_bytes(lhs) == canonical_bytes(rhs)
