"""The files in `misprinted` were written by release 0.1.0, which could not open them whole."""

from pathlib import Path

import numpy as np
import pytest
from support.misprinted import CALLER, INCOMPLETE, MISPRINTED

import rx
from rx.printer._mending import mended
from rx.script import from_source

FILES = Path(__file__).with_name("misprinted")
PROGRAMS = MISPRINTED | INCOMPLETE
SCRIPTS = dict(
    section.split("\n", 1) for section in (FILES / "scripts.txt").read_text().split("### ")[1:]
)


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_old_file_opens_and_saves_again(name, tmp_path):
    program, loaded = PROGRAMS[name](), rx.load(FILES / f"{name}.rx")
    rx.assert_structural_equal(loaded, program)
    rx.save(loaded, tmp_path / "new.rx")
    rx.assert_structural_equal(rx.load(tmp_path / "new.rx"), program)


@pytest.mark.parametrize("name", MISPRINTED)
def test_an_old_script_opens(name):
    rx.assert_structural_equal(from_source(SCRIPTS[name]), MISPRINTED[name]())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_new_script_needs_no_mending(name):
    text = PROGRAMS[name]().script()
    assert mended(text) == text


def test_what_opens_runs():
    x = np.ones(20, "float32")
    np.testing.assert_array_equal(rx.run(rx.load(FILES / "another_key.rx"), x), np.arange(20) + 2)
    recursive = rx.load(FILES / "variable_like_function.rx")
    np.testing.assert_array_equal(rx.run(recursive, x, True), np.arange(20) * 2 + 1)
    module = from_source(CALLER)
    module["main"] = rx.load(FILES / "variable_like_kernel.rx")
    np.testing.assert_array_equal(rx.run(module, x), x)


def test_a_script_that_a_person_wrote_is_not_mended():
    _, written = SCRIPTS["variable_like_function"].split("\n\n", 1)
    with pytest.raises(rx.Error, match="dense"):
        from_source(written)
