"""Each operator's cases, with their many attributes and shapes, against finite differences."""

import os
import re

import numpy as np
import pytest
from support.operators import all_cases

import rx
from rx.runtime import map_arrays
from rx.testing import assert_gradients

# They have no gradient that rx could know: memory, other workers, and sizes that depend on values.
REFUSED = (
    "attention_var_len|R.ccl|R.memory|R.vm|R.unique|R.bitcast|R.bitwise|suppression|valid_counts"
)
LEVELS = ["symbolic", "static", "rank"][: 3 if os.environ.get("RX_GRADIENTS") else 1]


def has_floats(value):
    found = []
    map_arrays(value, found.append)
    return any(x.size and x.dtype.kind in "fV" for x in found)


def is_float(sinfo):
    return not isinstance(sinfo, rx.PrimStructInfo) and rx.op.may_be_float(sinfo)


def is_of_floats(case):
    return has_floats(case.operands) and is_float(case.function()[0].ret_struct_info)


CASES = {name: case for name, case in all_cases().items() if is_of_floats(case)}
del CASES["gradients-grad.no_grad-0"]  # It is meant to differ from finite differences.


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(6)
def test_against_finite_differences(name, level):
    if level in CASES[name].without:
        pytest.skip("it cannot be built")
    is_ranked_by_size = "gather_nd" in name or "scatter_nd" in name  # By the indices' last one.
    function, arguments, _ = CASES[name].function("static" if is_ranked_by_size else level)
    random = np.random.default_rng(0)

    def generic(x):
        """Without the ties, zeros and infinities that the case may be about."""
        if x.dtype.kind not in "fV":
            return x
        wide = np.nan_to_num(x.astype("float64"), nan=0.5, posinf=0.5, neginf=-0.5).clip(-9, 9)
        return np.asarray(wide * 0.99 + random.uniform(0.001, 0.009, x.shape)).astype(x.dtype)

    try:
        assert_gradients(function, inputs=[arguments, map_arrays(arguments, generic)])
    except rx.Error as error:
        assert re.match(f"cannot differentiate .*({REFUSED})", error.message), error
