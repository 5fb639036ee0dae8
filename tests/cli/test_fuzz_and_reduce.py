import shlex
import sys
import tempfile
from pathlib import Path
from runpy import run_path

import pytest

import rx
from rx.cli import main

PASSES = """
import rx

class Wrong(rx.Rewriter):
    def visit_call_(self, call):
        call = super().visit_call_(call)
        return call.args[0] if getattr(call.op, "name", "") == "relax.abs" else call

wrong = rx.transform.function_pass(lambda f, mod, _: Wrong(mod).rewrite(f), 0, "wrong")
calls = []

def interrupted(mod):
    calls.append(mod)
    if len(calls) == 8:
        raise KeyboardInterrupt
    return wrong(mod)
"""
SCRIPT = """
@R.function
def main(x: R.Tensor(("n", 3), "float32")):
    return R.tanh(R.exp(R.abs(R.sin(R.sin(x)))) + x)
"""


@pytest.fixture(autouse=True)
def files(rx_, tmp_path, monkeypatch):
    Path("it's.py").write_text(PASSES)
    Path("f.py").write_text(SCRIPT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_clean_run_and_an_idle_one(rx_):
    code, out, _ = rx_("fuzz DeadCodeElimination --programs 10")
    assert code == 0 and "of 10 programs" in out
    code, out, _ = rx_("fuzz Normalize --programs 10")
    assert code == 1 and "idle" in out


@pytest.mark.parametrize("passes", ["it's.py:wrong", "Normalize,it's.py:wrong"])
def test_a_failure_becomes_a_test(rx_, passes):
    code, _, err = rx_(f"fuzz {passes} f.py -o test_it.py")
    assert code == 1 and "program 1 of seed 0" in err
    (test,) = (value for name, value in run_path("test_it.py").items() if name.startswith("test_"))
    with pytest.raises(rx.transform.VerificationError):
        test()


def test_reducing_by_passes(rx_):
    code, out, err = rx_("reduce f.py -p it's.py:wrong")
    assert code == 0 and "R.abs" in out and "6 bindings became 1" in err


def test_an_interrupted_reduction_writes_its_best(rx_):
    assert rx_("reduce f.py -p it's.py:interrupted -o small.py")[0] == 130
    assert "R.abs" in (text := Path("small.py").read_text()) and "R.tanh" not in text


def test_reducing_by_a_command(capsys):
    check = "import sys; text = open(sys.argv[1]).read(); 1 / ('R.exp' not in text); [][0]"
    assert main(["reduce", "f.py", "--command", shlex.join([sys.executable, "-Sc", check])]) == 0
    out, err = capsys.readouterr()
    assert "R.exp" in out and "became 1" in err


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("fuzz Normalise", 2, "Normalize"),
        ("fuzz it's.py:wrung", 2, "wrong"),
        ("fuzz missing.py:wrong", 2, "cannot read"),
        ("fuzz Normalize --seconds 0", 2, "above 0"),
        ("fuzz Normalize -o f.py", 2, "a new .py file"),
        ("reduce f.py", 2, "either"),
        ("reduce f.py -p Normalize -o f.py", 2, "would replace"),
        ("reduce f.py -p Normalize", 1, "does not fail"),
        ("reduce f.py --command ./missing", 2, "cannot run"),
    ],
)
def test_mistakes(rx_, line, code, message):
    found, _, err = rx_(line)
    assert found == code and message in err
    assert Path("f.py").read_text() == SCRIPT
