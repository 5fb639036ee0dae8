"""A seeded slice of the sweep in `support/opinfo.py`, and a test that its judge can fail."""

import os
import random

import pytest

if os.environ.get("RX_SWEEP") != "1":
    pytest.skip("RX_SWEEP=1", allow_module_level=True)
pytest.importorskip("torch")
pytest.importorskip("expecttest")

from support import opinfo

import rx
from rx.frontend.torch._registry import CONVERTERS

SLICE = random.Random(0).sample(sorted(opinfo.OPERATORS), 24)


@pytest.mark.parametrize("name", opinfo.OPERATORS if os.environ.get("RX_OPINFO") == "1" else SLICE)
def test_nothing_is_wrong(name):
    assert opinfo.sweep(name)["wrong"] == []


@pytest.mark.parametrize(
    ("name", "key", "converter"),
    [
        ("erfc", "erfc.default", lambda g, x: 1 - rx.op.erf(x)),
        ("sign", "sign.default", lambda g, x: rx.op.sign(x)),
        ("hypot", "hypot.default", lambda g, a, b: rx.op.sqrt(a * a + b * b)),
        ("mm", "mm.default", lambda g, a, b: rx.op.matmul(a, b) * 1.0001),
    ],
)
def test_a_planted_fault_is_found(name, key, converter, monkeypatch):
    assert opinfo.sweep(name, ["float32"])["wrong"] == []
    monkeypatch.setitem(CONVERTERS, f"aten.{key}", converter)
    assert opinfo.sweep(name, ["float32"])["wrong"]
