"""Without the packages that a browser lacks, only the features that need them refuse."""

import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys

sys.modules.update(ml_dtypes=None, safetensors=None, llvmlite=None)

import numpy as np
import pytest

import rx
from rx.script import R, T

@R.function
def main(x: R.Tensor(("n",), "float16")):
    return R.nn.softmax(x * 0.1)

@R.function
def narrow(x: R.Tensor(("n",), "float32")):
    return x.astype("bfloat16")

module = rx.IRModule.from_expr(main)
rx.testing.assert_same_results(rx.get_pipeline("zero")(module), module, trials=4)
assert rx.VirtualMachine(rx.build(module), rx.cpu())["main"](np.ones(2, "float16")).shape == (2,)
assert T.max_value("float16").value == 65504
rx.testing.assert_round_trip(narrow)
layer = rx.nn.Linear(1, 1, bias=False)
layer.load_state_dict({"weight": np.float32([[3]])})
assert layer(np.float32([[2]])) == 6

for refused, message in [
    (lambda: narrow([1.0]), "an array of bfloat16 needs ml_dtypes"),
    (lambda: rx.save(module, "saved.rx"), "saving a module needs safetensors"),
    (lambda: rx.load("saved.rx"), "loading a module needs safetensors"),
    (lambda: layer.load_state_dict("weights"), "a file of weights needs safetensors"),
]:
    with pytest.raises(rx.MissingExtraError, match=message):
        refused()
"""


def test_only_what_needs_them_refuses(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "program.py"], cwd=tmp_path, env=environment, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["program.py"]
