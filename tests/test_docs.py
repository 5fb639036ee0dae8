"""The manual against the product: its examples run, and its links and names lead somewhere."""

import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import suppress
from functools import cache, reduce
from importlib import import_module
from inspect import ismodule
from pathlib import Path

import pytest

import rx
from rx.compat._table import MODULES
from rx.script import I, R, T

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
EXAMPLES = {
    page.name: "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
    for page in [ROOT / "README.md", *MANUAL]
}
TEXTS = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("tutorials/*.[im][pd]*"))]
SITE = runpy.run_path(str(ROOT / "docs/site/conf.py"))

each_text = pytest.mark.parametrize("path", TEXTS, ids=lambda path: str(path.relative_to(ROOT)))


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


@cache
def prose(path):
    """The Markdown of a page or a notebook, without its blocks of code."""
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        cells = (cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown")
        text = "\n".join("".join(cell["source"]) for cell in cells)
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.S | re.M)


def anchors(path):
    """Of the headings, as GitHub and the site spell them."""
    headings = re.findall(r"^#+ (.+)", prose(path), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_text
def test_links_lead_somewhere(path):
    def is_broken(link):
        file, _, anchor = link.partition("#")
        target = path.parent / (file or path.name)
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(path)))
    assert list(filter(is_broken, links)) == []


def code_spans(path):
    """Without the table of what is absent, and without the strings in them."""
    text = prose(path).partition("generate_tvm_names.py writes this page")[0]
    return [re.sub(r'"[^"]*"', "", span) for span in re.findall(r"`([^`]+)`", text)]


NAMESPACES = {"rx": rx, "R": R, "T": T, "I": I, "te": rx.te, "tir": rx.tir, "topi": rx.topi}
# Other systems' names, an editor's setting and a key in a file.
NOT_IN_RX = """
    ConvInteger ConvTranspose DeformConv DequantizePacked ExportedProgram FlopCounterMode ImageDecoder
    MatMulInteger MeanVarianceNormalization MelWeightMatrix ModelProto ObjectModule OpInfo RandomState
    ReduceL2 ReduceLogSum ReduceLogSumExp SourceModule rx.path rx.state
"""
GONE = """
    rx.dpl.context rx.dpl.pattern rx.dpl.rewrite rx.expr rx.expr_functor rx.ir.PrimExpr rx.ir.Range
    rx.runtime.Executable rx.struct_info rx.ty rx.utils
"""


def exists(name):
    first, *rest = name.split(".")
    try:
        reduce(getattr, rest, NAMESPACES[first])
    except rx.MissingExtraError:
        pass  # CI has every extra, and looks further.
    except AttributeError:
        return False
    return True


def defined_in(text):
    return {*re.findall(r"\b(?:class|def) (\w+)", text)}


@cache
def known_names():
    """What rx defines, what its packages offer, and what `rx.compat` offers under another name."""
    defined = defined_in("".join(path.read_text("utf-8") for path in ROOT.glob("rx/**/*.py")))
    offered = set()
    for module in [*SITE["API"], "builtins"]:
        with suppress(rx.MissingExtraError):
            offered.update(dir(import_module(module)))
    return defined | offered | {*re.findall(r"(\w+)=", str(MODULES))}


@each_text
def test_names_and_passes_exist(path):
    spans = " ".join(code_spans(path))
    dotted = re.findall(rf"(?<![\w./:-])(?:{'|'.join(NAMESPACES)})(?:\.\w+)+", spans)
    camel_case = re.findall(r"(?<![\w./])[A-Z][a-z]+[A-Z][A-Za-z0-9]*\b(?![/*])", spans)
    missing = {name for name in dotted if not exists(name)} | {*camel_case} - known_names()
    excused = (NOT_IN_RX + GONE * (path.name == "CHANGELOG.md")).split()
    excused += ["R.match_shape"] * (path.name == "mlc-course.md")
    assert sorted(missing - {*excused} - defined_in(path.read_text("utf-8"))) == []


def test_the_site_leads_to_every_page():
    listed = [name for name in " ".join(SITE["NAVIGATION"].values()).split() if "/" not in name]
    assert sorted(listed) == sorted(page.stem for page in MANUAL), "edit docs/site/conf.py"


def test_the_api_reference_has_every_package():
    packages = (getattr(rx, name) for name in dir(rx))
    assert {package.__name__ for package in packages if ismodule(package)} <= {*SITE["API"]}
