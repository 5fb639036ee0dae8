"""Devices and targets. Some only stand in programs that rx carries, and never run here."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, ClassVar

from rx._late import late
from rx.ir._dtype import INT64
from rx.ir._errors import ArgumentError, KindError, UnsupportedError, suggest
from rx.ir._exact import exact_number
from rx.ir._node import Node

__all__ = [
    "Device",
    "DummyGlobalInfo",
    "GlobalInfo",
    "Target",
    "VDevice",
    "cpu",
    "cuda",
    "device",
    "opencl",
]

# DLPack's codes, by the names of devices and of the targets that run on them.
DEVICE_TYPES = {
    "cpu": 1,
    "llvm": 1,
    "c": 1,
    "cuda": 2,
    "nvptx": 2,
    "opencl": 4,
    "vulkan": 7,
    "metal": 8,
    "vpi": 9,
    "rocm": 10,
    "ext_dev": 12,
    "webgpu": 15,
    "hexagon": 16,
}
_VENDORS = {"nvidia": "cuda", "apple": "metal"}  # As in the tag "nvidia/nvidia-a100".


def _attribute(name: str, doc: str) -> property:
    """What a GPU tells of itself. As in TVM, it is None for the CPU."""

    def read(self: Device) -> Any:
        return None if self.type == "cpu" else getattr(late.driver_of(self).attributes, name)

    return property(read, doc=doc)


class Device(Node):
    """A physical device."""

    __slots__ = ("device_type", "index")
    device_type: int
    index: int
    # TVM's users read this table. The first name of a code is the device's.
    _DEVICE_TYPE_TO_NAME: ClassVar = {code: name for name, code in reversed(DEVICE_TYPES.items())}

    def __init__(self, device_type: int | str, index: int = 0) -> None:
        if isinstance(device_type, str):
            device_type = DEVICE_TYPES[_known_kind(device_type)]
        self._init(device_type=device_type, index=exact_number(index, INT64, "a device's index"))

    @property
    def type(self) -> str:
        """The name of the device's type, such as "cpu"."""
        return self._DEVICE_TYPE_TO_NAME.get(self.device_type, str(self.device_type))

    @property
    def exist(self) -> bool:
        """Whether rx can run on the device."""
        try:
            return self.type == "cpu" or bool(late.driver_of(self))
        except UnsupportedError:
            return False

    @property
    def is_emulated(self) -> bool:
        """Whether the CPU stands in for the device."""
        return self.type != "cpu" and self.exist and late.driver_of(self).is_emulated

    device_name = _attribute("device_name", "The name of the model.")
    compute_version = _attribute("compute_version", 'Of CUDA\'s architecture, or OpenCL: "7.5".')
    max_threads_per_block = _attribute("max_threads_per_block", "Over all three axes.")
    max_thread_dimensions = _attribute("max_thread_dimensions", "The most threads along each axis.")
    max_shared_memory_per_block = _attribute("max_shared_memory_per_block", "In bytes.")
    warp_size = _attribute("warp_size", "The threads that run in step.")
    multi_processor_count = _attribute("multi_processor_count", "The units that run blocks.")
    max_clock_rate = _attribute("max_clock_rate", "In kHz.")
    total_global_memory = _attribute("total_global_memory", "In bytes.")

    def dlpack_device_type(self) -> int:
        return self.device_type

    def sync(self) -> None:
        """Wait for the device's work. Work on the CPU is done when its call returns."""
        if self.type != "cpu":
            late.driver_of(self).sync()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.device_type, self.index))

    def __repr__(self) -> str:
        return f"{self.type}:{self.index}"


def device(device_type: int | str, index: int = 0) -> Device:
    """The device with a name ("cpu", "cuda:1"), a target's name ("llvm") or a DLPack code."""
    if isinstance(device_type, str):
        device_type, _, number = device_type.partition(" ")[0].partition(":")
        if number and not number.isdecimal():
            raise ArgumentError(f"{number!r} is no index of a device", 'write one as in "cpu:0"')
        index = int(number) if number else index
    return Device(device_type, index)


def cpu(dev_id: int = 0) -> Device:
    """The host's processor."""
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    """An NVIDIA GPU."""
    return Device("cuda", dev_id)


def opencl(dev_id: int = 0) -> Device:
    """An OpenCL device. GPUs come before other kinds."""
    return Device("opencl", dev_id)


def as_device(device: object, mem_scope: str | None = None) -> Device:
    """The device that an argument names, which is the CPU if it is None."""
    if not isinstance(device, (Device, type(None))):
        raise KindError(f"expected a device, got {device!r}", "pass `rx.runtime.cpu()`")
    if mem_scope not in (None, "", "global"):
        raise UnsupportedError(f'tensors are only in "global" memory, not in {mem_scope!r}')
    return device or cpu()


