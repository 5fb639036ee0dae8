"""Every operator's cases, exported, checked by ONNX and run by ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_runtime import run_exported
from support.operators import Case, all_cases

import rx
from rx.runtime import ShapeTuple

CASES = all_cases()
NO_COUNTERPART = (
    *"print null_value layout_transform nn.attention_var_len".split(),
    *"vision.get_valid_counts vision.non_max_suppression".split(),
    *"memory. vm. builtin.alloc inspect. ccl.".split(),
)
# What may be refused in an operator that is otherwise exported.
LIMITS = "for floats|layout like|a coordinate|results of known rank|in float64|a seed"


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


def on_both(body, *arguments):
    function = Case(body, *arguments, reference=None).function("static")[0]
    return rx.run(function, *arguments), run_exported(function, *arguments)[0]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_cubic_resize_shrinks_with_its_channels_last(channels):
    x = np.random.default_rng(0).random((2, 4, 6, channels), "float32")
    ours, theirs = on_both(
        lambda x: rx.op.image.resize2d(x, (2, 3), layout="NHWC", method="cubic"), x
    )
    np.testing.assert_allclose(theirs, ours, atol=1e-5)


def test_a_reflection_wider_than_its_axis_is_refused():
    x = np.float32([1, 2, 3])
    for result in on_both(lambda x: rx.op.nn.pad(x, [2, 0], "reflect"), x):
        assert result.tolist() == [3, 2, 1, 2, 3]
    with pytest.raises(rx.UnsupportedError, match="reflects only"):
        on_both(lambda x: rx.op.nn.pad(x, [0, 3], "reflect"), x)


@pytest.mark.parametrize("zero", [np.int32(-(2**31)), np.uint32(2**32 - 1)])
def test_dequantize_does_not_wrap_around_a_wide_zero_point(zero):
    arguments = np.int8([100]), np.array(1, "float32"), np.array(zero)
    for result in on_both(rx.op.dequantize, *arguments):
        assert result.tolist() == [np.float32(100 - int(zero))]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_a_scattered_mean_does_not_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    data, updates = np.array([high - 1, low + 1], dtype), np.array([high] * 300 + [low], dtype)
    arguments = data, np.int64([0] * 300 + [1]), updates
    for result in on_both(lambda *xs: rx.op.scatter_elements(*xs, 0, "mean"), *arguments):
        assert result.tolist() == [high - 1, low]
