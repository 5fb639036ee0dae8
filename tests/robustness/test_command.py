"""The command, as a process, when its surroundings go wrong."""

import os
import signal
import subprocess
import sys

import pytest
from support.capped import ENVIRONMENT
from support.fuzzing import SAMPLES

from rx.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices and limits")
COMMANDS = ["check {}", "print {} -o out", "diff {} {}", "shapes {}", "run {} -o out.npy"]
COMMANDS += ["opt {} --passes Normalize -o out", "convert {} out", "viz {} -o out.dot"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.py").write_text(SAMPLES[0])
    (tmp_path / "binary.py").write_bytes(bytes(range(256)))
    (tmp_path / "binary.rx").write_bytes(bytes(range(256)))
    (tmp_path / "folder").mkdir()
    (tmp_path / "out").write_text("old")
    before = sorted(os.listdir())
    yield
    assert (sorted(os.listdir()), (tmp_path / "out").read_text()) == (before, "old")


def shell(line):
    """The exit code and standard error of a command line."""
    script = f'rx() {{ "$0" -m rx "$@"; }}; {line}'
    command = ["sh", "-c", script, sys.executable]
    result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    return result.returncode, result.stderr


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("path", ["missing.py", "folder", "binary.py", "binary.rx"])
def test_every_command_names_a_bad_file_in_one_line(command, path, capsys):
    assert main(command.format(path, path).split()) in (1, 2)
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1) and path in err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rx check - <&-", "standard input"),
        ("rx print f.py >/dev/full", "No space"),
        ("rx check f.py >/dev/full", "No space"),
        ("ulimit -v 1000000; rx check /dev/zero", "longer than"),
        ("ulimit -f 1; rx print f.py -o out", "cannot write out"),
        ("ulimit -f 1; rx convert f.py out", "cannot write out"),
    ],
)
def test_a_failing_stream_gives_one_line(line, words):
    code, err = shell(line)
    assert code in (1, 2) and err.count("\n") == 1 and words in err


def test_without_standard_output_there_is_still_an_exit_code():
    assert shell("rx print f.py >&-") == (0, "")


def test_ctrl_c_gives_one_line(tmp_path_factory):
    pipe = tmp_path_factory.mktemp("pipe") / "script"
    os.mkfifo(pipe)
    with subprocess.Popen(
        [sys.executable, "-m", "rx", "print", pipe, "-o", "out"],
        stderr=subprocess.PIPE,
        env=ENVIRONMENT,
        # A job in the background inherits a deaf ear for it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        with open(pipe, "w"):  # This returns once the command is reading.
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"rx: interrupted\n", 130)
