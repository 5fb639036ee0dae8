"""Wherever a user's number gets a dtype, it keeps its value or is refused."""

from fractions import Fraction
from math import inf, isinf, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rx
from rx import te, tir, topi
from rx.ir._dtype import SCALAR_DTYPES
from rx.script import R, T, from_source

LOSSES = [
    (300, "uint8"),
    (-1, "uint64"),
    (2**63, "int64"),
    (2**70, "int64"),
    (2.5, "int32"),
    (2.0**63, "int64"),
    (nan, "int32"),
    (inf, "int8"),
    (2, "bool"),
    (0.5, "bool"),
    (1e6, "float16"),
    (1e-9, "float16"),
    (1e39, "float32"),
    (1e-50, "float32"),
    (3.4e38, "bfloat16"),
    (2049, "float16"),
    (2**24 + 1, "float32"),
    (2**53 + 1, "float64"),
]
KEPT = [
    (255, "uint8", 255),
    (2**63 - 1, "int64", 2**63 - 1),
    (3.0, "int32", 3),
    (1, "bool", True),
    (0.1, "float16", float(np.float16(0.1))),
    (65510.0, "float16", 65504),
    (1e-45, "float32", float(np.float32(1e-45))),
    (-inf, "float32", -inf),
    (2**60, "float32", 2**60),
]


def function(parameter, result="x"):
    return from_source(f"@R.function\ndef main(x: {parameter}):\n    return {result}")


def applied(make, dtype):
    """A module that applies an operator to one element, and a zero to give it."""
    bb, x = rx.BlockBuilder(), rx.Var("x", R.Tensor((1,), dtype))
    with bb.function("main", [x]):
        bb.emit_func_output(make(x))
    return bb.get(), np.zeros(1, rx.DataType(dtype).numpy)


def padded(value, dtype, transform=lambda mod: mod):
    mod, zero = applied(lambda x: R.nn.pad(x, [1, 0], pad_value=value), dtype)
    return rx.run(transform(mod), zero)[0]


def assigned(value, dtype):
    tensor = rx.runtime.empty([1], dtype)
    tensor[0] = value
    return tensor


WAYS_IN = {
    "const": lambda value, dtype: rx.const(value, dtype).data,
    "const of a list": lambda value, dtype: R.const([value], dtype).data,
    "const of an array": lambda value, dtype: rx.const(np.array([value]), dtype).data,
    "tir.const": lambda value, dtype: np.array(tir.const(value, dtype).value).astype(dtype),
    "list argument": lambda value, dtype: function(f'R.Tensor((1,), "{dtype}")')([value]),
    "scalar argument": lambda value, dtype: function(f'R.Tensor((), "{dtype}")')(value),
    "copyfrom": lambda value, dtype: rx.runtime.empty([1], dtype).copyfrom(np.array([value])),
    "item assignment": assigned,
    "full": lambda value, dtype: rx.run(*applied(lambda _: R.full([1], value, dtype), dtype)),
    "full_like": lambda value, dtype: rx.run(*applied(lambda x: R.full_like(x, value), dtype)),
    "pad": padded,
    "lowered pad": lambda value, dtype: padded(value, dtype, rx.transform.LegalizeOps()),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_loss_is_refused(way):
    for value, dtype in LOSSES:
        with pytest.raises(rx.Error, match="does not fit"):
            WAYS_IN[way](value, dtype)


@pytest.mark.parametrize("way", WAYS_IN)
def test_what_fits_is_kept(way):
    for value, dtype, expected in KEPT:
        result = np.asarray(WAYS_IN[way](value, dtype))
        assert (result.dtype, result.item()) == (dtype, expected)


@given(st.integers(-(2**65), 2**65) | st.floats(allow_nan=False), st.sampled_from(SCALAR_DTYPES))
def test_a_constant_is_its_value_or_a_rounding_of_a_fraction(value, dtype):
    try:
        held = rx.const(value, dtype).data.numpy().item()
    except rx.ArgumentError:
        return
    if held != value:
        assert isinstance(value, float) and rx.DataType(dtype).is_float and not isinf(held)
        assert Fraction(1, 2) <= Fraction(held) / Fraction(value) <= 2


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([2**53 + 1, 0.5], None),
        ([2**24 + 1, 0.5], "float32"),
        ([-1, 2**64 - 1], None),
        (2**70, None),
        (1e300, None),
        (np.array([1 + 1j]), "float32"),
        (np.ma.array([1, 2], mask=[0, 1]), None),
        ([np.ma.array([1, 2], mask=[0, 1])], "int32"),
        ([1, None], "float32"),
        (["1"], "float32"),
        (100.0, "float4_e2m1fn"),
        (inf, "float8_e4m3fn"),
    ],
)
def test_other_losses_in_a_constant(value, dtype):
    with pytest.raises(rx.Error):
        rx.const(value, dtype)


