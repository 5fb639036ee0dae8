"""The notebooks read well as they are stored, and under RX_TUTORIALS=1 run from top to bottom.

With `--rx-update`, a run stores its outputs in the notebook.
"""

import os
import re
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

TUTORIALS = Path(__file__).parents[1] / "tutorials"
MACHINE_PATH = re.compile(r"/(home|opt|root|tmp|Users|usr|var|work)/|site-packages|\b[A-Z]:\\")

pytestmark = pytest.mark.parametrize(
    "path", sorted(TUTORIALS.glob("*.ipynb")), ids=lambda path: path.stem
)


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", ())]


def text_of(output):
    return output.get("text") or output.data["text/plain"]


def verdicts(cells):
    first_lines = (text_of(output).partition("\n")[0] for output in outputs(cells))
    return [line for line in first_lines if line in ("Correct.", "Not yet.")]


def assert_reads_well(notebook):
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    for output in outputs(notebook.cells):
        assert output.output_type != "error" and output.get("name") != "stderr", output
        assert not MACHINE_PATH.search(text_of(output)), output
    exercises = len(tagged(notebook, "answer"))
    assert exercises >= 2 and verdicts(notebook.cells) == ["Not yet."] * exercises


def solved(notebook):
    """For each exercise, a cell with its solution and a copy of the cell that checks it."""
    cells = []
    for answer, solution in zip(
        tagged(notebook, "answer"), tagged(notebook, "solution"), strict=True
    ):
        check = notebook.cells[notebook.cells.index(answer) + 1]
        code = re.search(r"```python\n(.*)```", solution.source, re.DOTALL)[1]
        cells += map(nbformat.v4.new_code_cell, [code, check.source])
    return cells


def test_as_stored(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert_reads_well(notebook)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (TUTORIALS / target).exists()] == []


def test_the_playground_has_an_example_for_it(path):
    assert (TUTORIALS.parent / "playground" / "examples" / f"{path.stem}.toml").exists()


@pytest.mark.skipif(os.environ.get("RX_TUTORIALS") != "1", reason="set RX_TUTORIALS=1")
def test_it_runs_and_its_solutions_are_correct(path, tmp_path, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TUTORIALS.parent / "examples"), prepend=os.pathsep)
    notebook = nbformat.read(path, 4)
    solutions = solved(notebook)
    notebook.cells += solutions
    nbclient.NotebookClient(
        notebook,
        timeout=600,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": tmp_path}},
    ).execute()
    del notebook.cells[-len(solutions) :]
    assert_reads_well(notebook)
    feedback = "\n".join(map(text_of, outputs(solutions)))
    assert verdicts(solutions) == ["Correct."] * len(tagged(notebook, "answer")), feedback
    assert list(tmp_path.iterdir()) == []
    if pytestconfig.getoption("rx_update", False):
        nbformat.write(notebook, path)
