"""Whether a target describes the machine that rx builds for, which is this one."""

from __future__ import annotations

import platform
import sys

from rx.ir import Device, Target, UnknownNameError, UnsupportedError, suggest

# These name a target, or choose among ways to compute the same result.
_ADVICE = """
    cl-opt device fast-math fast-math-arcp fast-math-contract fast-math-ninf fast-math-nnan
    fast-math-nsz fast-math-reassoc jit keys libs mabi march mattr mcpu mfloat-abi model num-cores
    opt-level tag vector-width
""".split()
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


def require_this_machine(target: Target) -> None:
    if not Device(target.kind).exist:
        raise UnsupportedError(f"rx builds for the CPU; to run on {target.kind}, {_EXPORT}")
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
