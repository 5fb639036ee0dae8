"""The CPU as a GPU."""

from __future__ import annotations

import os

import numpy as np

from rx.backend.gpu._driver import Attributes, Driver
from rx.ir import Array, Device, DeviceArray, Target


class Emulator(Driver):
    """Its memory is the host's, and it has the limits that every device of its kind has."""

    is_emulated = True

    def __init__(self, device: Device) -> None:
        if device.index != 0:
            raise LookupError(f"only {device.type}:0 is emulated")
        self.device, target = device, Target(device.type)
        threads, is_cuda = target.max_num_threads, device.type == "cuda"
        self.attributes = Attributes(
            device_name=f"emulated {device.type} device",
            compute_version="7.5" if is_cuda else "1.2",
            max_threads_per_block=threads,
            max_thread_dimensions=[threads, threads, 64 if is_cuda else threads],
            max_shared_memory_per_block=target.max_shared_memory_per_block,
            warp_size=target.thread_warp_size,
            multi_processor_count=os.cpu_count() or 1,
            max_clock_rate=0,
            total_global_memory=0,
        )

    def allocate(self, size: int) -> Array:
        return np.zeros(size, "uint8")

    def write(self, block: Array, offset: int, data: Array) -> None:
        block[offset : offset + len(data)] = data

    def read(self, block: Array, offset: int, data: Array) -> None:
        data[:] = block[offset : offset + len(data)]

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        on_host(target)[...] = on_host(source)

    def sync(self) -> None:
        """Work is done when its call returns."""


def on_host(array: DeviceArray) -> Array:
    """The very memory of an emulated array."""
    return np.ndarray(array.shape, array.dtype, array.block, array.offset)
