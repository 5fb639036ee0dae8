"""What `build` gives, and its form in a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from rx.analysis import referenced_names
from rx.backend import _llvm
from rx.backend._native import Launch, NativeKernel
from rx.backend._target import GPU_TARGETS, require_buildable
from rx.backend._timing import BenchmarkResult, time_evaluator
from rx.core import Function
from rx.ir import (
    ArgumentError,
    Device,
    IRModule,
    Target,
    UnknownNameError,
    UnsupportedError,
    as_device,
    count,
    require_cpu,
    suggest,
)
from rx.runtime import plan_of, run_kernel
from rx.storage import load_with, save_with
from rx.tir import PrimFunc
from rx.tir.transform import linked

__all__ = ["Executable", "VMExecutable"]

_FORMS = {
    **dict.fromkeys(("", "llvm", "ll", "ir"), "llvm"),
    **dict.fromkeys(("assembly", "asm", "s"), "assembly"),
    **dict.fromkeys(("kernel", "tir", "lowered"), "kernel"),
}


class Executable:
    """A module that is ready to run. `lib["name"]` is a kernel, and `lib(...)` calls the only one.

    Each kernel is compiled when it first runs, or without llvmlite runs on NumPy.
    """

    def __init__(
        self, module: IRModule, checked: bool = True, target: Target | None = None
    ) -> None:
        self.ir_module, self.target = module, target or Target("llvm")
        self._checked, self._is_native = checked, _llvm.is_available()
        self._rehearsed: set[PrimFunc] = set()
        self._runners: dict[PrimFunc, NativeKernel] = {}
        kernels = {n: f for n, f in module.by_name.items() if isinstance(f, PrimFunc)}
        self._kernels = kernels | {f.attrs.get("global_symbol", n): f for n, f in kernels.items()}

    @property
    def mod(self) -> Executable:
        """The executable itself. TVM keeps its runtime module here."""
        return self

    @property
    def imports(self) -> list[Executable]:
        """What holds the kernels' source, which in TVM is another module."""
        return [self]

    imported_modules = imports  # The name before TVM 0.25.

    def check_device(self, device: object) -> None:
        """Raise unless the kernels can run on a device."""
        require_cpu(device)

    def jit(self, *, force_recompile: bool = False, **options: Any) -> Executable:
        """The executable itself, which needs no linking, and so no `force_recompile`."""
        _refuse_linking(options)
        return self

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return partial(self._call_kernel, self._kernel(name))

    def _kernel(self, name: str) -> PrimFunc:
        if name not in self._kernels:
            remedy = suggest(name, self._kernels)
            if len(set(self._kernels.values())) == 1:
                remedy = f"its only kernel is {self.entry_name!r}"
            if name in self.ir_module:
                remedy = "run a graph-level function through `rx.VirtualMachine`"
            raise UnknownNameError(f"the executable has no kernel {name!r}", remedy)
        return self._kernels[name]

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        """A kernel. An executable imports no others, so `query_imports` finds no more."""
        return self[name]

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        """Whether `get_function` finds the name, with or without `query_imports`."""
        return name in self._kernels

    def __call__(self, *args: Any) -> Any:
        return self[self.entry_name](*args)

    @property
    def entry_name(self) -> str:
        """The name of the only kernel, or else "main"."""
        return next(iter(self._kernels)) if len(set(self._kernels.values())) == 1 else "main"

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: int = 0,
        *,
        cooldown_interval_ms: int = 0,
        repeats_to_cooldown: int = 1,
        f_preproc: str = "",
    ) -> Callable[..., BenchmarkResult]:
        """A function that times a kernel on its arguments: `repeat` means of `number` calls."""
        self.check_device(dev)
        options = min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown, f_preproc
        return time_evaluator(self[func_name], as_device(dev), number, repeat, *options)

    def as_text(self) -> str:
        """The script of the module as it runs."""
        return self.ir_module.script()

    def source(self, form: str = "", name: str | None = None) -> str:
        """Every kernel, or one, as "llvm" IR, as "assembly", or as the lowered "kernel".

        Code for symbolic sizes is that of the latest new call, or else for large ones.
        """
        if form not in _FORMS:
            remedy = suggest(form, _FORMS) or 'use "kernel", "llvm" or "assembly"'
            raise ArgumentError(f"an executable has no source of the form {form!r}", remedy)
        kernels = {n: f for n, f in self.ir_module.by_name.items() if isinstance(f, PrimFunc)}
        # A private kernel that others call is part of their code.
        called = {callee for kernel in kernels.values() for callee in referenced_names(kernel)}
        kernels = {
            n: f for n, f in kernels.items() if n not in called or "global_symbol" in f.attrs
        }
        kernels = kernels if name is None else {name: self._kernel(name)}
        natives = {name: self.native(kernel) for name, kernel in sorted(kernels.items())}
        if _FORMS[form] == "kernel":
            return IRModule({n: k.lowered(k.latest()) for n, k in natives.items()}).script()
        mark = ";" if _FORMS[form] == "llvm" else "#"
        return "\n".join(
            f"{mark} {name!a}\n{native.compiled(native.latest(), _FORMS[form]).decode()}"
            for name, native in natives.items()
        )

    def get_source(self, fmt: str = "") -> str:
        """`source`, under TVM's names."""
        return self.source(fmt)

    inspect_source = get_source

    def lowering_steps(self, name: str | None = None) -> dict[str, PrimFunc]:
        """A kernel as it is after each step on its way to machine code, by the step's name."""
        native = self.native(self._kernel(name or self.entry_name))
        return native.steps(native.latest())

    def stats(self) -> str:
        """A summary of the functions, and of how the kernels have run so far."""
        lines = ["rx executable"]
        for kind, noun in ((Function, "graph-level function"), (PrimFunc, "kernel")):
            names = sorted(n for n, f in self.ir_module.by_name.items() if isinstance(f, kind))
            lines.append(f"  {count(len(names), noun)}: [{', '.join(names)}]")
        return "\n".join(
            [*lines, *(f"  {line}" for line in (*self._routes(), *self._rehearsals()))]
        )

    def _rehearsals(self) -> Iterator[str]:
        for name, kernel in sorted(self._kernels.items()):
            if self._rehearsed and linked(kernel, self.ir_module.by_name) in self._rehearsed:
                yield f"`{name}` ran on NumPy first, to look for races; `checked=False` saves that"

    def _routes(self) -> list[str]:
        route = f"as native code for {_llvm.host().cpu}" if self._is_native else "on NumPy"
        return [f"kernels run {route}", *self._fallbacks(self.ir_module.by_name)]

    def _fallbacks(self, kernels: Mapping[str, Any]) -> Iterator[str]:
        for name, function in sorted(kernels.items()):
            if function in self._runners and (reason := self._runners[function].fallback):
                yield f"`{name}` ran on NumPy: {reason}"

    def export_library(
        self, file_name: str | os.PathLike[str], *, workspace_dir: Any = None, **options: Any
    ) -> None:
        """Save for `load_module`. The file holds the module, so it runs on any processor.

        No other file is made on the way, so `workspace_dir` stays empty.
        """
        _refuse_linking(options)
        manifest: dict[str, Any] = {"unchecked": not self._checked}
        if self.target.kind in GPU_TARGETS:
            manifest["target"] = {"kind": self.target.kind, **self.target.attrs}
        save_with(self.ir_module, file_name, executable=manifest)

    def _call_kernel(self, kernel: PrimFunc, *args: Any) -> Any:
        kernel = linked(kernel, self.ir_module.by_name)
        signature = plan_of(kernel).signature
        values = signature.convert(args)
        signature.check_layouts(values)
        return self._run_kernel(kernel, values)

    def _run_kernel(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        if self._is_native and (native := self.native(kernel)).has_threads:
            signature, given = native.signature, native.signature.convert(args)
            arrays = [given[position] for position in signature.buffers]
            self._audit(kernel, signature.sizes(given), signature.overlaps(given), lambda: arrays)
        return self._run_trusted(kernel, args)

    def _run_trusted(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        return self.native(kernel)(args) if self._is_native else run_kernel(kernel, args)

    def _audit(
        self, kernel: PrimFunc, values: Any, overlapping: bool, arrays: Callable[[], Sequence[Any]]
    ) -> None:
        """Raise if the kernel's threads would race in a call, or read unwritten memory."""
        plan = plan_of(kernel := linked(kernel, self.ir_module.by_name))
        if self._checked and plan.threaded and plan.audit.needs_rehearsal(values, overlapping):
            self._rehearsed.add(kernel)
            plan.audit.rehearse(values, arrays(), overlapping)

    def launch_for(
        self, kernel: PrimFunc, inputs: list[Any], outputs: list[Any], sizes: list[int]
    ) -> Launch | None:
        """A kernel as a function of arrays that are just like these, with new outputs."""
        native = self.native(kernel) if self._is_native else None
        if native is None or min(native.signature.outputs, default=len(inputs)) < len(inputs):
            return None
        if native.has_threads and self._checked:  # Each call is audited.
            return None
        return native.prepare([*inputs, *outputs, *sizes])

    def native(self, kernel: PrimFunc) -> NativeKernel:
        if kernel not in self._runners:
            self._runners[kernel] = NativeKernel(
                linked(kernel, self.ir_module.by_name), self._checked
            )
        return self._runners[kernel]


class VMExecutable(Executable):
    """An executable with graph-level functions, for a `VirtualMachine` to run."""

    def __getitem__(self, name: str) -> Callable[..., Any]:
        reports = {"as_text": self.as_text, "stats": self.stats}
        is_report = name in reports and name not in self._kernels
        return reports[name] if is_report else super().__getitem__(name)

    def as_python(self) -> str:
        """The same as `as_text`, which is Python."""
        return self.as_text()


def _refuse_linking(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None:
            raise UnsupportedError(
                f"rx runs no compiler or linker to take `{name}`", "leave it out"
            )


def executable_for(module: IRModule, checked: bool, target: Target) -> Executable:
    has_graphs = any(isinstance(function, Function) for function in module.by_name.values())
    if target.kind in GPU_TARGETS:
        from rx.backend.gpu._executable import GpuExecutable, GpuVMExecutable

        return (GpuVMExecutable if has_graphs else GpuExecutable)(module, checked, target)
    return (VMExecutable if has_graphs else Executable)(module, checked, target)


def load_module(path: str | os.PathLike[str]) -> Executable:
    """Read what `Executable.export_library` wrote."""
    module, manifest = load_with(path)
    options = manifest.get("executable")
    if not isinstance(options, dict):
        remedy = "read it with `rx.load`, and then `rx.build` it"
        raise ArgumentError(f"{os.fspath(path)} holds a module, not an executable", remedy)
    require_buildable(target := Target(options.get("target", "llvm")))
    return executable_for(module, not options.get("unchecked"), target)
