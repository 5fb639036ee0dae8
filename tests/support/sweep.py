"""The default run takes a slice of what is slow. `RX_SWEEP=1`, which CI sets, takes all of it."""

import os

import pytest

SWEEP = bool(os.environ.get("RX_SWEEP"))
in_sweep = pytest.mark.skipif(not SWEEP, reason="set RX_SWEEP=1")


def sliced(cases, count):
    """All the cases in a sweep, and otherwise the first few."""
    return list(cases)[: None if SWEEP else count]


def thinned(cases, step):
    """All the cases in a sweep, and otherwise one in every few."""
    return list(cases)[:: 1 if SWEEP else step]
