"""Small kernels from text, and the two ways of running one."""

import functools
import textwrap

import pytest

from rx.backend._native import NativeKernel
from rx.runtime import run_kernel
from rx.script import from_source


def kernel(body, **params):
    """A kernel. Each parameter is a scalar's dtype, or a buffer such as "float32[n, 4]"."""
    header, prologue = [], ["n = T.int64()", "m = T.int64()", "p = T.int64()"]
    for name, declared in params.items():
        dtype, bracket, shape = declared.rstrip("]").partition("[")
        header.append(f"{name}_: T.handle" if bracket else f"{name}: T.{dtype}")
        if bracket:
            prologue.append(f"{name} = T.match_buffer({name}_, [{shape}], {dtype!r})")
    lines = [*prologue, *textwrap.dedent(body).strip().splitlines()]
    return from_source(f"@T.prim_func\ndef f({', '.join(header)}):\n    " + "\n    ".join(lines))


def run_reference(func, *args):
    return run_kernel(func, args)


@functools.lru_cache(maxsize=1)
def _native(func):
    """Kept between calls, as an executable keeps it."""
    return NativeKernel(func, checked=True)


def run_native(func, *args):
    """Run as machine code, and fail if the kernel had to fall back."""
    pytest.importorskip("llvmlite")
    native = _native(func)
    result = native(args)
    assert not native.fallback
    return result


on_both = pytest.mark.parametrize("run", [run_reference, run_native], ids=["reference", "native"])
