"""Running what `to_onnx` gives. Importing this skips the test file without ONNX Runtime."""

import numpy as np
import pytest

import rx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def flattened(value):
    if type(value) in (tuple, list):
        return [leaf for item in value for leaf in flattened(item)]
    return [value]


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_exported(mod, *arguments):
    """The flattened results of a module's ONNX model, which must pass the full check."""
    model = rx.export.to_onnx(mod)
    onnx.checker.check_model(model, full_check=True)
    feed = {}
    for info, value in zip(model.graph.input, flattened(arguments), strict=True):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        feed[info.name] = np.asarray(value, dtype)
    return session_of(model.SerializeToString()).run(None, feed)
