"""Running the node tests that ship in the `onnx` package."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import rx


def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def _data(case):
    """The model, with its inputs and outputs. Older releases of `onnx` keep them in files."""
    if case.model is not None:
        return case.model, *case.data_sets[0]
    model = onnx.load(f"{case.model_dir}/model.onnx")

    def tensors(kind, values):
        paths = (f"{case.model_dir}/test_data_set_0/{kind}_{i}.pb" for i in range(len(values)))
        return map(onnx.load_tensor, paths)

    return model, tensors("input", model.graph.input), tensors("output", model.graph.output)


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _compare(actual, expected, case):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, case)
        return
    actual, expected = np.asarray(actual), _array(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        # The 16-bit floats may be off by two units in the last place.
        rtol = max(case.rtol, {"bfloat16": 2**-6, "float16": 2**-9}.get(actual.dtype.name, 0))
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)


def refusal(case):
    """None if the case passes, or the message that refuses it. A wrong answer raises."""
    model, inputs, outputs = _data(case)
    try:
        mod = rx.frontend.onnx.from_onnx(model)
    except rx.UnsupportedError as error:
        return error.message
    assert rx.analysis.well_formed(mod)
    results, outputs = rx.run(mod, *map(_array, inputs)), list(outputs)
    _compare(results if len(outputs) > 1 else [results], outputs, case)
    return None
