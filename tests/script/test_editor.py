"""The manual's typed script passes the type checkers, and they see the operators' signatures."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import rx

ROOT = Path(__file__).parents[2]
IMPORTS = "import numpy as np\nimport rx\nfrom rx.script import ir as I, relax as R, tir as T\n"
SECTION = (ROOT / "docs/language.md").read_text().split("## In an editor")[1]
SCRIPT = IMPORTS + re.search(r"```python\n(.*?)```", SECTION, re.DOTALL)[1]
COMMANDS = {
    "mypy": ["--strict", "--follow-imports=silent"],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", COMMANDS)
@pytest.mark.one_in(2)
def test_only_a_real_mistake_is_reported(checker, tmp_path):
    pytest.importorskip(checker)
    (tmp_path / "typed.py").write_text(SCRIPT + "R.nn.softmax(rx.const(1), axes=0)\n")
    command = [sys.executable, "-m", checker, *COMMANDS[checker], tmp_path / "typed.py"]
    output = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    errors = re.findall(r"typed\.py:.*error.*", output)
    assert len(errors) == 1, output
    assert "axes" in errors[0]


def test_the_typed_script_parses_as_text():
    assert rx.script.from_source(SCRIPT)["main"].ret_struct_info.ndim == 2
