"""Finding the driver of a device, or letting the CPU stand in for it."""

from __future__ import annotations

import os
import threading

import numpy as np

from rx.backend.gpu._cuda import Cuda
from rx.backend.gpu._driver import Attributes, Driver
from rx.backend.gpu._opencl import OpenCL
from rx.ir import (
    ArgumentError,
    Array,
    Device,
    DeviceArray,
    KindError,
    MissingExtraError,
    Target,
    UnsupportedError,
)
from rx.runtime import zeros

__all__ = ["emulate_gpu"]

_KINDS: dict[str, type[Cuda | OpenCL]] = {"cuda": Cuda, "opencl": OpenCL}
_drivers: dict[tuple[Device, bool], Driver] = {}
_lock = threading.Lock()


class emulate_gpu:
    """Let the CPU stand in for `cuda(0)` and `opencl(0)`, from now on or in a `with` block.

    It outranks the environment's RX_EMULATE_GPU. A tensor stays where it was made.
    """

    _chosen: bool | None = None

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise KindError(f"`emulate_gpu` takes True or False, not {enabled!r}")
        self._before, emulate_gpu._chosen = emulate_gpu._chosen, enabled

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        emulate_gpu._chosen = self._before

    def __repr__(self) -> str:
        return f"<GPUs are {'' if is_emulating() else 'not '}emulated>"


def is_emulating() -> bool:
    if emulate_gpu._chosen is not None:
        return emulate_gpu._chosen
    if (setting := os.environ.get("RX_EMULATE_GPU", "")) not in ("", "0", "1"):
        raise ArgumentError(f"RX_EMULATE_GPU is {setting!r}", "set it to 1 or 0")
    return setting == "1"


def driver_of(device: Device) -> Driver:
    if device.type not in _KINDS:
        raise UnsupportedError(f"rx runs on the CPU, on cuda and on opencl, but not on {device}")
    key = device, is_emulating()
    with _lock:
        if key not in _drivers:
            try:
                _drivers[key] = (Emulator if key[1] else _KINDS[device.type])(device)
            except (LookupError, MissingExtraError) as error:
                remedy = "to emulate one, set RX_EMULATE_GPU=1 or call `rx.emulate_gpu()`"
                problem = f"there is no GPU {device}: {error}"
                raise UnsupportedError(problem, "" if key[1] else remedy) from None
        return _drivers[key]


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
        return zeros([size], np.dtype("uint8"))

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
