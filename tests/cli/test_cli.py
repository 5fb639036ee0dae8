import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rx

SCRIPT = """\
@R.function
def main(x: R.Tensor(("n", 3), "float32"), y: R.Tensor(("m", 3), "float32")):
    unused = R.exp(x)
    z = R.reshape(R.concat([x, y]), (6, 3))
    return z
"""


@pytest.fixture(autouse=True)
def script(rx_):
    Path("f.py").write_text(SCRIPT)


def test_version_and_help(rx_):
    assert rx_("--version") == (0, f"rx {rx.__version__}\n", "")
    assert "shapes" in rx_("--help")[1]
    assert rx_("")[0] == rx_("frobnicate")[0] == 2


def test_check_goes_on_after_a_failure(rx_):
    Path("bad.py").write_text(SCRIPT.replace("R.exp", "R.expp"))
    code, out, err = rx_("check bad.py f.py")
    assert (code, out) == (1, "f.py: ok\n")
    assert "bad.py:3" in err and "R.exp`" in err


def test_check_shows_every_independent_error(rx_):
    first = SCRIPT.replace("R.exp", "R.expp").replace("[x, y]", "[x, why]")
    Path("bad.py").write_text(first + SCRIPT.replace("main", "other").replace("(6, 3)", "(-2, 3)"))
    code, out, err = rx_("check bad.py")
    assert (code, out) == (1, "")
    assert re.findall(r"bad\.py:(\d+)", err) == ["3", "4", "9"]
    assert err.count("error: ") == 3


def test_an_option_is_given_once_and_is_not_empty(rx_):
    code, out, err = rx_("opt f.py -p Normalize -p DeadCodeElimination")
    assert (code, out) == (2, "") and "is given twice" in err
    code, out, err = rx_("print f.py --output=")
    assert (code, out) == (2, "") and "is empty" in err


def test_files_are_not_executed(rx_):
    Path("g.py").write_text(f"open('ran', 'w')\n{SCRIPT}")
    assert rx_("check g.py")[0] == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input(rx_, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SCRIPT.encode(encoding))))
    assert rx_("diff - f.py") == (0, "", "")


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("check missing.py", 2, "No such file"),
        ("print .", 2, "directory"),
        ("check binary", 1, "not UTF-8"),
        ("print f.py -o missing/out.py", 2, "cannot write"),
        ("run f.py", 2, "--dim m=8 --dim n=8"),
        ("run f.py --dim k=1", 2, "the dimensions are m, n"),
        ("run f.py binary", 2, "no .npy or .npz"),
        ("run f.py --entry mian", 2, "did you mean `main`"),
        ("opt f.py --passes Normalise", 2, "did you mean `Normalize`"),
        ("opt --list f.py", 2, "takes no FILE"),
        ("opt --list -o g.py", 2, "--output has no effect"),
        ("print f.py --ast --abbreviate", 2, "--abbreviate has no effect"),
        ("shapes f.py --dim n=1,n=2", 2, "two sizes"),
        ("opt f.py --passes BindParams", 2, "needs arguments"),
    ],
)
def test_bad_input_gives_one_line(rx_, line, code, words):
    Path("binary").write_bytes(bytes(range(256)))
    result, out, err = rx_(line)
    assert (result, out, err.count("\n")) == (code, "", 1)
    assert words in err


def test_print_and_diff(rx_):
    assert rx_("print f.py -o g.py") == rx_("diff f.py g.py") == (0, "", "")
    assert Path("g.py").read_text() == rx_("print f.py")[1]
    Path("g.py").write_text(SCRIPT.replace("R.exp", "R.sin"))
    code, out, _ = rx_("diff f.py g.py")
    assert code == 1 and "relax.sin on the right" in out
    assert "FunctionDef(name='main'" in rx_("print --ast f.py")[1]


def test_an_interrupted_write_leaves_the_old_file(rx_, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    assert rx_("print f.py -o f.py") == (130, "", "rx: interrupted\n")
    assert [path.read_text() for path in Path().iterdir()] == [SCRIPT]


def test_a_closed_pipe_is_quiet(tmp_path):
    (tmp_path / "f.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "rx", "print", str(tmp_path / "f.py")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(rx.__path__[0]).parent, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_shapes(rx_):
    code, out, _ = rx_("shapes f.py")
    assert code == 0 and 'unused  R.Tensor((n, 3), dtype="float32")' in out
    assert "(f.py:4:9)" in out.partition("checked at run time:")[2]
    assert rx_("shapes f.py --dim n=2,m=4")[1].endswith("checked at run time: nothing\n")
    code, _, err = rx_("shapes f.py --dim n=2,m=5")
    assert code == 1 and "false for m=5, n=2" in err


def test_opt(rx_):
    assert "DeadCodeElimination " in rx_("opt --list")[1]
    code, out, err = rx_("opt f.py --passes Normalize,DeadCodeElimination --time")
    assert code == 0 and "R.exp" not in out and "ms  Normalize" in err
    out = rx_("opt f.py --passes Normalize,DeadCodeElimination --diff")[1]
    assert "Normalize changed nothing" in out and "-        unused" in out


def test_opt_verifies(rx_):
    assert rx_("opt f.py --passes DeadCodeElimination --verify -o g.py")[0] == 0
    assert "R.exp" not in Path("g.py").read_text()
