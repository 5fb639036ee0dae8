"""What kernels are timed on."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from rx.backend import GPU_TARGETS, host, kernel_digest, require_buildable, thread_count
from rx.backend.gpu import driver_of
from rx.ir import Attrs, Device, Target
from rx.tir import PrimFunc
from rx.tir.rules import Processor, is_scheduled

TargetLike = str | Mapping[str, Any] | Target | None


class Machine:
    """A target, and the processor or device of this computer that runs its code."""

    def __init__(self, target: TargetLike = None) -> None:
        self.target = target = Target(target or Target.current() or "llvm")
        require_buildable(target)
        self.is_gpu, self.is_emulated = target.kind in GPU_TARGETS, False
        self.processor = Processor(sizes={})
        if self.is_gpu:
            driver = driver_of(Device(target.kind))
            self.is_emulated = driver.is_emulated
            limits = target.max_num_threads, target.max_shared_memory_per_block
            self._identity = f"{target.kind} {limits} {driver.attributes.device_name}"
        else:
            cpu, threads = host(), thread_count()
            self.processor = cpu.processor(threads, {})
            self._identity = f"{cpu.triple} {cpu.cpu} {cpu.vector_bytes} {threads}"

    def key(self, kernel: PrimFunc) -> str:
        """The name of a kernel's records here."""
        return sha256(f"{structure_of(kernel)} {self._identity}".encode()).hexdigest()[:32]


def structure_of(kernel: PrimFunc) -> str:
    """The same, in any process, for kernels that differ only in names and attributes."""
    return kernel_digest(kernel._replace(attrs=Attrs({}), is_scheduled=is_scheduled(kernel)))