def test_only_pythons_numbers_take_the_default_dtypes():
    values = [1, 2**40, [0.1], np.arange(2), np.ones(2), np.float64(0.1), [np.ones(2)]]
    dtypes = "int32 int64 float32 int64 float64 float64 float64"
    assert [rx.const(value).data.dtype for value in values] == dtypes.split()
    assert rx.const([2**53 + 1, 2.0], "int64").data.numpy().tolist() == [2**53 + 1, 2]


@T.prim_func
def fill(value: T.float16, out: T.Buffer((1,), "float16")):
    out[0] = value


@pytest.mark.parametrize("value", [1e6, 1e-9, 2049])
def test_scalar_arguments(value):
    out = np.zeros(1, "float16")
    for call in (function('R.Prim("float16")'), lambda v: rx.build(fill)(v, out)):
        with pytest.raises(rx.ArgumentError, match="does not fit in float16"):
            call(value)


def test_a_mask_is_never_dropped():
    hidden = np.ma.array([1], "float16", mask=[True])
    identity = function('R.Tensor((1,), "float16")')
    vm = rx.VirtualMachine(rx.build(identity), rx.cpu())
    for use in (
        identity,
        vm["main"],
        rx.runtime.tensor,
        rx.runtime.Tensor,
        lambda array: identity.bind_params({"x": array}),
        lambda array: rx.build(fill)(1.0, array),
    ):
        with pytest.raises(rx.ArgumentError, match="masked"):
            use(hidden)
    assert identity(np.ma.array([1], "float16")).tolist() == [1]


def test_the_result_of_a_packed_function_in_a_kernel():
    @T.prim_func
    def ask(out: T.Buffer((1,), "int32")):
        T.call_packed("tests.exact.unread")
        out[0] = T.call_packed("tests.exact.read")

    out = np.zeros(1, "int32")
    rx.register_func("tests.exact.unread", lambda: 2.5, override=True)
    rx.register_func("tests.exact.read", lambda: np.int64(7), override=True)
    rx.run(ask, out)
    assert out[0] == 7
    rx.register_func("tests.exact.read", lambda: 2.5, override=True)
    with pytest.raises(rx.Error, match="does not fit"):
        rx.run(ask, out)


def test_attributes_and_bounds():
    x = rx.Var("x", R.Tensor((2,), "int32"))
    for refused in (
        lambda: R.argmax(x, keepdims=2),
        lambda: R.sort(x, descending="no"),
        lambda: rx.runtime.empty([2.5]),
        lambda: function("R.Shape(ndim=1)")((2**64,)),
        lambda: topi.full([1], "int8", 300),
        lambda: topi.clip(te.placeholder([1], "int32"), 0.5, 3),
        lambda: rx.run(*applied(lambda x: R.clip(x, 0.5, 3), "int32")),
    ):
        with pytest.raises(rx.Error):
            refused()


@pytest.mark.parametrize("bounds", [(0, 2, 0.5), (126, 130)])
def test_a_range_that_its_dtype_cannot_hold(bounds):
    mod, zero = applied(lambda _: R.arange(*bounds, dtype="int8"), "int8")
    for use in (lambda: rx.run(mod, zero), lambda: rx.transform.LegalizeOps()(mod)):
        with pytest.raises(rx.Error, match="does not fit"):
            use()


def test_a_printed_scalar_keeps_the_digits_that_its_dtype_lacks():
    """TVM prints both, for an epsilon and for the least bfloat16."""
    assert T.float16(1e-12).value == 1e-12
    assert T.bfloat16(-3.4028234663852886e38).value == -3.4028234663852886e38
