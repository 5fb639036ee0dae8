"""Running the test cases that ship in `onnx`. Importing this skips the test file without it."""

import re
import warnings
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import rx

onnx = pytest.importorskip("onnx")
# Before, some expected values contradict the specification, such as those of QLinearMatMul.
with_corrected_oracles = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() < 29, reason="it needs onnx 1.24"
)


@cache
def load_cases(kind="node"):
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind=kind)


def _data(case):
    """The model, with its inputs and outputs. Older releases of `onnx` keep them in files."""
    if case.model is not None:
        return case.model, *case.data_sets[0]
    model = onnx.load(f"{case.model_dir}/model.onnx")

    def tensors(kind):
        paths = Path(case.model_dir).glob(f"test_data_set_0/{kind}_*.pb")
        return map(onnx.load_tensor, sorted(paths, key=lambda path: (len(path.name), path.name)))

    return model, tensors("input"), tensors("output")


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _is_within_tolerance(actual, expected, case):
    """False if a result is off by no more than rounding. One that is further off raises."""
    if isinstance(expected, list):
        verdicts = [
            _is_within_tolerance(*pair, case) for pair in zip(actual, expected, strict=True)
        ]
        return all(verdicts)
    actual, expected = np.asarray(actual), _array(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    dtype, pair = rx.DataType(actual.dtype), (actual.astype(float), expected.astype(float))
    if not dtype.is_float:
        np.testing.assert_array_equal(actual, expected)
        return True
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6 if dtype == "bfloat16" else 0)
    if np.allclose(*pair, rtol, case.atol, equal_nan=True):
        return True
    # Some cases ask for more digits than their own graph keeps.
    largest = np.abs(pair[1][np.isfinite(pair[1])]).max(initial=0)
    unit = float(ml_dtypes.finfo(actual.dtype).eps) * largest if dtype.bits >= 16 else 0
    np.testing.assert_allclose(*pair, rtol, unit)
    return False


def _without_undefined(case, inputs, outputs):
    """A float that an integer cannot hold has no defined cast, and releases expect other ones."""
    if not re.match(r"test_cast(like)?_FLOAT(16)?_to_U?INT", case.name):
        return inputs, outputs
    x, y = inputs[0], _array(outputs[0])
    limits = ml_dtypes.iinfo(y.dtype)
    is_held = (x >= limits.min) & (x <= limits.max)
    return [x * is_held, *inputs[1:]], [(y.astype(int) * is_held).astype(y.dtype)]


def outcome(case):
    """Whether a case is "passed", "rounded", "random" or "refused". A wrong answer raises."""
    model, inputs, outputs = _data(case)
    try:
        mod = rx.frontend.onnx.from_onnx(model)
    except rx.UnsupportedError as error:
        names = [node.op_type for node in model.graph.node]
        names += [f"`{value.name}`" for value in model.graph.input]
        assert any(name in error.message for name in names), error.message
        return "refused"
    assert rx.analysis.well_formed(mod)
    inputs, outputs = _without_undefined(case, list(map(_array, inputs)), list(outputs))
    results = rx.run(mod, *inputs)
    if "bernoulli" in case.name:  # What it expects is one draw, of an unseeded generator.
        expected = _array(outputs[0])
        assert (results.shape, results.dtype) == (expected.shape, expected.dtype)
        return "random"
    is_close = _is_within_tolerance(results if len(outputs) > 1 else [results], outputs, case)
    return "passed" if is_close else "rounded"
