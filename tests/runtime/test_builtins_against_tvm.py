"""One script of calls gives the same under rx as it gave under TVM 0.25."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rx

SCRIPT = Path(__file__).parents[1] / "support" / "builtin_calls.py"
RECORDED = json.loads(Path(__file__).with_name("recorded_builtins.json").read_text())


@pytest.fixture(scope="module", params=["rx", "tvm"])
def outcomes(request):
    pytest.importorskip("llvmlite")
    command = [sys.executable, "-m", "rx.compat"]
    if request.param == "tvm":
        command = [os.environ.get("RX_TVM25") or pytest.skip("RX_TVM25 is not set"), "-I"]
    return json.loads(subprocess.check_output([*command, SCRIPT]))


def agree(found, expected):
    if isinstance(expected, dict):  # rx's errors are of several kinds at once.
        return isinstance(found, dict) and set(found["raises"]) >= set(expected["raises"])
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(agree, found, expected))
    return np.isclose(found, expected, atol=2e-4) if type(expected) is float else found == expected


def test_calls_give_the_same_values_and_errors(outcomes):
    assert outcomes.keys() == RECORDED.keys()
    pairs = {key: (outcomes[key], RECORDED[key]) for key in RECORDED if key != "exported"}
    assert {key: pair for key, pair in pairs.items() if not agree(*pair)} == {}


def test_the_methods_of_a_cache_export_the_same_calls(outcomes):
    found, expected = (rx.script.from_source(each["exported"]) for each in (outcomes, RECORDED))
    rx.ir.assert_structural_equal(found, expected)
