"""Oclgrind, which simulates an OpenCL device, finds faults in the kernels that `rx.run` does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.faulty_threads import CASES, INPUT, kernel_for
from support.sweep import in_sweep
from support.threads import fault_in

REPORTS = {"data race": "race", "divergence": "barrier", "Uninitialized": "unwritten"}


@pytest.fixture(scope="module")
def verdicts():
    """By name, what Oclgrind reported and the result."""
    if not os.environ.get("RX_NEEDS_OPENCL"):
        pytest.importorskip("pyopencl")
        if not shutil.which("oclgrind"):
            pytest.skip("Oclgrind is not installed")
    options = ["--data-races", "--uninitialized", "--max-errors", "100000"]
    command = ["oclgrind", *options, sys.executable, "-m", "support.faulty_threads"]
    tests = Path(__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": str(tests.parent), "PYOPENCL_NO_CACHE": "1"}
    done = subprocess.run(command, cwd=tests, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    reports = [part.split("\n", 1)[1] for part in done.stderr.split("@@")[1:]]
    return dict(zip(CASES, zip(reports, done.stdout.splitlines(), strict=True), strict=True))


@in_sweep
@pytest.mark.parametrize("name", CASES)
def test_both_find_the_same(name, verdicts):
    report, result = verdicts[name]
    fault = fault_in(kernel_for(name), np.int32(INPUT), b := np.zeros(16, "int32"))
    if fault is None:
        assert (report, result.split()) == ("", list(map(str, b)))
    else:  # Oclgrind goes on after a fault, and may find that others follow from it.
        assert fault in {kind for words, kind in REPORTS.items() if words in report}
