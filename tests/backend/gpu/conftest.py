import pytest
from support.gpus import device_for

import rx


@pytest.fixture(params=["opencl", "cuda"])
def real(request):
    """A device that runs C."""
    with rx.emulate_gpu(False):
        yield device_for(request.param)


@pytest.fixture(params=["opencl", "cuda", "emulated"])
def gpu(request):
    if request.param == "emulated":
        pytest.importorskip("llvmlite")
    with rx.emulate_gpu(request.param == "emulated"):
        yield device_for(request.param)
