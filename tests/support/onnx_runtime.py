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


def _through_float32(graph):
    """Cast at the edges of a graph, since ONNX Runtime cannot exchange small floats with NumPy."""
    kinds = onnx.TensorProto
    small = [kind for name, kind in kinds.DataType.items() if name.startswith(("BFLOAT", "FLOAT8"))]
    for info in [*graph.input, *graph.output]:
        if (kind := info.type.tensor_type.elem_type) in small:
            inner, info.name = info.name, f"{info.name}.float32"
            info.type.tensor_type.elem_type = kinds.FLOAT
            if info in graph.input:
                exactly = {} if kind == kinds.BFLOAT16 else {"saturate": 0}
                cast = onnx.helper.make_node("Cast", [info.name], [inner], to=kind, **exactly)
                graph.node.insert(0, cast)
            else:
                graph.node.append(
                    onnx.helper.make_node("Cast", [inner], [info.name], to=kinds.FLOAT)
                )


def run_model(model, *arguments):
    """The results of a ModelProto in ONNX Runtime."""
    feed = {}
    for info, value in zip(model.graph.input, flattened(arguments), strict=False):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        feed[info.name] = np.asarray(value, dtype)
    return session_of(model.SerializeToString()).run(None, feed)


def run_exported(mod, *arguments):
    """The flattened results of a module's ONNX model, which must pass the full check."""
    model = rx.export.to_onnx(mod)
    onnx.checker.check_model(model, full_check=True)
    assert len(model.graph.input) == len(flattened(arguments))
    _through_float32(model.graph)
    return run_model(model, *arguments)
