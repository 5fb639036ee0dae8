"""ONNX's own tests of each operator. `pytest -s` prints the counts that the manual gives."""

from collections import Counter

import pytest
from support.onnx_models import on_request
from support.onnx_nodes import load_cases, outcome


# An expanded case repeats another, with the operator replaced by its definition.
@pytest.mark.parametrize("kind", ["plain", pytest.param("expanded", marks=on_request)])
def test_each_case_is_right_or_refused_by_name(kind):
    cases = [case for case in load_cases() if ("_expanded" in case.name) == (kind == "expanded")]
    counts, failures = Counter(), {}
    for case in cases:
        try:
            counts[outcome(case)] += 1
        except Exception as error:
            failures[case.name] = repr(error)
    print(f"{len(cases)} {kind} cases: {dict(counts)}")
    assert failures == {}
    assert counts["passed"] > 0.85 * len(cases)
