import importlib

import numpy as np
import pytest
from support.scripts import parse

import rx

PARAMS = ", ".join(f'{name}: R.Tensor((4, 4), "float32")' for name in "xwb")


# The names are those that TVM 0.25 gives.
@pytest.mark.parametrize(
    ("library", "body", "operators"),
    [
        ("cublas", "y = R.nn.gelu(R.linear(x, w, b))", "permute_dims matmul add nn_gelu"),
        ("cublas", "y = R.matmul(x, w) + b + x", "matmul add"),
        ("cutlass", "y = R.matmul(x, w) + b + x", "matmul add add"),
        ("cutlass", "p = R.matmul(x, w); y = (p + b) * p", "matmul"),
        ("cublas", "p = R.matmul(x, w); q = p; y = q + b", "matmul"),
    ],
)
def test_a_library_takes_the_largest_match_that_leaks_nothing(tvm, library, body, operators):
    function = parse(f"with R.dataflow():\n    {body}; R.output(y)\nreturn y", PARAMS)
    before = rx.IRModule({"main": function})
    patterns = importlib.import_module(f"tvm.relax.backend.cuda.{library}")
    after = getattr(patterns, f"partition_for_{library}")(before)
    name = "_".join(["fused", *(f"relax_{op}" for op in operators.split()), library])
    assert after[name].attrs["Codegen"] == library
    args = np.random.default_rng(0).uniform(-1, 1, (3, 4, 4)).astype("float32")
    np.testing.assert_allclose(rx.run(after, *args), rx.run(before, *args))
