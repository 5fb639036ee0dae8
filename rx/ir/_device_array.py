"""Arrays and tensors in the memory of a GPU."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

from rx._lazy import np
from rx.ir._device import Device
from rx.ir._errors import ArgumentError, ShapeError
from rx.ir._exact import Array
from rx.ir._tensor import Tensor, dtype_of

LARGEST_EXTENT = 1 << 48  # Kernels count on it, even of an empty array.
_LEAST_BYTES = 16  # No driver allocates nothing.


class DeviceMemory(ABC):
    """What allocates and copies on one device. Work is done in the order in which it is asked for.

    Data on the host is a contiguous array of bytes, which is never empty.
    """

    device: Device

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """A block of zero bytes, which is freed with the object."""

    @abstractmethod
    def write(self, block: Any, offset: int, data: Array) -> None: ...

    @abstractmethod
    def read(self, block: Any, offset: int, data: Array) -> None: ...

    @abstractmethod
    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        """Between arrays of one size that do not overlap."""


class DeviceArray:
    """What a `DeviceTensor` holds, as a `Tensor` holds NumPy's array. It is dense."""

    __slots__ = ("driver", "block", "offset", "shape", "dtype", "nbytes")

    def __init__(
        self, driver: DeviceMemory, block: Any, offset: int, shape: Sequence[int], dtype: Any
    ) -> None:
        self.driver, self.block, self.offset = driver, block, offset
        self.shape, self.dtype = tuple(shape), dtype
        self.nbytes: int = prod(shape) * dtype.itemsize
        if not all(0 <= extent <= LARGEST_EXTENT for extent in (*shape, self.nbytes)):
            raise ShapeError(f"a tensor on {driver.device} cannot have shape {self.shape}")

    @staticmethod
    def zeros(driver: DeviceMemory, shape: Sequence[int], dtype: Any) -> DeviceArray:
        array = DeviceArray(driver, None, 0, shape, dtype)
        array.block = driver.allocate(max(array.nbytes, _LEAST_BYTES))
        return array

    @staticmethod
    def holding(driver: DeviceMemory, data: Array) -> DeviceArray:
        array = DeviceArray.zeros(driver, data.shape, data.dtype)
        array.write(data)
        return array

    def view(self, offset: int, shape: Sequence[int], dtype: Any) -> DeviceArray:
        return DeviceArray(self.driver, self.block, self.offset + offset, shape, dtype)

    def read(self) -> Array:
        data = np.empty(self.shape, self.dtype)
        if self.nbytes:
            self.driver.read(self.block, self.offset, data.reshape(-1).view("uint8"))
        return data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The data as the host needs it for a condition. It is a copy, whatever `copy` says."""
        return np.asarray(self.read(), dtype)

    def write(self, data: Array) -> None:
        if self.nbytes:
            dense = np.ascontiguousarray(data, self.dtype)
            self.driver.write(self.block, self.offset, dense.reshape(-1).view("uint8"))

    def assign(self, source: DeviceArray) -> None:
        if self.nbytes:
            self.driver.copy(self, source.copy() if self.overlaps(source) else source)

    def copy(self) -> DeviceArray:
        result = DeviceArray.zeros(self.driver, self.shape, self.dtype)
        result.assign(self)
        return result

    def is_like(self, other: DeviceArray) -> bool:
        return (self.driver, self.shape, self.dtype) == (other.driver, other.shape, other.dtype)

    def overlaps(self, other: DeviceArray) -> bool:
        end = min(self.offset + self.nbytes, other.offset + other.nbytes)
        return self.block is other.block and max(self.offset, other.offset) < end

    def stand_in(self) -> Array:
        """An array of the same layout, for what does not read it. Untouched, it takes no memory."""
        return np.empty(self.shape, self.dtype)


class DeviceTensor(Tensor):
    """A tensor in the memory of a GPU. Its data comes to the host only when it is asked for."""

    __slots__ = ("array",)

    def __init__(self, array: DeviceArray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, dtype_of(array)

    @property
    def device(self) -> Device:
        return self.array.driver.device

    def numpy(self) -> Array:
        """A copy of the data, once the device has done its work."""
        return self.array.read()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> Tensor:
        """Overwrite the data."""
        if isinstance(source_array, DeviceTensor) and self.array.is_like(source_array.array):
            self.array.assign(source_array.array)
        else:
            self.array.write(self._fitting(source_array))
        return self

    def _on_host(self) -> Tensor:
        return Tensor(self.numpy())

    def _data(self) -> object:
        return self.array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise ArgumentError(
            f"the tensor is on {self.device}, but is needed on the CPU",
            "copy it with `.numpy()` or `.copyto(rx.cpu())`",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.copyto, (self._on_host(), self.device)

    def __str__(self) -> str:
        return str(self.numpy())

    def __repr__(self) -> str:
        return (
            f"<rx.runtime.Tensor shape={self.shape}, {self.dtype}, {self.device}>\n{self.numpy()!r}"
        )
