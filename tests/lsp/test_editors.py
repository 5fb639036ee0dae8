"""The settings that rx ships for editors."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.editing import function

import rx

HERE = Path(__file__).parent
EDITORS = HERE.parents[1] / "editors"


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim 0.11 or later")
def test_neovim_shows_fixes_and_renames(tmp_path):
    pytest.importorskip("pygls")
    from support.lsp_client import COMMAND, ENVIRONMENT

    text = function(
        's = R.str("😀"); y = R.nn.rellu(x)\nz = R.reshape(y, R.shape(["n * 4"]))\nreturn z'
    )
    (tmp_path / "model.py").write_text(text, "utf-8")
    (tmp_path / "rx").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND[:-1])} "$@"\n')
    (tmp_path / "rx").chmod(0o755)
    own = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "XDG_STATE_HOME": str(tmp_path)}
    settings, session = EDITORS / "neovim/rx.lua", HERE / "session.lua"
    shown = subprocess.check_output(
        ["nvim", "--headless", "--clean", "-u", settings, "model.py", "-S", session, "+qa!"],
        cwd=tmp_path,
        env=ENVIRONMENT | own,
        stdin=subprocess.DEVNULL,
        timeout=200,
    )
    hints = [": object", ": (n, 4) float32", ": (n * 4,) float32"]
    assert json.loads(shown) == {"marked": ["R.nn.rellu"], "hints": hints}
    expected = text.replace("rellu", "relu").replace('"n', '"batch')
    assert (tmp_path / "model.py").read_text("utf-8") == expected


def test_the_extension_has_the_version_of_rx():
    assert json.loads((EDITORS / "vscode/package.json").read_text())["version"] == rx.__version__
