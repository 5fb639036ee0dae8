"""The names of results, through passes and the command."""

from pathlib import Path

import numpy as np
import pytest

import rx
from rx.cli import main
from rx.script import I, R


@I.ir_module
class Module:
    @R.function(private=True)
    def parts(x: R.Tensor((2,), "float32")):
        R.func_attr({"output_names": ["a", "b", "c", "d"]})
        return (R.exp(x), R.sin(x)), R.cos(x), R.abs(x)

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        R.func_attr({"output_names": ["file", "a/b:0", "file"]})
        parts = Module.parts(x)
        return parts[0], parts[2]


def test_a_dropped_result_takes_its_name_along():
    parts = rx.transform.RemoveUnusedOutputs()(Module)["parts"]
    assert rx.analysis.output_names(parts) == ["a", "b", "d"]


@pytest.mark.parametrize("names", [["a"], "abc", ["a", "b", 3], ["a", "b", ""]])
def test_names_that_do_not_fit(names):
    with pytest.raises(rx.ArgumentError, match="each of 3 results"):
        rx.analysis.output_names(Module["main"].with_attr("output_names", names))


def test_the_command_prints_and_saves_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text(Module.script())
    np.save("x", np.float32([0, -1]))
    assert main("run m.py x.npy".split()) == main("run m.py x.npy -o y.npz".split()) == 0
    assert "a/b:0: float32 (2,)" in capsys.readouterr().out
    with np.load("y.npz") as saved:
        assert (saved.files, saved["file_"].tolist()) == (["file", "a/b:0", "file_"], [0, 1])
