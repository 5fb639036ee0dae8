"""What kernels for a GPU may count on, by its kind or its tag."""

from __future__ import annotations

from typing import Any

_NAMES = "max_num_threads", "thread_warp_size", "max_shared_memory_per_block"
_BY_KIND = {
    "cuda": (1024, 32, 48 << 10),
    "nvptx": (1024, 32, 48 << 10),
    "rocm": (256, 64, 64 << 10),
    "metal": (256, 16, 32 << 10),
    **dict.fromkeys(("opencl", "vulkan", "webgpu"), (256, 1, 16 << 10)),
}
GPU_KINDS = frozenset(_BY_KIND)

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


def limits_of(kind: str, tag: str) -> dict[str, Any]:
    limits: dict[str, Any] = dict(zip(_NAMES, _BY_KIND.get(kind, ()), strict=False))
    if tag in TAGS:
        limits["arch"] = TAGS[tag]
        limits["max_threads_per_block"] = limits.get("max_num_threads")
        limits["registers_per_block"] = (32 if TAGS[tag] in _HALF_THE_REGISTERS else 64) << 10
    return limits
