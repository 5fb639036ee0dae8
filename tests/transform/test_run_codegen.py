"""Code generators that are written in Python."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from support.rules import program

import rx
from rx import transform
from rx.dpl import is_op, wildcard

EXAMPLE = Path(__file__).parents[2] / "examples/onnxruntime_backend.py"


def marked(compiler, factor):
    pattern = f"{compiler}.scale", is_op("relax.multiply")(wildcard(), wildcard())
    module = program("x[n]", f"R.negative(x * {factor})")
    return transform.FuseOpsByPattern([pattern], annotate_codegen=True)(module)


@rx.register_func("relax.ext.scaler")
def scaler(functions, options, constant_names):
    (factor,) = (constant.data.numpy() for constant in constant_names)
    return [lambda x, out: np.copyto(out, x * factor + options.get("offset", 0))]


def test_onnx_runtime_runs_the_subgraphs_of_the_example():
    pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    example = runpy.run_path(str(EXAMPLE))
    after = example["offload"](example["Model"])
    assert list(after.by_name) == ["main"] and "R.matmul" not in after.script()
    assert after.script().count("R.call_dps_packed") == 2
    built = rx.VirtualMachine(rx.build(after), rx.cpu())["main"]
    for rows in (1, 5):
        x, w = np.split(np.random.default_rng(0).standard_normal((rows + 8, 8), np.float32), [rows])
        expected = np.sort(np.maximum(x @ w + 0.5, 0)) @ w
        for result in (rx.run(after, x, w), built(x, w).numpy()):
            np.testing.assert_allclose(result, expected, atol=1e-4)


def test_modules_whose_functions_share_a_name_keep_their_own_code():
    modules = [
        transform.RunCodegen()(marked("scaler", 2)),
        transform.RunCodegen()(marked("scaler", 3)),
        transform.RunCodegen({"scaler": {"offset": 1}}, ["main"])(marked("scaler", 3)),
    ]
    assert [rx.run(module, np.float32([1])).item() for module in modules] == [-2, -3, -4]


def test_a_missing_or_wrong_generator_is_an_error():
    with pytest.raises(rx.Error, match="no code generator for 'absent'"):
        transform.RunCodegen()(marked("absent", 2))
    rx.register_func("relax.ext.silent", lambda *_: None)
    with pytest.raises(rx.Error, match="must return a list"):
        transform.RunCodegen()(marked("silent", 2))
