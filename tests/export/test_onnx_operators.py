"""Every operator's cases, exported, checked by ONNX and run by ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_runtime import run_exported
from support.operators import Case, all_cases

import rx
from rx.runtime import ShapeTuple

CASES = all_cases()
NO_COUNTERPART = (
    *"print assert_op null_value layout_transform nn.attention_var_len".split(),
    *"memory. vm. builtin.alloc inspect.".split(),
)
# What may be refused in an operator that is otherwise exported.
LIMITS = "for floats|layout like|no mode|a coordinate|results of known rank|in float64"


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


def through(dtype, x):
    there_and_back = lambda x: rx.op.astype(rx.op.astype(x, dtype), "float32")  # noqa: E731
    return run_exported(Case(there_and_back, x, reference=None).function()[0], x)[0]


@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "float8_e8m0fnu", "float8_e3m4", "int2"])
def test_a_dtype_that_the_opset_lacks_is_refused(dtype):
    with pytest.raises(rx.UnsupportedError, match=f"no element type like {dtype}"):
        through(dtype, np.float32([1]))


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz", "int4"])
def test_a_cast_to_a_rare_dtype_is_numpy_s(dtype):
    large = [] if dtype == "int4" else [240, 247, 248, 255, 57344, 61440, 65535, np.inf, np.nan]
    x = np.float32([0, 1e-3, 0.3, 1.75, -2.5, 6.9, *large])
    expected = x.astype(rx.DataType(dtype).numpy).astype("float32")
    np.testing.assert_array_equal(through(dtype, x), expected)
