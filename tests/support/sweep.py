"""The default run takes a slice of what is slow. `RX_SWEEP=1`, which CI sets, takes all of it."""

import os

import pytest

SWEEP = bool(os.environ.get("RX_SWEEP"))
in_sweep = pytest.mark.skipif(not SWEEP, reason="set RX_SWEEP=1")
