"""Small ONNX models written as text, and stock architectures as PyTorch exports them."""

import os
import warnings

import numpy as np
import pytest

import rx

on_request = pytest.mark.skipif(os.environ.get("RX_PRETRAINED") != "1", reason="RX_PRETRAINED=1")


def parse(text, opset=18, **initializers):
    """A model from ONNX's text syntax, without its header."""
    onnx = pytest.importorskip("onnx")
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def run(mod, *inputs):
    outputs = rx.run(mod, *inputs)
    return [np.asarray(o) for o in (outputs if isinstance(outputs, tuple) else [outputs])]


def operators(mod):
    """The operator of each call in `main`, in order."""
    values = [b.value for block in mod["main"].body.blocks for b in block.bindings]
    return [v.op.name.removeprefix("relax.") for v in values if isinstance(v, rx.Call)]


def export(case, path, dynamo):
    """Write a case of `support.models`, with its symbolic sizes, by one of PyTorch's exporters."""
    import torch

    pytest.importorskip("onnxscript" if dynamo else "onnx")
    options = {"dynamic_axes": case.dynamic_axes}
    if dynamo:
        options = {"dynamic_shapes": case.dynamic_shapes, "verbose": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            case.module, case.example, path, input_names=case.input_names, dynamo=dynamo, **options
        )
