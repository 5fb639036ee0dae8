"""Small parts of TVM's API that have no place in rx itself."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from os import listdir, path
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rx import tir
from rx.core import ExprFunctor
from rx.ir import (
    DEVICE_TYPES,
    NARROW_FLOATS,
    TAGS,
    DataType,
    KindError,
    Target,
    UnsupportedError,
    attr_value,
    device,
)
from rx.ir.transform import Pass, Sequential, makes_pass

# The comments that the printer puts above a script, by the prefix that each explains.
SCRIPT_IMPORTS = {
    "I": "# from tvm.script import ir as I\n",
    "T": "# from tvm.script import tirx as T\n# from tvm.tirx.layout import Axis\n",
    "R": "# from tvm.script import relax as R\n",
}

cuda, metal, opencl, rocm, vulkan, webgpu = (
    partial(device, kind) for kind in ("cuda", "metal", "opencl", "rocm", "vulkan", "webgpu")
)


class CallingConv(IntEnum):
    """The values of a function's attribute "calling_conv", which rx carries but does not read."""

    DEFAULT = 0
    C_PACKED_FUNC = 1
    DEVICE_KERNEL_LAUNCH = 2


def enabled(target: str) -> bool:
    """Whether rx can run code for a target."""
    kind = target.partition(" ")[0]
    return kind in DEVICE_TYPES and device(kind).exist


def cuda_target(*, arch: str | None = None, options: str = "") -> Target:
    """The target "cuda", with options as they are written after its name."""
    return Target(f"cuda {options} {f'-arch={arch}' if arch else ''}")


def list_tags() -> dict[str, Target]:
    return {tag: Target(tag) for tag in TAGS}


def convert(value: Any) -> Any:
    """A Python value in the form that the IR holds it in."""
    return value if callable(value) else attr_value(value)


class tempdir:
    """A directory that is deleted with this object."""

    def __init__(self) -> None:
        self._directory = TemporaryDirectory()
        self.temp_dir = self._directory.name
        self.path = Path(self.temp_dir)

    def relpath(self, name: str) -> str:
        return path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return listdir(self.temp_dir)

    def remove(self) -> None:
        self._directory.cleanup()

    def __enter__(self) -> tempdir:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    __del__ = remove


def visitor(cls: Any) -> Any:
    """Mark a subclass of `PyExprVisitor` or `PyExprMutator`, as TVM requires. rx does not."""
    if not issubclass(cls, (ExprFunctor, tir.ExprFunctor)):
        raise KindError(f"`{cls.__name__}` must derive from PyExprVisitor or PyExprMutator")
    cls._cls = cls  # What TVM has subclasses derive from.
    return cls


# DLPack's codes, under the names that TVM gives them.
_KINDS = {"INT": "int8", "UINT": "uint8", "FLOAT": "float32", "HANDLE": "handle"}
_KINDS |= {"BFLOAT": "bfloat16", "BOOL": "bool"}
_KINDS |= {"Float" + name[5:].replace("_", "").upper(): name for name in NARROW_FLOATS}
DataTypeCode = IntEnum(  # type: ignore[misc]
    "DataTypeCode", {kind: DataType(name).type_code for kind, name in _KINDS.items()}
)

_DEVICES = "CPU CUDA OpenCL Vulkan Metal VPI ROCM WebGPU Hexagon".split()
DLDeviceType = IntEnum(  # type: ignore[misc]
    "DLDeviceType",
    {f"kDL{name}": DEVICE_TYPES[name.lower()] for name in _DEVICES}
    | {"kDLCUDAHost": 3, "kDLROCMHost": 11, "kDLExtDev": 12, "kDLCUDAManaged": 13}
    | {"kDLOneAPI": 14, "kDLMAIA": 17, "kDLTrn": 18},
)


# Steps of TVM's lowering that pipelines list, and that leave nothing to do in rx


@makes_pass
def VMShapeLower(*, emit_err_ctx: bool = True) -> Pass:
    """rx's machine matches shapes itself. Its errors have context whatever `emit_err_ctx` is."""
    return Sequential([], name="VMShapeLower")


@makes_pass
def RewriteCUDAGraph() -> Pass:
    """TVM's acts only on a setting of the context, which rx refuses."""
    return Sequential([], name="RewriteCUDAGraph")


@makes_pass
def AttachExternModules(extern_modules: Sequence[object]) -> Pass:
    """Pipelines list it with no modules. Those that it could take need TVM's C++ runtime."""
    if extern_modules:
        raise UnsupportedError(
            "rx links no extern modules", "use `rx.register_func` and `nn.extern`"
        )
    return Sequential([], name="AttachExternModules")
