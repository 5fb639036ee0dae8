"""The host processor, and LLVM text to machine code for it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from rx.ir import import_extra
from rx.tir.rules import Processor

T = TypeVar("T")

_compiling = Lock()  # All modules share LLVM's global context.
_unused: list[Any] = []  # Engines that wait to be freed under that lock.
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
    registers: int  # For vectors.
    llvm: tuple[int, ...]
    has_float16: bool  # Without it, conversions call a library that may not be loaded.
    adds_bytes: bool

    def processor(self, threads: int, sizes: Mapping[Any, int]) -> Processor:
        return Processor(self.vector_bytes, self.registers, threads, sizes, self.adds_bytes)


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
    is_arm = triple.startswith(("aarch64", "arm64"))
    return Host(
        triple,
        cpu,
        features.flatten(),
        64 if features.get("avx512f") else 32 if features.get("avx") else 16,
        32 if features.get("avx512f") or is_arm else 16,
        llvm.llvm_version_info,
        features.get("f16c", is_arm),
        features.get("avx512vnni" if features.get("avx512f") else "avxvnni", False),
    )


class MachineCode:
    """An object file, loaded. Its functions are valid for as long as it lives."""

    def __init__(self, code: bytes) -> None:
        target = host()
        with _compiling:
            _unused.clear()
            llvm = _binding()
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def __del__(self, unused: list[Any] = _unused) -> None:
        unused.append(vars(self))

    def address(self, name: str) -> int:
        """That of a function, or 0 if there is none."""
        with _compiling:
            return int(self._engine.get_function_address(name))


def llvm_version() -> tuple[int, ...]:
    return host().llvm


def under_lock(work: Callable[..., T], *args: Any) -> T:
    """Call a function that takes llvmlite's binding first, and keeps none of LLVM's objects."""
    with _compiling:
        return work(_binding(), *args)


def problem_in(text: str) -> str:
    """Why some text is no valid module, if it is none."""
    try:
        under_lock(lambda llvm: llvm.parse_assembly(text).verify())
    except RuntimeError as error:
        return str(error).split("error: ")[-1].strip().splitlines()[0]
    return ""


def offer_symbol(alias: str, name: str) -> bool:
    """Let code reach a symbol of this process under an alias. Say whether there is such a one."""
    MachineCode(compile_text(""))  # The first engine shows the process's symbols to LLVM.
    if address := under_lock(lambda llvm: llvm.address_of_symbol(name)):
        under_lock(lambda llvm: llvm.add_symbol(alias, address))
    return bool(address)


def compile_text(text: str, form: str = "object", library: str = "") -> bytes:
    """An object file, or the "assembly", or the optimised "llvm", with what a library defines."""
    target = host()
    with _compiling:
        return _compile(text, form, library, target)  # LLVM's objects are freed before the lock is.


def _compile(text: str, form: str, library: str, target: Host) -> bytes:
    llvm, machine = _binding(), _machine(target)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    if library:
        llvm.initialize_native_asmparser()
        module.link_in(llvm.parse_assembly(library))
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    forms = {"object": machine.emit_object, "assembly": machine.emit_assembly, "llvm": str}
    result = forms[form](module)
    return result.encode() if isinstance(result, str) else bytes(result)


def _machine(target: Host) -> Any:
    kind = _binding().Target.from_triple(target.triple)
    return kind.create_target_machine(target.cpu, target.features, opt=2, jit=True)
