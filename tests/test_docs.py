"""Every Python example in the README and the manual runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.M))
    for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, code in EXAMPLES.items() if code])
def test_examples_run(page, tmp_path):
    for package in re.findall(r"^import (torch|onnx)\b", EXAMPLES[page], re.M):
        pytest.importorskip(package)
    (tmp_path / "examples.py").write_text(EXAMPLES[page])
    # In a process of their own, since examples register operators and install the TVM names.
    finished = subprocess.run(
        [sys.executable, "examples.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.(?:md|ipynb|py))", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
