"""Scripts that ask for too much are refused, and those of a large model's size are not."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.capped import run_capped
from support.oversized import OVERSIZED
from support.scripts import bindings, parse

import rx
from rx.arith import _poly
from rx.core._struct_info import LARGEST_RANK
from rx.script import R, _limits, _source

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
@pytest.mark.one_in(8)
def test_too_much_is_refused(name, refusals):
    assert OVERSIZED[name][1] in refusals[name]


def test_a_text_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(_source, "LONGEST_SOURCE", 1000)
    assert parse(f"return x  # {'a' * 900}").params
    with pytest.raises(rx.ScriptError, match="longer than 1,000 characters"):
        parse(f"return x  # {'a' * 1000}")


@pytest.mark.parametrize(
    "step",
    [
        "R.const(row)",
        "R.const(value=[row])",
        "R.const(cube)",
        "R.const(range(2000))",
        "R.const(array)",
        "x + array",
        "x == array",
        "x[positions]",
    ],
)
def test_a_large_value_is_not_converted_in_each_step_of_a_long_loop(step, monkeypatch):
    monkeypatch.setattr(_limits, "_CONVERTED_ON_TRUST", 5_000)
    values = {"row": [0.5] * 2000, "cube": np.ones((2,) * 11).tolist()}
    values |= {"array": np.ones(50_000, "float32"), "positions": np.zeros(50_000, "int64")}
    text = (
        "@R.function\ndef f(x: R.Tensor((1,), 'float32')):\n for _ in range({}): y = {}\n return y"
    )
    assert rx.script.from_source(text.format(8, step), values).params
    with pytest.raises(rx.ScriptError, match="would convert more than 20,000,000 items"):
        rx.script.from_source(text.format(10**5, step), values)


def test_weights_that_are_converted_once_each_have_no_limit(monkeypatch):
    monkeypatch.setattr(_limits, "MOST_ITEMS_IN_ALL", 1_000)
    weights = [np.ones((200, 200), "float32") for _ in range(4)]

    @R.function
    def f(x: R.Tensor((1, 200), "float32")):
        for weight in weights:
            x = R.matmul(x, R.const(weight))
        return x

    assert len(bindings(f)) == 4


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
