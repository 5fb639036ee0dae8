"""NVIDIA's GPUs, through NVRTC and the driver API of cuda-bindings."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from rx.backend.gpu._driver import Attributes, Geometry, RealDriver
from rx.ir import Array, Device, DeviceArray, RunError, UnsupportedError, count, import_extra


def _checked_call(api: Any, where: str, name: str, *args: Any) -> Any:
    status, *results = getattr(api, name)(*args)
    if int(status):
        raise RunError(f"{name} failed{where} with {status.name}")
    return results[0] if results else None


def compile_cuda(text: str, arch: str | None, form: str) -> bytes:
    """The "PTX" or the "CUBIN" of a text, which takes no GPU. `arch` is such as "sm_80"."""
    nvrtc = import_extra("cuda.bindings.nvrtc", "cuda")

    call = partial(_checked_call, nvrtc, "")

    def fetch(what: str) -> bytes:
        data = bytearray(call(f"nvrtcGet{what}Size", program))
        call(f"nvrtcGet{what}", program, data)
        return bytes(data)

    known = [f"sm_{number}" for number in call("nvrtcGetSupportedArchs")]
    if (arch := arch or known[0]).rstrip("af") not in known:
        raise UnsupportedError(f"this NVRTC compiles for {known[0]} to {known[-1]}, not for {arch}")
    options = [f"--gpu-architecture={arch}".encode(), b"--fmad=false"]
    program = call("nvrtcCreateProgram", text.encode(), b"kernels.cu", 0, [], [])
    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise RunError(f"NVRTC cannot compile the kernels:\n{log}")
        return fetch(form)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class _Owned:
    """A handle of the driver's, which is released with this object."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.functions: dict[str, Any] = {}  # Of a module.


class Cuda(RealDriver):
    """It works on the default stream of the device's primary context, as PyTorch does."""

    def __init__(self, device: Device) -> None:
        self.device, self._api = device, import_extra("cuda.bindings.driver", "cuda")
        self._call = partial(_checked_call, self._api, f" on {device}")
        try:
            self._call("cuInit", 0)
        except RuntimeError as error:  # The bindings raise one too, if there is no driver.
            raise LookupError(f"NVIDIA's driver does not start: {error}") from None
        if not 0 <= device.index < (found := self._call("cuDeviceGetCount")):
            raise LookupError(f"CUDA finds {count(found, 'device')}")
        own = self._call("cuDeviceGet", device.index)
        self._context = self._call("cuDevicePrimaryCtxRetain", own)

        def ask(name: str) -> int:
            attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._call("cuDeviceGetAttribute", attribute, own))

        major, minor = ask("COMPUTE_CAPABILITY_MAJOR"), ask("COMPUTE_CAPABILITY_MINOR")
        self._arch = f"sm_{major}{minor}"
        self.attributes = Attributes(
            device_name=self._call("cuDeviceGetName", 256, own).partition(b"\0")[0].decode(),
            compute_version=f"{major}.{minor}",
            max_threads_per_block=ask("MAX_THREADS_PER_BLOCK"),
            max_thread_dimensions=[ask(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ"],
            max_shared_memory_per_block=ask("MAX_SHARED_MEMORY_PER_BLOCK"),
            warp_size=ask("WARP_SIZE"),
            multi_processor_count=ask("MULTIPROCESSOR_COUNT"),
            max_clock_rate=ask("CLOCK_RATE"),
            total_global_memory=self._call("cuDeviceTotalMem", own),
        )

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Each thread has a current context, which other libraries count on."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def _owned(self, handle: Any, releaser: str) -> _Owned:
        def release() -> None:
            with suppress(RunError), self._current():  # A failure shows in the next call too.
                self._call("cuCtxSynchronize")  # A kernel may still be using it.
                self._call(releaser, handle)

        owned = _Owned(handle)
        weakref.finalize(owned, release).atexit = False
        return owned

    def allocate(self, size: int) -> _Owned:
        with self._current():
            block = self._owned(int(self._call("cuMemAlloc", size)), "cuMemFree")
            self._call("cuMemsetD8", block.handle, 0, size)
        return block

    def write(self, block: _Owned, offset: int, data: Array) -> None:
        with self._current():
            self._call("cuMemcpyHtoD", block.handle + offset, data.ctypes.data, len(data))

    def read(self, block: _Owned, offset: int, data: Array) -> None:
        with self._current():
            self._call("cuMemcpyDtoH", data.ctypes.data, block.handle + offset, len(data))

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        addresses = (array.block.handle + array.offset for array in (target, source))
        with self._current():
            self._call("cuMemcpyDtoD", *addresses, source.nbytes)

    def sync(self) -> None:
        with self._current():
            self._call("cuCtxSynchronize")

    def load(self, text: str) -> _Owned:
        # Machine code, since a driver refuses the PTX of an NVRTC that is newer than itself.
        image = np.frombuffer(compile_cuda(text, self._arch, "CUBIN"), "uint8")
        with self._current():
            return self._owned(self._call("cuModuleLoadData", image.ctypes.data), "cuModuleUnload")

    def launch(
        self, program: Any, name: str, geometry: Geometry, args: Sequence[DeviceArray | bytes]
    ) -> None:
        # The driver takes the address of each argument, and has copied them when it returns.
        words = [
            arg.block.handle if isinstance(arg, DeviceArray) else int.from_bytes(arg, "little")
            for arg in args
        ]
        slots = np.array(words, "uint64")
        addresses = slots.ctypes.data + 8 * np.arange(len(args), dtype="uint64")
        shared_bytes = geometry.shared_bytes
        with self._current():
            if name not in program.functions:
                function = self._call("cuModuleGetFunction", program.handle, name.encode())
                program.functions[name] = function
            function = program.functions[name]
            if shared_bytes:  # A kernel gets more than 48 KiB only if it asks.
                most = (
                    self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                )
                self._call("cuFuncSetAttribute", function, most, shared_bytes)
            sizes = *geometry.grid, *geometry.block, shared_bytes
            self._call(
                "cuLaunchKernel", function, *sizes, 0, addresses.ctypes.data if args else 0, 0
            )
