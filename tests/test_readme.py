"""The README's example is `docs/first.py`, and does what the README shows."""

import ast
import re
import runpy
from pathlib import Path

import pytest

import rx

ROOT = Path(__file__).parents[1]
README, FIRST = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/first.py"))
EXAMPLE, TEST = re.findall(r"^```python\n(.*?)^```", README, re.S | re.M)
OUTPUT, ERROR = re.findall(r"^```text\n(.*?)^```", README, re.S | re.M)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(code):
        (path := Path("docs/first.py")).parent.mkdir()
        path.write_text(code, "utf-8")
        return runpy.run_path(path.as_posix())

    monkeypatch.chdir(tmp_path)
    return run


def test_the_example_is_the_file_that_the_command_runs():
    assert ast.dump(ast.parse(EXAMPLE)) == ast.dump(ast.parse(FIRST))


def test_the_output(run, capsys):
    run(FIRST)
    assert re.sub(r"\A(# from .*\n)+\n", "", capsys.readouterr().out) == OUTPUT


def test_the_error(run):
    wrong, right = re.search(r"With `(.*?)` in place of `(.*?)`", README).groups()
    with pytest.raises(rx.Error) as caught:
        run(FIRST.replace(right, wrong))
    assert f"{type(caught.value).__name__}: {caught.value}\n" == ERROR


def test_the_test(run):
    (test,) = (value for name, value in run(EXAMPLE + TEST).items() if name.startswith("test_"))
    test()
