"""Finding the first node at which a module differs from an ONNX model."""

import numpy as np
import pytest

import rx


def test_against_onnx(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")

    def model(last):
        return onnx.parser.parse_model(f"""
            <ir_version: 9, opset_import: ["" : 18]>
            g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {{1, 2}}> {{
                "/a/Mul_output_0" = Mul(x, w)
                "/b/Add_output_0" = Add("/a/Mul_output_0", w)
                "/b/Add_1_output_0" = {last}("/b/Add_output_0", x)
                y = Tanh("/b/Add_1_output_0")
            }}""")

    mod, x = rx.frontend.onnx.from_onnx(model("Add")), np.full((3, 2), 0.1, "float32")
    onnx.save(source := model("Add"), tmp_path / "m.onnx")
    found = rx.compare(mod, source, x)
    assert found and len(found.layers) == 4 and source == model("Add")
    assert rx.compare(mod, tmp_path / "m.onnx", x=x)
    assert rx.compare(mod, model("Sub"), x).first_difference == "/b/Add_1"
    with pytest.raises(rx.RunError, match="ONNX Runtime cannot run"):
        rx.compare(mod, source, x.astype("int32"))
