"""Real models as TVM prints them. They lie outside the repository, so tests skip without them."""

import json
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared_file(name):
    path = SHARED / name
    if not path.exists():
        pytest.skip("the shared material is absent")
    return path


def source(name):
    return shared_file(f"corpus/{name}.py").read_text()


def _record(name):
    return json.loads(shared_file(f"corpus/{name}.json").read_text())


def arguments(name):
    arrays = []
    for index, arg in enumerate(_record(name)["args"]):
        random = np.random.RandomState(index)
        draw = random.uniform if "float" in arg["dtype"] else random.randint
        arrays.append(np.asarray(draw(arg["low"], arg["high"], arg["shape"])).astype(arg["dtype"]))
    return arrays


def assert_reference_outputs(name, result):
    results = result if isinstance(result, (tuple, list)) else [result]
    for actual, expected in zip(results, _record(name)["outputs"], strict=True):
        actual = np.asarray(actual)
        assert (list(actual.shape), actual.dtype) == (expected["shape"], expected["dtype"])
        flat = actual.ravel()
        np.testing.assert_allclose(flat[:64], expected["sample"], rtol=1e-3, atol=2e-4)
        np.testing.assert_allclose(flat[-64:], expected["sample_last"], rtol=1e-3, atol=2e-4)
