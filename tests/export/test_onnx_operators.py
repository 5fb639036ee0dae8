"""Every operator's cases, exported, checked by ONNX and run by ONNX Runtime."""

from copy import copy

import numpy as np
import pytest
from support.onnx_runtime import run_exported
from support.operators import all_cases

import rx
from rx.runtime import ShapeTuple

CASES = all_cases()
NO_COUNTERPART = (
    *"print assert_op null_value layout_transform nn.attention_var_len".split(),
    *"memory. vm. builtin.alloc inspect.".split(),
)
# What may be refused in an operator that is otherwise exported.
LIMITS = "for floats|layout like|no mode|a coordinate|results of known rank"
# ONNX leaves open whether these pass on a NaN, and its runtime does not.
DROP_NAN = ("relax.scatter_nd", "relax.nn.max_pool1d")


def as_described(results, sinfo):
    """The flat results of a model, as the values that a StructInfo describes."""
    if isinstance(sinfo, rx.TupleStructInfo):
        return tuple(as_described(results, field) for field in sinfo.fields)
    result = next(results)
    if isinstance(sinfo, rx.ShapeStructInfo):
        return ShapeTuple(result.tolist())
    if isinstance(sinfo, rx.PrimStructInfo):
        return result.item()
    return result.astype(sinfo.dtype.numpy) if sinfo.dtype == "bfloat16" else result


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    operator = case.operators[-1].name
    if operator in DROP_NAN and any(np.isnan(x).any() for x in case.operands):
        pytest.skip("ONNX does not define the result")
    if operator == "relax.erf":  # ONNX Runtime has it only in single precision.
        case = copy(case)
        case.tolerance = case.tolerance or (1e-6 if case.operands[0].itemsize == 8 else None)
    for level in sorted({"static", "symbolic"} - set(case.without)):
        function, arguments, _ = case.function(level)
        try:
            results = run_exported(function, *arguments)
        except rx.UnsupportedError:
            is_absent = operator.removeprefix("relax.").startswith(NO_COUNTERPART)
            with pytest.raises(
                rx.UnsupportedError, match="no such operator" if is_absent else LIMITS
            ):
                raise
        else:
            case.check(as_described(iter(results), function.ret_struct_info))
