"""The host processor, and LLVM text to machine code for it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from threading import Lock
from typing import Any, NamedTuple

from rx.ir import import_extra

# What every routine takes: its arguments, a range of its tasks, and a place for a report.
ROUTINE_PARAMS = "ptr %frame, i64 %start, i64 %stop, ptr %report"
Routine = Callable[[bytes, int, int, Any], int]
_ROUTINE = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)
_compiling = Lock()  # All modules share LLVM's global context.
if hasattr(os, "register_at_fork"):  # A child must not find LLVM halfway through a call.
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


class Host(NamedTuple):
    """The processor that this process runs on."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    has_float16: bool  # Without it, conversions call a library that may not be loaded.


def is_available() -> bool:
    try:
        return find_spec("llvmlite") is not None
    except ImportError:  # An import hook may refuse the name.
        return False


@cache
def _binding() -> Any:
    llvm = import_extra("llvmlite.binding", "llvm")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def host() -> Host:
    with _compiling:
        llvm = _binding()
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = llvm.get_host_cpu_features()
        except RuntimeError:  # LLVM cannot tell on some systems, and then goes by the name.
            features = llvm.FeatureMap()
    return Host(
        triple,
        cpu,
        features.flatten(),
        64 if features.get("avx512f") else 32 if features.get("avx") else 16,
        features.get("f16c", triple.startswith(("aarch64", "arm64"))),
    )


class MachineCode:
    """A compiled module. Its routines are valid for as long as it lives."""

    def __init__(self, text: str) -> None:
        target = host()
        with _compiling:
            self._engine = _compile(text, target)

    def routine(self, name: str) -> Routine:
        """A routine as a Python function, which releases the GIL while it runs."""
        with _compiling:
            return _ROUTINE(self._engine.get_function_address(name))


def _compile(text: str, target: Host) -> Any:
    llvm = _binding()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
