"""The notebooks form the course that their index describes, and read well as they are stored.

Under RX_TUTORIALS=1 they run from top to bottom, and with `--rx-update` store their outputs.
"""

import os
import re
from pathlib import Path

import pytest

from rx.testing import HINTS

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

TUTORIALS = Path(__file__).parents[1] / "tutorials"
MACHINE_PATH = re.compile(r"/(home|opt|root|tmp|Users|usr|var|work)/|site-packages|\b[A-Z]:\\")
COURSE = sorted(TUTORIALS.glob("*.ipynb"), key=lambda path: int(path.stem.partition("_")[0]))
SIGNS_OF_EXTRAS = {
    "compare": "import onnxruntime",
    "llvm": '"llvm"',
    "onnx": "to_onnx(",
    "prove": "rx.prove(",
    "torch": "import torch",
    "viz": "viz.graph(",
}

each_tutorial = pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)


def course_table():
    """The rows of the table in the README, each by the columns' headings."""
    lines = re.findall(r"^\|(.*)\|$", (TUTORIALS / "README.md").read_text("utf-8"), re.M)
    headings, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


def source_of(notebook, kind):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == kind)


def exercise_titles(notebook):
    return re.findall(r"^### \d\. (.*)", source_of(notebook, "markdown"), re.M)


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", ())]


def text_of(output):
    return output.get("text") or output.data["text/plain"]


def verdicts(cells):
    first_lines = (text_of(output).partition("\n")[0] for output in outputs(cells))
    return [line for line in first_lines if line in ("Correct.", "Not yet.")]


def take_hints(cells):
    """Remove the hints from the outputs, and give their texts."""
    hints = [output for output in outputs(cells) if text_of(output).startswith("Hint: ")]
    for cell in (cell for cell in cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output not in hints]
    return [text_of(hint).removeprefix("Hint: ") for hint in hints]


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


def test_the_index_and_the_hints_list_what_there_is():
    notebooks = [nbformat.read(path, 4) for path in COURSE]
    titles = [
        notebook.cells[0].source.partition("\n")[0].removeprefix("# ") for notebook in notebooks
    ]
    links = [f"[{title}]({path.name})" for title, path in zip(titles, COURSE, strict=True)]
    assert [row["Tutorial"] for row in course_table()] == links
    assert list(HINTS) == [title for notebook in notebooks for title in exercise_titles(notebook)]


@each_tutorial
def test_it_stands_where_the_index_says_and_leads_on(path):
    notebook, rows, number = nbformat.read(path, 4), course_table(), COURSE.index(path) + 1
    row, code = rows[number - 1], source_of(notebook, "code")
    extras = [f"`{extra}`" for extra, sign in SIGNS_OF_EXTRAS.items() if sign in code]
    assert row["Extras"] == ", ".join(extras)
    assert bool(row["Download"]) == ("from_pretrained(" in code)
    earlier = list(map(int, re.findall(r"\d+", row["Builds on"])))
    assert all(n < number for n in earlier)
    row["Builds on"] = ", ".join(rows[n - 1]["Tutorial"] for n in earlier)
    needs = (f" {key}: {row[key]}." for key in ("Builds on", "Extras", "Download") if row[key])
    place = f"> Tutorial {number} of {len(COURSE)} in [the course](README.md).{''.join(needs)}"
    assert place in notebook.cells[0].source.splitlines()
    onwards = f"[Next]({COURSE[number].name})" if COURSE[number:] else "[the course](README.md)"
    assert onwards in notebook.cells[-1].source


@each_tutorial
def test_no_hint_can_be_read_before_an_attempt(path):
    notebook = nbformat.read(path, 4)
    given = re.findall(r"with exercise\((.*)\):", source_of(notebook, "code"))
    assert given == [f'HINTS["{title}"]' for title in exercise_titles(notebook)]
    assert take_hints(notebook.cells) == []


@each_tutorial
def test_as_stored(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert_reads_well(notebook)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (TUTORIALS / target).exists()] == []


@each_tutorial
def test_the_playground_has_an_example_for_it(path):
    assert (TUTORIALS.parent / "playground" / "examples" / f"{path.stem}.toml").exists()


@each_tutorial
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
    assert take_hints(solutions) == []
    assert take_hints(notebook.cells) == [HINTS[title] for title in exercise_titles(notebook)]
    assert list(tmp_path.iterdir()) == []
    if pytestconfig.getoption("rx_update", False):
        nbformat.write(notebook, path)
