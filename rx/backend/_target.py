"""Whether rx builds for a target: this machine, or a GPU in it."""

from __future__ import annotations

import platform
import sys

from rx.ir import TAGS, ArgumentError, Device, Target, UnknownNameError, UnsupportedError, suggest

# These name a target, or choose among ways to compute the same result.
_ADVICE = """
    cl-opt device fast-math fast-math-arcp fast-math-contract fast-math-ninf fast-math-nnan
    fast-math-nsz fast-math-reassoc jit keys libs mabi march mattr mcpu mfloat-abi model num-cores
    opt-level tag vector-width
""".split()
_GPU_LIMITS = "max_num_threads max_shared_memory_per_block max_threads_per_block".split()
# Beside those, these describe a GPU, and change no code.
_GPU_FACTS = """
    arch device image_base_address_alignment keys l2_cache_size_bytes libs max_function_args mcpu
    model registers_per_block tag texture_depth_limit texture_spatial_limit thread_warp_size
""".split()
GPU_TARGETS = "cuda", "opencl"
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "powerpc64le"}
_SYSTEMS = {
    "android": "android",
    "darwin": "darwin",
    "freebsd": "freebsd",
    "ios": "ios",
    "linux": "linux",
    "macos": "darwin",
    "mingw": "win32",
    "win": "win32",
}
_EXPORT = "export the module to TVM or ONNX (rx.export)"


def require_buildable(target: Target) -> None:
    if target.kind not in GPU_TARGETS:
        require_this_machine(target)
        return
    if target.tag.startswith("nvidia/") and target.arch is None:
        remedy = suggest(target.tag, TAGS) or 'name its architecture, as in "cuda -arch=sm_80"'
        raise UnknownNameError(f"rx knows no GPU {target.tag!r}", remedy)
    for key, value in target.attrs.items():
        if key not in (options := [*_GPU_LIMITS, *_GPU_FACTS]):
            raise UnknownNameError(f"rx knows no target option {key!r}", suggest(key, options))
        if key in _GPU_LIMITS and not (str(value).isdecimal() and int(value)):
            raise ArgumentError(f"the option {key!r} must be a positive integer, not {value!r}")
    if target.host is not None:
        require_this_machine(target.host)


def require_this_machine(target: Target) -> None:
    if Device(target.kind).type != "cpu":
        raise UnsupportedError(
            f"rx builds for the CPU, cuda and opencl; to run on {target.kind}, {_EXPORT}"
        )
    for key, value in target.attrs.items():
        if key == "mtriple" and not _is_this_machine(str(value)):
            raise UnsupportedError(f"rx builds for this machine; to run on {value}, {_EXPORT}")
        if key not in (options := [*_ADVICE, "mtriple"]):
            raise UnknownNameError(f"rx knows no target option {key!r}", suggest(key, options))
    if target.host is not None:
        require_this_machine(target.host)


def _is_this_machine(triple: str) -> bool:
    named, *parts = triple.lower().split("-")
    own = platform.machine().lower()
    systems = (system for part in parts for key, system in _SYSTEMS.items() if part.startswith(key))
    is_same_processor = _ARCHITECTURES.get(named, named) == _ARCHITECTURES.get(own, own)
    return is_same_processor and all(map(sys.platform.startswith, systems))
