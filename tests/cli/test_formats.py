import io
import sys
from pathlib import Path
from threading import Event

import numpy as np
import pytest

import rx
from rx.cli import _progress, main
from rx.script import from_source

SCRIPT = """\
@R.function
def main(x: R.Tensor(("n", 20), "float32")):
    with R.dataflow():
        y = R.nn.relu(x + R.const([i - 10.0 for i in range(20)]))
        R.output(y)
    return y
"""
X = np.ones((3, 20), "float32")
Y = np.maximum(X + np.arange(-10, 10), 0)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.py").write_text(SCRIPT)
    np.save("x", X)


def result_of(name):
    assert main(["run", name, "x.npy", "-o", "y.npy"]) == 0
    return np.load("y.npy")


@pytest.mark.parametrize("name", ["m.rx", "m.safetensors", "model"])
def test_to_a_saved_file_and_back(name):
    for line in (f"convert f.py {name}", f"convert {name} g.py", f"diff g.py {name}"):
        assert main(line.split()) == 0
    assert main(f"opt {name} --passes LegalizeOps -o low.rx".split()) == 0
    assert "relu" in rx.load("low.rx")
    np.testing.assert_array_equal(result_of("low.rx"), Y)


def test_to_onnx_and_back():
    runtime = pytest.importorskip("onnxruntime")
    assert main("convert f.py m.onnx".split()) == 0
    np.testing.assert_array_equal(runtime.InferenceSession("m.onnx").run(None, {"x": X})[0], Y)
    np.testing.assert_array_equal(np.reshape(result_of("m.onnx"), Y.shape), Y)


def test_from_torch():
    torch = pytest.importorskip("torch")
    model, x = torch.nn.Linear(20, 2), torch.from_numpy(X)
    torch.export.save(torch.export.export(model, (x,)), "m.pt2")
    assert main("convert m.pt2 m.rx".split()) == 0
    np.testing.assert_allclose(result_of("m.rx"), model(x).detach(), atol=1e-5)


def test_dialects(capsys):
    assert main("convert f.py - --dialect tvm-0.25".split()) == 0
    assert "tvm.script" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("convert f.py m.pt2", 2, "use .py, .txt, .rx, .safetensors, .onnx"),
        ("convert f.py m.json", 2, "cannot write m.json"),
        ("convert f.py m.npz", 2, "cannot write m.npz"),
        ("convert f.py m.rx --entry main", 2, "only to ONNX"),
        ("opt f.py -p Normalize -o m.svg", 2, "cannot write m.svg"),
        ("print f.py -o m.onnx", 2, "use .py, .txt"),
        ("print f.py -o m.RX", 2, "use .py, .txt"),
        ("print f.py --ast -o m.py", 2, "use .txt"),
        ("print f.py --abbreviate -o f.py", 2, "not the whole program"),
        # The output is refused before the input is read.
        ("viz junk.rx -o m.py", 2, "use .svg"),
        ("run junk.rx -o m.txt", 2, "use .npy, .npz"),
        ("run junk.rx -o absent/m.npy", 2, "no directory absent"),
        ("convert f.py m.rx --dialect tvm-0.27", 2, "only to scripts"),
        ("convert f.py absent/m.rx", 2, "cannot write absent/m.rx"),
        ("convert absent.onnx m.rx", 2, "cannot read absent.onnx"),
        ("check junk.rx", 1, "junk.rx is damaged"),
        ("check junk.pt2", 1, "junk.pt2 is damaged"),
    ],
)
def test_bad_input_gives_one_line(line, code, words, capsys):
    if "junk.pt2" in line:
        pytest.importorskip("torch")
    for name in ("junk.rx", "junk.pt2"):
        Path(name).write_bytes(bytes(range(256)))
    assert main(line.split()) == code
    errors = capsys.readouterr().err
    assert words in errors and errors.count("\n") == 1
    assert Path("f.py").read_text() == SCRIPT and not list(Path().glob("m.*"))


def test_a_txt_file_holds_text():
    assert main("convert f.py f.txt".split()) == 0
    rx.assert_structural_equal(*(from_source(Path(n).read_text()) for n in ("f.py", "f.txt")))


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    shown = Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def flush(self):
            shown.set()

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(_progress, "_INTERVAL", 0.001)
    monkeypatch.setenv("TERM", "xterm")
    with _progress.progress("reading m.onnx"):
        assert shown.wait(30)
    assert "reading m.onnx ... " in sys.stderr.getvalue()
    assert sys.stderr.getvalue().endswith("\r\x1b[K")


def test_weights_too_large_for_one_onnx_file_go_beside_it(monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.setattr("rx.cli._formats._LARGEST_PROTOBUF", 0)
    Path("f.py").write_text(SCRIPT.replace("20", "2000"))
    np.save("x", np.zeros((1, 2000), "float32"))
    assert main("convert f.py m.onnx".split()) == 0
    assert Path("m.onnx").stat().st_size < 2000
    np.testing.assert_array_equal(result_of("m.onnx")[0], np.maximum(np.arange(2000) - 10, 0))


def test_a_file_of_weights_lives_and_dies_with_its_model(rx_, monkeypatch):
    onnx = pytest.importorskip("onnx")
    monkeypatch.setattr("rx.cli._formats._LARGEST_PROTOBUF", 1000)
    Path("small.py").write_text(SCRIPT)
    Path("large.py").write_text(SCRIPT.replace("20", "2000"))

    def weights_after(script, code=0):
        assert rx_(f"convert {script} m.onnx")[0] == code
        return set(Path().glob("*.data"))

    (first,) = weights_after("large.py")
    Path("m.onnx").chmod(0o640)
    (second,) = weights_after("large.py")
    assert (second != first, second.stat().st_mode & 0o777) == (True, 0o640)

    def save_and_fail(*args, save=onnx.save, **options):
        save(*args, **options)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as failing:
        failing.setattr(onnx, "save", save_and_fail)
        assert weights_after("large.py", code=2) == {second}
    Path("copy.onnx").write_bytes(Path("m.onnx").read_bytes())
    assert len(weights_after("large.py")) == 2
    assert weights_after("small.py") == {second}
    onnx.checker.check_model("copy.onnx")


def test_check_finds_the_broken_rule_of_a_saved_module(rx_):
    rx.save(rx.IRModule({"other": from_source(SCRIPT)}), "good.rx")
    impure = SCRIPT.replace("    return", '    R.print(x, format="{}")\n    return')
    rx.save(from_source(impure, check_well_formed=False), "bad.rx")
    assert rx_("check good.rx")[0] == rx_("print bad.rx")[0] == 0
    code, _, errors = rx_("check bad.rx")
    assert (code, "inside a pure function" in errors) == (1, True)
