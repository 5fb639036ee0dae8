"""Runs of pytest that know nothing of this project's settings."""

import os
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

needs_the_plugin = pytest.mark.skipif(
    not entry_points(group="pytest11", name="rx.testing.plugin"), reason="rx is not installed"
)


def run_pytest(directory, tests, *options):
    (directory / "test_it.py").write_bytes(tests if isinstance(tests, bytes) else tests.encode())
    command = [sys.executable, "-m", "pytest", "-Werror", "--color=no", *options]
    # Only other packages' plugins are left out, since some import NumPy or take long.
    others = [point.name for point in entry_points(group="pytest11")]
    command += [f"-pno:{name}" for name in others if name != "rx.testing.plugin"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "RX_"))}
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
