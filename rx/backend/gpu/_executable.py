"""What `build` gives for a GPU."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rx.arith import evaluate, variables_in
from rx.backend._executable import Executable, VMExecutable
from rx.backend.gpu._cuda import compile_cuda
from rx.backend.gpu._devices import driver_of, on_host
from rx.backend.gpu._driver import Driver, RealDriver
from rx.backend.gpu._program import Program
from rx.ir import (
    ArgumentError,
    Array,
    Device,
    DeviceArray,
    DeviceTensor,
    IRModule,
    Target,
    as_device,
    suggest,
)
from rx.runtime import plan_of
from rx.tir import PrimFunc, is_stable
from rx.tir.transform import Launch, has_threads, launches_in, linked

_CACHED_SIZES = 1024
_FORMS = {"cuda": ("cu", "cuda", "ptx", "kernel"), "opencl": ("cl", "opencl", "kernel")}


def is_for_host(kernel: PrimFunc) -> bool:
    """Whether a kernel is arithmetic on shapes."""
    is_marked = any(kernel.attrs.get(f"{prefix}.is_host_func") for prefix in ("tir", "tirx"))
    return is_marked or not kernel.buffer_map


class GpuExecutable(Executable):
    """Its kernels are written as C at once, and compiled when a device first runs one."""

    def __init__(self, module: IRModule, checked: bool, target: Target) -> None:
        super().__init__(module, checked, target)
        kernels = {linked(f, module.by_name): name for name, f in sorted(self._kernels.items())}
        self._names = {kernel: name for kernel, name in kernels.items() if not is_for_host(kernel)}
        self._program = Program(self._names, target, checked)
        self._overlapping: dict[PrimFunc, Program] = {}
        self._sizes: dict[tuple[Any, ...], Any] = {}
        self._drivers: dict[Driver, None] = {}  # Those that it has run on.
        self._notes: dict[str, None] = {}

    def check_device(self, device: object) -> None:
        if as_device(device).type != self.target.kind:
            raise ArgumentError(
                f"this was built for {self.target.kind}, and cannot run on {as_device(device)}",
                f"use `rx.{self.target.kind}()`",
            )
        driver_of(as_device(device))

    def source(self, form: str = "", name: str | None = None) -> str:
        """Every kernel, or one: as C, as NVRTC's "ptx", or as the lowered "kernel"."""
        if form and form not in (forms := _FORMS[self.target.kind]):
            remedy = suggest(form, forms) or f"use one of {', '.join(forms)}"
            raise ArgumentError(f"this executable has no source of the form {form!r}", remedy)
        program = self._program
        if name is not None:
            program = Program({self._linked(name): name}, self.target, self._checked)
        if form == "kernel":
            lowered = {name or self._names[f]: x.result for f, x in program.lowerings.items()}
            return IRModule(lowered).script()
        if form == "ptx":
            return compile_cuda(program.text, self.target.arch, "PTX").rstrip(b"\0").decode()
        return program.text

    def lowering_steps(self, name: str | None = None) -> dict[str, PrimFunc]:
        """A kernel as it is after each step on its way to C, by the step's name."""
        lowering = self._program.lowerings.get(self._linked(name or self.entry_name))
        return super().lowering_steps(name) if lowering is None else dict(lowering.steps)

    def _linked(self, name: str) -> PrimFunc:
        return linked(self._kernel(name), self.ir_module.by_name)

    def _routes(self) -> list[str]:
        lines = [f"kernels are built for {self.target.tag or self.target.kind}"]
        for driver in self._drivers:
            lines.append(f"they ran on {driver.device}, which is {driver.attributes.device_name}")
        for kernel, name in self._names.items():
            if self._program.lowerings[kernel].has_serial_loops():
                lines.append(f"`{name}` has loops that run on one thread")
        emulated = {name: self._program.lowerings[f].scheduled for f, name in self._names.items()}
        return [*lines, *self._notes, *self._fallbacks(emulated)]

    def note(self, message: str) -> None:
        """Tell of something that is slower than a user would expect, once and in `stats`."""
        if message not in self._notes:
            self._notes[message] = None
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _call_kernel(self, kernel: PrimFunc, *args: Any) -> Any:
        if (kernel := linked(kernel, self.ir_module.by_name)) not in self._names:
            return super()._call_kernel(kernel, *args)
        values = [arg.array if isinstance(arg, DeviceTensor) else arg for arg in args]
        self._sizes_for(kernel, values)
        first = None
        for position, buffer in plan_of(kernel).signature.buffers.items():
            value, subject = values[position], f"`{buffer.name}` of `{self._names[kernel]}`"
            driver = value.driver if isinstance(value, DeviceArray) else None
            if driver is None or driver.device.type != self.target.kind:
                raise misplaced(subject, driver, f"{self.target.kind}, which it was built for")
            if driver is not (first := first or driver):
                raise misplaced(subject, driver, f"{place_of(first)}, as the others are")
        return self.launch(kernel, values)

    def launch(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        """Run a kernel on arrays that are all on one device."""
        signature, values = plan_of(kernel).signature, self._sizes_for(kernel, args)
        arrays = [args[position] for position in signature.buffers]
        program, driver = self._program, arrays[0].driver
        self._drivers[driver] = None
        written = ((a, b) for a in signature.outputs for b in signature.buffers if a != b)
        if overlapping := any(args[a].overlaps(args[b]) for a, b in written):
            program = self._for_overlap(kernel)
        self._audit(kernel, values, overlapping, partial(_host_copies, arrays))
        if isinstance(driver, RealDriver):
            return program.run(kernel, driver, values, arrays)
        lowering = program.lowerings[kernel]
        for loop in launches_in(lowering.result.body):
            extents = {tag: each.extent for tag, each in Launch.at(loop).loops.items()}
            sizes = {var for n in extents.values() for var in variables_in(n)}
            if is_stable(*extents.values()) and sizes <= values.keys():
                counts = {tag: evaluate(n, values) for tag, n in extents.items()}
                program.limits.check(counts, loop.span)
        given = [on_host(arg) if isinstance(arg, DeviceArray) else arg for arg in args]
        return self._run_trusted(lowering.scheduled, given)

    def _for_overlap(self, kernel: PrimFunc) -> Program:
        if kernel not in self._overlapping:
            name = self._names[kernel]
            if not has_threads(kernel):
                self.note(f"`{name}` ran on one thread, since its arguments share memory")
            self._overlapping[kernel] = Program({kernel: name}, self.target, self._checked, True)
        return self._overlapping[kernel]

    def _sizes_for(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        """Check the arguments, and give each scalar and symbolic size its value."""
        key = kernel, *((x.shape, x.dtype) if isinstance(x, DeviceArray) else _key(x) for x in args)
        if (values := self._sizes.get(key)) is None:
            signature = plan_of(kernel).signature
            given = [x.stand_in() if isinstance(x, DeviceArray) else x for x in args]
            if len(self._sizes) >= _CACHED_SIZES:
                self._sizes.clear()
            values = self._sizes[key] = signature.sizes(signature.convert(given))
        return values


class GpuVMExecutable(GpuExecutable, VMExecutable):
    """One with graph-level functions."""


def _host_copies(arrays: Sequence[DeviceArray]) -> list[Array]:
    """They overlap as the arrays do."""
    ends = sorted(arrays, key=lambda array: array.offset + array.nbytes)
    memories = {id(a.block): np.empty(a.offset + a.nbytes, "uint8") for a in ends}
    copies = [np.ndarray(a.shape, a.dtype, memories[id(a.block)], a.offset) for a in arrays]
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array.read()
    return copies


def _key(arg: Any) -> object:
    return repr(arg) if isinstance(arg, (int, float)) else object()


def place_of(driver: Any) -> str:
    if driver is None:
        return str(Device("cpu"))
    return f"{'emulated ' * driver.is_emulated}{driver.device}"


def misplaced(subject: str, driver: Any, wanted: str) -> ArgumentError:
    return ArgumentError(
        f"{subject} is on {place_of(driver)}, but must be on {wanted}",
        "copy it there with `rx.runtime.tensor(x, device)`",
    )
