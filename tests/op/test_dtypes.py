"""A call that passes its rule also runs, whatever the dtype, and its kernel gives the same."""

import numpy as np
import pytest
from support.operators import Case, all_cases

import rx

DTYPES = ["bool", "int8", "uint8", "uint64", "float16", "bfloat16"]
FAMILIES = ("elementwise", "statistics", "linear_algebra", "create")
FIRST_CASES = {
    name: case
    for name, case in all_cases().items()
    if name.startswith(FAMILIES) and name.endswith("-0") and case.operands
}


def with_dtype(operand, dtype):
    if not isinstance(operand, np.ndarray) or operand.dtype != "float32":
        return operand
    small = np.arange(operand.size).reshape(operand.shape) % 3 + 1
    return np.asarray(small).astype("float32").astype(rx.DataType(dtype).numpy)


@pytest.mark.parametrize("case", FIRST_CASES.values(), ids=list(FIRST_CASES))
def test_what_infers_runs(case):
    for dtype in DTYPES:
        operands = [with_dtype(operand, dtype) for operand in case.operands]
        retyped = Case(case.build, *operands, reference=None)
        try:
            module = rx.IRModule({"main": retyped.function()[0]})
        except rx.KindError:
            assert not rx.DataType(dtype).is_float
            continue
        expected = rx.run(module, *operands)
        retyped.reference = lambda *operands, expected=expected: expected
        retyped.check(rx.run(rx.transform.LegalizeOps()(module), *operands))
