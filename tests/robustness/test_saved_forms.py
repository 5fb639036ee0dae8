"""A script as an editor saves it gives the same module as a clean one."""

import runpy
from functools import reduce
from textwrap import indent

import pytest
from support.fuzzing import SAMPLES

import rx
from rx.cli._contents import Contents
from rx.script import from_source

CLEAN = "from rx.script import I, R, T\n" + SAMPLES[1].replace('"my.func"', '"é"')
FORMS = {
    "tabs": lambda text: text.replace("    ", "\t"),
    "two spaces": lambda text: text.replace("    ", "  "),
    "continued lines": lambda text: text.replace(" = ", " = \\\n  "),
    "comments": lambda text: text.replace(")\n", ")  # naïve\n# left\n              # right\n"),
    "blank lines": lambda text: "\n\n" + text.replace(":\n", ":\n\n \t\n\f\n") + "\n  \n",
    "trailing spaces": lambda text: text.replace(")\n", ") \t\n"),
    "separators in a comment": lambda text: f"# \x1c \x85 \u2028 \v\n{text}",
    "indented": lambda text: "# note\n" + indent(text, "    "),
    "no last newline": str.rstrip,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
}
FORMS["all at once"] = lambda text: reduce(
    lambda text, name: FORMS[name](text),
    ["comments", "indented", "tabs", "no last newline", "CRLF", "byte-order mark"],
    text,
)


@pytest.fixture(scope="module")
def expected():
    return from_source(CLEAN)


@pytest.mark.parametrize("form", FORMS)
def test_from_a_string_a_file_and_an_import(form, expected, tmp_path):
    text, path = FORMS[form](CLEAN), tmp_path / "modèle 1.py"
    assert text != CLEAN
    path.write_bytes(text.encode())
    rx.assert_structural_equal(from_source(text), expected)
    rx.assert_structural_equal(Contents(str(path)).whole, expected)
    if form not in ("indented", "all at once"):  # Python itself would not run those.
        text = FORMS[form]("from __future__ import annotations\n" + CLEAN)
        path.write_bytes(text.encode())
        rx.assert_structural_equal(runpy.run_path(str(path))["Module"], expected)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_that_a_file_declares(encoding, expected, tmp_path):
    (tmp_path / "f.py").write_bytes(f"# coding: {encoding}\n{CLEAN}".encode(encoding))
    rx.assert_structural_equal(Contents(str(tmp_path / "f.py")).whole, expected)


@pytest.mark.parametrize("form", FORMS)
def test_a_mistake_is_still_shown_at_its_place(form):
    with pytest.raises(rx.UnknownNameError) as caught:
        from_source(FORMS[form](CLEAN.replace("R.shape_of(y)", "R.shape_of(why)")))
    *_, line, carets = caught.value.span.excerpt().split("\n")
    assert line[carets.index("^") : len(carets)] == "why"
