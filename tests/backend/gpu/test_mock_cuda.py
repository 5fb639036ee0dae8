"""The tests of "cuda", with NVIDIA's driver mocked."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.sweep import in_sweep

import rx

HERE = Path(__file__).parent


@in_sweep
def test_the_tests_of_cuda_pass_on_a_mock_of_the_driver():
    pytest.importorskip("cuda.bindings")
    if sys.platform != "linux" or not shutil.which("c++") or rx.cuda().exist:
        pytest.skip("the mock is for Linux with a C++ compiler, and without a GPU")
    chosen = (
        "-p",
        "support.mock_cuda",
        "-k",
        "cuda and not (mock or opencl or functions or uint8 or int16)",
    )
    paths = os.pathsep.join(map(str, HERE.parents[1:3]))
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rs", HERE, *chosen],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0 and "there is no cuda" not in run.stdout, run.stdout + run.stderr