def require_cpu(device: object) -> None:
    if as_device(device).type != "cpu":
        raise UnsupportedError(
            f"this was built for the CPU, and cannot run on {device}",
            'build it for the target "cuda" or "opencl"',
        )


# What kernels for a GPU may count on, by its kind or its tag.
_LIMITS = "max_num_threads", "thread_warp_size", "max_shared_memory_per_block"
_BY_KIND = {
    "cuda": (1024, 32, 48 << 10),
    "nvptx": (1024, 32, 48 << 10),
    "rocm": (256, 64, 64 << 10),
    "metal": (256, 16, 32 << 10),
    **dict.fromkeys(("opencl", "vulkan", "webgpu"), (256, 1, 16 << 10)),
}

# NVIDIA's models by architecture. All give a block what the kind does, unless it asks for more.
_MODELS = {
    "sm_35": "geforce-gtx-780 geforce-gtx-780-ti geforce-gtx-titan tesla-k20 tesla-k40",
    "sm_37": "tesla-k80",
    "sm_50": "geforce-gtx-750 geforce-gtx-750-ti geforce-gtx-950m geforce-gtx-960m",
    "sm_52": """geforce-gtx-950 geforce-gtx-960 geforce-gtx-970 geforce-gtx-980 geforce-gtx-980-ti
        geforce-gtx-titan-x quadro-m4000 quadro-m5000 quadro-m6000 tesla-m40 tesla-m60""",
    "sm_53": "jetson-nano jetson-tx1 tegra-x1",
    "sm_60": "quadro-gp100 tesla-p100",
    "sm_61": """geforce-gtx-1050 geforce-gtx-1060 geforce-gtx-1070 geforce-gtx-1070-ti
        geforce-gtx-1080 geforce-gtx-1080-ti nvidia-titan-x nvidia-titan-xp quadro-p1000
        quadro-p2000 quadro-p4000 quadro-p5000 quadro-p6000 tesla-p4 tesla-p40""",
    "sm_62": "jetson-tx2",
    "sm_70": "nvidia-titan-v nvidia-v100 quadro-gv100",
    "sm_72": "jetson-agx-xavier",
    "sm_75": """geforce-rtx-2060 geforce-rtx-2070 geforce-rtx-2080 geforce-rtx-2080-ti nvidia-t4
        nvidia-titan-rtx quadro-rtx-4000 quadro-rtx-5000 quadro-rtx-6000 quadro-rtx-8000""",
    "sm_80": "nvidia-a100 nvidia-a30",
    "sm_86": """geforce-rtx-3060 geforce-rtx-3070 geforce-rtx-3070-ti geforce-rtx-3080
        geforce-rtx-3080-ti geforce-rtx-3090 geforce-rtx-3090-ti nvidia-a10 nvidia-a10g nvidia-a16
        nvidia-a2 nvidia-a40 rtx-a6000""",
    "sm_87": "jetson-agx-orin-32gb jetson-agx-orin-64gb jetson-orin-nano",
    "sm_89": "geforce-rtx-4090",
    "sm_90a": "nvidia-h100",
    "sm_100a": "nvidia-b100",
    "sm_120": "geforce-rtx-5060-ti",
}
TAGS = {f"nvidia/{model}": arch for arch, models in _MODELS.items() for model in models.split()}
_HALF_THE_REGISTERS = "sm_53", "sm_62"


def _limits_of(kind: str, tag: str) -> dict[str, Any]:
    limits: dict[str, Any] = dict(zip(_LIMITS, _BY_KIND.get(kind, ()), strict=False))
    if tag in TAGS:
        limits["arch"] = TAGS[tag]
        limits["max_threads_per_block"] = limits.get("max_num_threads")
        limits["registers_per_block"] = (32 if TAGS[tag] in _HALF_THE_REGISTERS else 64) << 10
    return limits


class TargetKind(str):
    """The name of a target's code generator."""

    @property
    def name(self) -> str:
        return str(self)


class _Options(dict[str, Any]):
    """What a target was given. Its limits can be looked up too, and are not stored."""

    limits: dict[str, Any]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self.limits

    def __missing__(self, key: str) -> Any:
        return self.limits[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self.limits.get(key, default))


def _option(name: str) -> property:
    def read(self: Target) -> Any:
        value = self.attrs.get(name)
        return int(value) if isinstance(value, str) and value.isdecimal() else value

    return property(read, doc=f"The option {name!r}, or None.")


