import runpy
from pathlib import Path

import pytest

GENERATOR = Path(__file__).parents[2] / "docs" / "generate_tvm_names.py"


def test_the_manual_lists_what_is_absent_today(tvm):
    generator = runpy.run_path(str(GENERATOR))
    current = generator["PAGE"].read_text("utf-8")
    assert current == generator["page"](), "run `python docs/generate_tvm_names.py`"


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from tvm.relax.frontend.nn import SourceModule", "out of scope.*C.. runtime.*nn.extern"),
        ("from tvm.relax.frontend import nn; nn.ObjectModule", "out of scope"),
        ("from tvm.contrib import nvcc; nvcc.get_cuda_version()", "vendor's tools"),
        ("import tvm.relax.frontend.tflite", "convert the model to ONNX"),
        ("import tvm_ffi; tvm_ffi.register_object", "C.. runtime"),
        ("tvm.runtime.disco.Session", "one process"),
        ("tvm.tirx.transform.MakePackedAPI", "lowers kernels itself"),
        ("tvm.script.tirx.vscale", "fixed number of lanes"),
        ("tvm.runtime.save_param_dict", "rx.save"),
        ("tvm.nothing_like_it", "from-tvm.md"),
    ],
)
def test_an_absent_name_gives_advice(tvm, statement, advice):
    with pytest.raises((ImportError, AttributeError), match=f"(?s)rx has no .*{advice}"):
        exec(statement, {"tvm": tvm})
