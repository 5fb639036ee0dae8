"""Running work in a process that the system ends if it takes too much memory or CPU time."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(map(str, (TESTS.parent, TESTS))),
    "OPENBLAS_NUM_THREADS": "1",  # Each of its threads reserves memory.
}


def run_capped(code, megabytes=1000, cpu_seconds=60):
    """What some Python code prints. The cap on time is there to end a hang, and is generous."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    caps = (
        "import resource\n"
        f"resource.setrlimit(resource.RLIMIT_AS, ({megabytes * 10**6},) * 2)\n"
        f"resource.setrlimit(resource.RLIMIT_CPU, ({cpu_seconds},) * 2)\n"
    )
    command = [sys.executable, "-u", "-c", caps + code]
    result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert result.returncode == 0, f"{result.stdout[-500:]}\n{result.stderr[-3000:]}"
    return result.stdout
