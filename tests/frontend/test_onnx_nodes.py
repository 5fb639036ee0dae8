"""ONNX's own test cases. `pytest -s` prints the counts that the manual gives."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.onnx_models import on_request
from support.onnx_nodes import load_cases, onnx, outcome, with_corrected_oracles

import rx

DATA = Path(onnx.__file__).parent / "backend/test/data"


def outcomes(kind, cases):
    found, failures = {}, {}
    for case in cases:
        try:
            found[case.name] = outcome(case)
        except Exception as error:
            failures[case.name] = repr(error)
    print(f"{len(cases)} {kind} cases: {dict(Counter(found.values()))}")
    assert failures == {}
    return found


# An expanded case repeats another, with the operator replaced by its definition.
@with_corrected_oracles
@pytest.mark.parametrize("kind", ["plain", pytest.param("expanded", marks=on_request)])
def test_each_case_is_right_or_refused_by_name(kind):
    cases = [case for case in load_cases() if ("_expanded" in case.name) == (kind == "expanded")]
    assert Counter(outcomes(kind, cases).values())["passed"] > 0.85 * len(cases)


@pytest.mark.parametrize("kind", ["simple", "pytorch-converted", "pytorch-operator"])
def test_older_models(kind):
    if not (DATA / kind).exists():
        pytest.skip("later releases of onnx dropped these")
    others = {name for name, how in outcomes(kind, load_cases(kind)).items() if how != "passed"}
    assert not [name for name in others if "strnorm" not in name and "gradient" not in name]


@on_request
@pytest.mark.parametrize("path", sorted(DATA.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_image_classifiers_of_old_opsets(path):
    from support.onnx_runtime import run_model

    # All the logits are equal and huge, so their softmax shows only how they were rounded.
    model = onnx.load(path)
    if (last := model.graph.node[-1]).op_type == "Softmax":
        last.op_type = "Identity"
        del last.attribute[:]
    mod = rx.frontend.onnx.from_onnx(model)
    (shape,) = ([dim.value for dim in x.struct_info.shape] for x in mod["main"].params)
    x = np.linspace(0, 1, np.prod(shape), dtype="float32").reshape(shape)
    weights = {weight.name for weight in model.graph.initializer}
    model.graph.input.sort(key=lambda value: value.name in weights)
    np.testing.assert_allclose(rx.run(mod, x), run_model(model, x)[0], rtol=1e-3, strict=True)
