"""An extra that is missing, and one that is there but broken."""

import re
from pathlib import Path

import pytest

import rx
from rx.ir._errors import EXTRAS, import_extra


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(rx.MissingExtraError, match=r'pip install "z3-solver>=[\d.]+"$'):
        import_extra("absent_package.part", "prove")


def test_the_advice_is_what_each_extra_requires():
    text = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert (
        dict(re.findall(r'^(\w+) = \["([][\w-]+>=[\d.]+)(?:;.*)?"\]$', text, re.MULTILINE))
        == EXTRAS
    )


@pytest.mark.parametrize("code", ["import libfoo", "raise ImportError('libfoo')"])
def test_a_broken_extra_shows_its_own_error(code, tmp_path, monkeypatch):
    (tmp_path / "broken_package.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="libfoo"):
        import_extra("broken_package", "prove")
