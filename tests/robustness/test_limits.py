"""Scripts that ask for too much are refused, and those of a large model's size are not."""

import json
import re
from pathlib import Path

import pytest
from support.capped import run_capped
from support.oversized import OVERSIZED
from support.scripts import bindings, parse

import rx
from rx.arith import _poly
from rx.core._struct_info import LARGEST_RANK
from rx.script import _limits, _source

REFUSE_ALL = """
import json, rx
from support.oversized import OVERSIZED
for name, (text, _) in OVERSIZED.items():
    try:
        rx.script.from_source(text)
    except rx.Error as error:
        print(json.dumps([name, error.message]))
"""


@pytest.fixture(scope="module")
def refusals():
    """Nearly any one of them would break a cap, if it were carried out."""
    return dict(map(json.loads, run_capped(REFUSE_ALL, megabytes=600).splitlines()))


@pytest.mark.parametrize("name", OVERSIZED)
def test_too_much_is_refused(name, refusals):
    assert OVERSIZED[name][1] in refusals[name]


def test_a_text_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(_source, "LONGEST_SOURCE", 1000)
    assert parse(f"return x  # {'a' * 900}").params
    with pytest.raises(rx.ScriptError, match="longer than 1,000 characters"):
        parse(f"return x  # {'a' * 1000}")


def test_the_limits_leave_room_for_a_large_model():
    function = parse("""
        def expert(v):
            return R.nn.relu(v)
        vocabulary = list(range(250_000))
        for layer in range(128):
            for _ in range(16):
                x = expert(x)
        return R.zeros((len(vocabulary), 2**62 // 2**40), "int8")
    """)
    assert len(bindings(function)) == 128 * 16 + 1


def test_the_manual_gives_every_limit():
    page = (Path(__file__).parents[2] / "docs/language.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"\d[\d,]*\d", page.partition("## Limits")[2]))
    limits = [value for name, value in vars(_limits).items() if name.isupper() and name[0] != "_"]
    limits += [_poly.MOST_TERMS, _poly.HIGHEST_DEGREE, LARGEST_RANK]
    assert {f"{limit:,}" for limit in limits} <= documented
