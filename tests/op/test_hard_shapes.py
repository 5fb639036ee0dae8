"""Programs with one right result shape, and programs that must be rejected."""

import json

import numpy as np
import pytest
from support.corpus import SHARED

import rx
from rx.arith import evaluate
from rx.script import from_source

PATH = SHARED / "cases" / "shapes.json"
CASES = json.loads(PATH.read_text()) if PATH.exists() else []


def each(kind):
    chosen = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


@each("infer")
def test_the_shape_is_inferred_and_is_the_one_that_runs(case):
    parsed = from_source(case["source"])
    main = parsed["main"] if isinstance(parsed, rx.IRModule) else parsed
    symbols = rx.analysis.defined_symbolic_vars(main)
    for sample in case["samples"]:
        sizes = {symbol: sample[symbol.name] for symbol in symbols if symbol.name in sample}
        expected = [eval(dim, dict(sample)) for dim in case["shape"]]
        assert [evaluate(dim, sizes) for dim in main.ret_struct_info.shape] == expected
        arguments = [
            np.ones([evaluate(dim, sizes) for dim in sinfo.shape], sinfo.dtype)
            for sinfo in (param.struct_info for param in main.params)
        ]
        assert list(rx.run(parsed, *arguments).shape) == expected


@each("reject")
def test_the_program_is_rejected_at_a_line(case):
    with pytest.raises(rx.Error) as caught:
        from_source(case["source"])
    assert isinstance(caught.value, (rx.ShapeError, rx.WellFormedError))
    assert caught.value.span is not None
