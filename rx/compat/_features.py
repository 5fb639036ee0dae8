"""`requires_cuda`, `has_cuda` and their kin. Of TVM's features, rx has the CPU and some GPUs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

from rx.ir import ArgumentError, Device

_PRESENT = "cpu llvm llvm_min_version llvm_minimum_version".split()
_DEVICES = {"cuda": ["cuda"], "opencl": ["opencl"], "gpu": ["cuda", "opencl"]}
_ABSENT = """
    aarch64 aarch64_sme aarch64_sve adreno_clml adreno_opencl adreno_opencl_real
    adreno_opencl_vulkan adreno_vulkan aprofile_aem_fvp arm arm_dot arm_fp16 cmsisnn corstone300
    cpu_feature cublas cuda_compute cuda_compute_version cudagraph cudnn cutlass ethosn ethosu
    flashinfer hexagon hexagon_toolchain hipblas libtorch matrixcore metal micro mrvl multi_gpu
    nccl nnapi nvcc_version nvptx nvshmem openclml rocm rpc tensorcore vitis_ai vulkan webgpu
    x86 x86_amx x86_avx512 x86_vnni
""".split()


def _has(feature: str) -> bool:
    return feature in _PRESENT or any(Device(kind).exist for kind in _DEVICES.get(feature, ()))


class Requirement:
    """A decorator that skips a test if a feature is absent."""

    def __init__(self, feature: str) -> None:
        self._feature = feature

    def __call__(
        self, *version: Any, support_required: str = "compile-and-run", **parts: Any
    ) -> Any:
        """Mark a test, or give the decorator for a version. rx has every version or none."""
        for key in parts.keys() - {"major_version", "minor_version", "release_version", "exact"}:
            raise ArgumentError(f"a requirement has no option `{key}`")
        (mark,) = self.marks(support_required=support_required)
        return mark(version[0]) if version and callable(version[0]) else mark

    def marks(self, support_required: str = "compile-and-run") -> list[pytest.MarkDecorator]:
        levels = "compile-and-run", "compile-only", "optional"
        if support_required not in levels:
            raise ArgumentError(f"unknown support {support_required!r}", f"use one of {levels}")
        only_builds = support_required == "compile-only" and self._feature in _DEVICES
        runs = support_required == "optional" or only_builds or _has(self._feature)
        return [pytest.mark.skipif(not runs, reason=f"rx has no {self._feature}")]


def _question(feature: str) -> Callable[..., bool]:
    def has(*version: Any, **parts: Any) -> bool:
        """Whether rx has the feature, which holds for every `version` and its `parts` or none."""
        return _has(feature)

    return has


_NAMES: dict[str, Any] = {"uses_gpu": Requirement("cpu")}
for _feature in [*_PRESENT, *_DEVICES, *_ABSENT]:
    _NAMES |= {
        f"requires_{_feature}": Requirement(_feature),
        f"has_{_feature}": _question(_feature),
    }
globals().update(_NAMES)

__all__: list[str] = []
__all__ += _NAMES
