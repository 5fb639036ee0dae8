"""rx's own wheel installs under Pyodide, and there runs the tutorials and gives right results.

NumPy's own integer has 32 bits there, so the sweep of operators is judged once more.
"""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from build import HERE, ROOT, download_wheels
from op.sweep import elementwise, layers, movement, reductions
from op.sweep.values import Values
from serving import serving
from test_tutorials import COURSE, course_table, solved, tagged

import rx

PROGRAMS = Path(__file__).parent / "wasm"
NOTEBOOKS = {
    path.stem: nbformat.read(path, 4)
    for path, row in zip(COURSE, course_table(), strict=True)
    if row["In a browser"] == "Yes"
}
DTYPES = ("bool", "int8", "int32", "int64", "uint32", "uint64", "float16", "float32")


@pytest.fixture(scope="module")
def in_pyodide(tmp_path_factory):
    """Runs a program of the folder `wasm`, in a folder that the caller gives."""
    index = tmp_path_factory.mktemp("index")
    others = "astor", "pygments", "pytest", "micropip", "ipython==9.5.0"
    download_wheels(index, "--requirement", HERE / "requirements.txt", *others)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", index]
    subprocess.run([*pip, ROOT], check=True)
    shutil.copy(*index.glob("micropip-*"), index / "micropip.whl")
    for wheel in list(index.glob("*-*.whl")):
        project = index / wheel.name.partition("-")[0].replace("_", "-").lower()
        project.mkdir()
        wheel.rename(project / wheel.name)
    with serving(index) as url:
        command = ["node", PROGRAMS / "run.mjs", url]
        yield lambda name, folder: subprocess.run([*command, folder, PROGRAMS / name], check=True)


@pytest.fixture(scope="module")
def printed(in_pyodide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebooks")
    cells = {
        name: [c.source for c in [*notebook.cells, *solved(notebook)] if c.cell_type == "code"]
        for name, notebook in NOTEBOOKS.items()
    }
    (folder / "notebooks.json").write_text(json.dumps(cells))
    in_pyodide("notebooks.py", folder)
    return json.loads((folder / "printed.json").read_text())


def test_most_tutorials_are_for_a_browser_too():
    assert {int(name.partition("_")[0]) for name in NOTEBOOKS} >= {1, 2, 3, 4, 6, 8, 10, 11}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_tutorial_runs_and_its_solutions_are_correct(name, printed):
    assert [cell for cell in printed[name] if not cell[0] or cell[2]] == []
    verdicts = [line for _, text, _ in printed[name] for line in text.splitlines()]
    exercises = len(tagged(NOTEBOOKS[name], "answer"))
    assert (verdicts.count("Not yet."), verdicts.count("Correct.")) == (exercises, exercises)


def runnable_probes():
    families = [
        f for module in (elementwise, reductions, movement, layers) for f in module.FAMILIES
    ]
    for values in map(Values, DTYPES):
        for probe in (probe for family in families for probe in family(values)):
            try:
                script = probe.module.script()
            except rx.Error:
                continue
            if "bfloat16" not in script and "float8" not in script:
                yield f"{probe.name} in {values.dtype}", probe


def fault(probe, outcome):
    if not isinstance(outcome, str):
        return probe.fault(outcome)
    return None if probe.reference is None and outcome.startswith("refused") else outcome


def test_operators_agree_with_their_references(in_pyodide, tmp_path):
    pytest.importorskip("torch")
    with np.errstate(all="ignore"):
        probes = list(runnable_probes())
        calls = [(probe.module, probe.operands) for _, probe in probes]
        (tmp_path / "calls.pickle").write_bytes(pickle.dumps(calls))
        in_pyodide("operators.py", tmp_path)
        outcomes = pickle.loads((tmp_path / "outcomes.pickle").read_bytes())
        faults = [
            f"{name}, {route}: {found}"
            for (name, probe), pair in zip(probes, outcomes, strict=True)
            for route, outcome in zip(("run", "lowered"), pair, strict=True)
            if (found := fault(probe, outcome))
        ]
    assert len(probes) > 1000
    assert not faults, "\n".join(faults)
