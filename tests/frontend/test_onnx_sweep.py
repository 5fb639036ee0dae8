"""Single nodes against ONNX Runtime and ONNX's reference, on edge values and old opsets.

Each runs in one of its forms, and with `RX_SWEEP=1` in all. `pytest -s` prints the counts.
"""

import os
from collections import Counter

import pytest
from support.onnx_nodes import with_corrected_oracles
from support.onnx_probes import FAMILIES
from support.onnx_sweep import FORMS

import rx

# With symbolic sizes: padding that depends on one, and an axis that turns out to be 1.
REFUSED_IF_SYMBOLIC = "ConvTranspose with padding that is not constant", "give it `axes`"


@with_corrected_oracles
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_each_node_gives_what_its_oracle_does(family):
    counts, failures = Counter(), {}
    for index, probe in enumerate(family()):
        expected = probe.expected()
        for form in FORMS if os.environ.get("RX_SWEEP") == "1" else [FORMS[index % len(FORMS)]]:
            try:
                probe.check(probe.actual(form), expected)
                counts["right"] += 1
            except (rx.Error, AssertionError) as error:
                if form == "symbolic" and any(text in str(error) for text in REFUSED_IF_SYMBOLIC):
                    counts["refused"] += 1
                else:
                    failures[f"{probe}, {form}"] = str(error)
    print(f"{family.__name__}: {dict(counts)}")
    assert failures == {}
