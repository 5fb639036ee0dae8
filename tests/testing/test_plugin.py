"""The plugin, in runs of pytest that know nothing of this project's settings."""

import re

from support.pytest_runs import needs_the_plugin, run_pytest

pytestmark = needs_the_plugin

PROLOGUE = """
import rx
from rx.script import R

@R.function(private=True)
def left(x: R.Tensor((4,), "float32")):
    a = R.exp(x)
    b = R.sin(a)
    return R.tanh(b)

@R.function(private=True)
def right(y: R.Tensor((4,), "float32")):
    c = R.abs(y)
    d = R.sin(c)
    return R.cos(d)
"""
FAILURES = """
def test_mismatch():
    rx.testing.assert_transforms(rx.transform.Normalize(), left, right)

def test_script():
    @R.function
    def f(x: R.Tensor((4, 5), "float32")):
        return R.matmul(x, x)

def test_operator():
    assert R.Tensor((4, 5)) == R.Tensor((4, 6))

def test_identity():
    assert left == rx.script.from_source(left.script())

def test_other():
    rx.transform.module_pass(lambda mod, ctx: 1 / 0, opt_level=0)(rx.IRModule())
"""


def test_start_up_loads_next_to_nothing(tmp_path):
    tests = """
import sys
def test_modules():
    loaded = {name for name in sys.modules if name.partition(".")[0] in ("rx", "numpy")}
    assert loaded == {"rx", "rx._lazy", "rx.testing", "rx.testing._update", "rx.testing.plugin"}
"""
    finished = run_pytest(tmp_path, tests)
    assert finished.returncode == 0, finished.stdout


def test_reports(tmp_path):
    output = run_pytest(tmp_path, PROLOGUE + FAILURES, "-rN").stdout
    _, *parts = re.split(r"_+ test_(\w+) _+\n", output)
    reports = dict(zip(parts[::2], parts[1::2], strict=True))
    own_frame = re.compile(r"rx[/\\]\w+[/\\]\w+\.py:\d+")
    assert [name for name, report in reports.items() if own_frame.search(report)] == ["other"]

    diff = reports["mismatch"].partition("structural diff")[2]
    assert re.findall(r"^([-+]) .* = R\.(\w+)", diff, re.M) == [
        ("-", "exp"),
        ("+", "abs"),
        ("-", "tanh"),
        ("+", "cos"),
    ]
    assert reports["script"].endswith("test_it.py:23: ShapeError\n")
    assert "dimension 1 is `5` on the left, but `6`" in reports["operator"]
    assert "use `rx.assert_structural_equal`" in reports["identity"]


def test_the_flag_writes_only_the_files_that_need_it(tmp_path):
    tests = """
import pytest
@pytest.mark.parametrize("name", ["new/missing", "stale", "damaged", "same"])
def test_file(name):
    rx.testing.assert_matches_file(left, f"{name}.py")
"""
    same, _, stale = PROLOGUE.rpartition("@R.function")
    (tmp_path / "same.py").write_text(same)
    (tmp_path / "stale.py").write_text(f"@R.function{stale}")
    (tmp_path / "damaged.py").write_bytes(b"\xff(")
    assert "4 passed" in run_pytest(tmp_path, PROLOGUE + tests, "--rx-update").stdout
    assert (tmp_path / "same.py").read_text() == same
    for name in ("new/missing", "stale", "damaged"):
        assert "= R.tanh(b)" in (tmp_path / f"{name}.py").read_text()
