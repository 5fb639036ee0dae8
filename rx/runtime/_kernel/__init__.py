"""Running kernels on NumPy, and the argument checks that native code shares."""

from rx.runtime._kernel._plan import run_kernel

__all__ = ["run_kernel"]
