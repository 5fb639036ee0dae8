import pytest

from rx.cli import main


@pytest.fixture
def rx_(tmp_path, monkeypatch, capsys):
    """Run a command line in a fresh directory; give the code, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), *capsys.readouterr())