class Target(Node):
    """What code is generated for: "llvm", "cuda -arch=sm_80", or a dict with a "kind"."""

    __slots__ = ("kind", "attrs", "host")
    kind: TargetKind
    attrs: dict[str, Any]
    host: Target | None

    def __init__(self, target: str | Mapping[str, Any] | Target, host: Any = None) -> None:
        if isinstance(target, Target):
            target = target.export()
        if isinstance(target, str):
            kind, *flags = target.split() or [""]
            if (vendor := kind.partition("/")[0]) in _VENDORS:
                kind, flags = _VENDORS[vendor], [f"tag={kind}", *flags]
            options = (flag.lstrip("-").partition("=") for flag in flags)
            target = {"kind": kind} | {key: value or True for key, _, value in options}
        if not isinstance(target, Mapping):
            raise KindError(f"expected a target, got {target!r}", 'write one such as "llvm"')
        attrs = {k: tuple(v) if isinstance(v, list) else v for k, v in dict(target).items()}
        kind = _known_kind(str(attrs.pop("kind", "")))
        host = attrs.pop("host", None) if host is None else host
        self._init(kind=kind, attrs=attrs, host=host and Target(host))

    def _derive(self) -> None:
        object.__setattr__(self, "kind", TargetKind(self.kind))
        limits = _limits_of(self.kind, self.tag)
        object.__setattr__(self, "attrs", options := _Options(self.attrs))
        options.limits = limits

    def export(self) -> dict[str, Any]:
        """The dict that makes an equal target."""
        host = {"host": self.host.export()} if self.host else {}
        return {"kind": str(self.kind), **self.attrs, **host}

    def get_target_device_type(self) -> int:
        return DEVICE_TYPES[self.kind]

    @property
    def keys(self) -> tuple[str, ...]:
        """The families that the target belongs to."""
        kind = str(self.kind)
        usual = (kind, "gpu") if kind in _BY_KIND else (Device(kind).type,)
        return tuple(self.attrs.get("keys", usual))

    @property
    def tag(self) -> str:
        return str(self.attrs.get("tag", ""))

    arch, max_num_threads = _option("arch"), _option("max_num_threads")
    max_shared_memory_per_block = _option("max_shared_memory_per_block")
    thread_warp_size = _option("thread_warp_size")

    def with_host(self, host: Any = None) -> Target:
        return Target({"kind": self.kind, **self.attrs}, host)

    @staticmethod
    def from_device(dev: Device | str) -> Target:
        """The target that describes a device, with the limits that the device reports."""
        dev = device(dev) if isinstance(dev, str) else as_device(dev)
        if dev.type == "cpu":
            return Target("llvm")
        limits = {
            "max_num_threads": dev.max_threads_per_block,
            "max_threads_per_block": dev.max_threads_per_block,
            "max_shared_memory_per_block": dev.max_shared_memory_per_block,
            "thread_warp_size": dev.warp_size,
        }
        if dev.type == "cuda":
            limits["arch"] = f"sm_{dev.compute_version.replace('.', '')}"
        return Target({"kind": dev.type, **limits})

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """That of the innermost `with target:`, which `build` takes if it is given none."""
        if not (allow_none or _open_targets.get()):
            raise ArgumentError("there is no current target", 'open one: `with Target("llvm"):`')
        return next(reversed(_open_targets.get()), None)

    def __enter__(self) -> Target:
        _open_targets.set((*_open_targets.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _open_targets.set(_open_targets.get()[:-1])


_open_targets: ContextVar[tuple[Target, ...]] = ContextVar("open_targets", default=())


def _known_kind(kind: str) -> str:
    if kind not in DEVICE_TYPES:
        remedy = suggest(str(kind), DEVICE_TYPES) or f"use one of {', '.join(DEVICE_TYPES)}"
        raise ArgumentError(f"unknown device or target {kind!r}", remedy)
    return kind


class GlobalInfo(Node):
    """Something that a module declares once and its functions refer to."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        from rx.ir._equal import structural_equal

        return structural_equal(self, other)

    def __hash__(self) -> int:
        return hash(type(self))


class DummyGlobalInfo(GlobalInfo):
    """A global info with no content."""

    __slots__ = ()

    def __init__(self) -> None:
        self._init()


class VDevice(GlobalInfo):
    """A virtual device: where a tensor is meant to live."""

    __slots__ = ("target", "vdevice_id", "memory_scope")
    target: Target | None
    vdevice_id: int
    memory_scope: str

    def __init__(
        self, target: Any = None, vdevice_id: int = 0, memory_scope: str = "global"
    ) -> None:
        target = None if target is None else Target(target)
        number = exact_number(vdevice_id, INT64, "`vdevice_id`")
        self._init(target=target, vdevice_id=number, memory_scope=str(memory_scope))
