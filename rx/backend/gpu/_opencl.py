"""OpenCL devices, through pyopencl."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from rx.backend.gpu._driver import Attributes, Geometry, RealDriver
from rx.ir import Array, Device, DeviceArray, RunError, count, import_extra


class OpenCL(RealDriver):
    def __init__(self, device: Device) -> None:
        self.device, self._lock = device, threading.RLock()
        self._cl = cl = import_extra("pyopencl", "opencl")
        found = []
        with suppress(cl.Error):  # That is how it says that there is none.
            for platform in cl.get_platforms():
                with suppress(cl.Error):
                    found += platform.get_devices()
        found.sort(key=lambda each: not each.type & cl.device_type.GPU)
        if not 0 <= device.index < len(found):
            raise LookupError(f"OpenCL finds {count(len(found), 'device')}")
        own = found[device.index]
        with self._calling():
            self._context = cl.Context([own])
            self._queue = cl.CommandQueue(self._context)
        self._options = ["-w"]
        if own.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self.attributes = Attributes(
            device_name=own.name,
            compute_version=own.version.split()[1],
            max_threads_per_block=own.max_work_group_size,
            max_thread_dimensions=list(own.max_work_item_sizes),
            max_shared_memory_per_block=own.local_mem_size,
            warp_size=1,
            multi_processor_count=own.max_compute_units,
            max_clock_rate=own.max_clock_frequency * 1000,
            total_global_memory=own.global_mem_size,
        )

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """One thread at a time, since a kernel object holds its arguments."""
        try:
            with self._lock:
                yield
        except self._cl.Error as error:
            raise RunError(f"OpenCL failed on {self.device}: {error}") from None

    def allocate(self, size: int) -> Any:
        with self._calling():
            block = self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, size)
            self._cl.enqueue_fill_buffer(self._queue, block, np.uint8(0), 0, size)
        return block

    def write(self, block: Any, offset: int, data: Array) -> None:
        with self._calling():
            self._cl.enqueue_copy(self._queue, block, data, dst_offset=offset)

    def read(self, block: Any, offset: int, data: Array) -> None:
        with self._calling():
            self._cl.enqueue_copy(self._queue, data, block, src_offset=offset)

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        places = {"dst_offset": target.offset, "src_offset": source.offset}
        with self._calling():
            self._cl.enqueue_copy(
                self._queue, target.block, source.block, byte_count=source.nbytes, **places
            )

    def sync(self) -> None:
        with self._calling():
            self._queue.finish()

    def load(self, text: str) -> dict[str, Any]:
        with self._calling():
            program = self._cl.Program(self._context, text).build(self._options)
            return {kernel.function_name: kernel for kernel in program.all_kernels()}

    def launch(
        self, program: Any, name: str, geometry: Geometry, args: Sequence[DeviceArray | bytes]
    ) -> None:
        values = [arg.block if isinstance(arg, DeviceArray) else arg for arg in args]
        if geometry.shared_bytes:
            values.append(self._cl.LocalMemory(geometry.shared_bytes))
        threads = tuple(n * m for n, m in zip(geometry.grid, geometry.block, strict=True))
        with self._calling():
            for position, value in enumerate(values):
                program[name].set_arg(position, value)
            self._cl.enqueue_nd_range_kernel(
                self._queue, program[name], threads, tuple(geometry.block)
            )
