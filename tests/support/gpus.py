"""The GPUs that tests run on, and running a kernel on one."""

from importlib.util import find_spec

import numpy as np
import pytest
from support.sweep import SWEEP

import rx


def device_for(kind):
    """Without an NVIDIA GPU, test_mock_cuda.py runs the tests of "cuda"."""
    device = rx.opencl() if kind == "opencl" else rx.cuda()
    if not device.exist:
        pytest.skip(f"there is no {device}")
    return device


def build(mod, device, **options):
    """With OpenCL in a sweep, NVRTC must accept the other dialect too."""
    if SWEEP and device.type == "opencl" and find_spec("cuda"):
        rx.build(mod, "cuda", **options).source("ptx")
    return rx.build(mod, device.type, **options)


def call(kernel, device, *args):
    """Run on copies of NumPy's arrays, and copy them back even after an error."""
    values = [rx.runtime.tensor(x, device) if isinstance(x, np.ndarray) else x for x in args]
    try:
        return kernel(*values)
    finally:
        for arg, value in zip(args, values, strict=True):
            if value is not arg:
                arg[...] = value.numpy()
