"""What every kind of GPU offers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from rx.ir import DeviceArray, DeviceMemory


class Attributes(NamedTuple):
    """What `Device` has under the same names."""

    device_name: str
    compute_version: str
    max_threads_per_block: int
    max_thread_dimensions: list[int]
    max_shared_memory_per_block: int
    warp_size: int
    multi_processor_count: int
    max_clock_rate: int
    total_global_memory: int


class Geometry(NamedTuple):
    grid: Sequence[int]  # Three extents each, none of them 0.
    block: Sequence[int]
    shared_bytes: int  # Beside what the kernel declares.


class Driver(DeviceMemory):
    """One device. Its constructor raises a `LookupError` that says why there is none."""

    attributes: Attributes
    is_emulated = False

    @abstractmethod
    def sync(self) -> None:
        """Wait until all work is done."""


class RealDriver(Driver):
    """One that runs C."""

    @abstractmethod
    def load(self, text: str) -> Any:
        """A compiled program, which is unloaded with the object."""

    @abstractmethod
    def launch(
        self, program: Any, name: str, geometry: Geometry, args: Sequence[DeviceArray | bytes]
    ) -> None:
        """Start a kernel. Each array begins where its block does, and a scalar is its bytes."""
