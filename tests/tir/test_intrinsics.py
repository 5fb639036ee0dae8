import math

import numpy as np
import pytest

import rx
from rx import tir
from rx.arith import evaluate
from rx.tir.special import erf

x, i = tir.Var("x", "float32"), tir.Var("i", "int32")


@pytest.mark.parametrize(
    "name", "acos asin atan cos cosh erf exp log log1p log2 log10 sin sqrt tan tanh".split()
)
def test_unary_functions_agree_with_math(name):
    assert evaluate(getattr(tir, name)(x), {x: 0.3}) == pytest.approx(getattr(math, name)(0.3))


@pytest.mark.parametrize(
    ("expr", "value"),
    [
        (tir.round(x), -2),
        (tir.floor(x), -3),
        (tir.trunc(x), -2),
        (tir.abs(x), 2.5),
        (tir.abs(-i), 12),
        (tir.fma(x, 2, i), 7),
        (tir.fmod(x, 2), -0.5),
        (tir.popcount(i), 2),
        (tir.clz(i), 28),
        (tir.pow(i, 2), 144),
        (tir.max(i, 3, 20), 20),
        (tir.isinf(x * tir.infinity("float32")), True),
        (tir.isfinite(x), True),
        (tir.all(i > 3, tir.any(x > 0, i < 0)), False),
        (tir.min_value("int8"), -128),
        (tir.max_value("float16"), 65504),
    ],
)
def test_values(expr, value):
    assert evaluate(expr, {x: -2.5, i: 12}) == value


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 4e-7), ("float64", 1e-15)])
def test_erf_is_accurate(dtype, tolerance):
    points = np.concatenate([np.linspace(-7, 7, 5001), [1e-20, np.inf, np.nan]]).astype(dtype)
    np.testing.assert_allclose(erf(points), [math.erf(p) for p in points], rtol=tolerance)
    assert erf(points).dtype == dtype


def test_bad_operands():
    with pytest.raises(rx.Error, match="needs an integer"):
        tir.popcount(x)
    with pytest.raises(rx.Error, match="widths differ"):
        tir.reinterpret("int64", x)


def test_the_remainder_of_integers_is_exact():
    assert evaluate(tir.fmod(i, 10), {i: -(2**31) + 1}) == math.fmod(-(2**31) + 1, 10)


@pytest.mark.parametrize(("exponent", "value"), [(1e10, math.inf), (-1e10, 0), (3, 12)])
def test_ldexp_takes_any_exponent(exponent, value):
    with np.errstate(all="ignore"):
        assert evaluate(tir.ldexp(1.5, x), {x: exponent}) == value


@pytest.mark.parametrize(("shifts_left", "as_in_tvm"), [(False, 466), (True, 1865)])
def test_a_product_in_fixed_point_with_a_shift_each_way(shifts_left, as_in_tvm):
    product = tir.q_multiply_shift_per_axis(i, 1111111111, 2, 0, 31, shifts_left, True)
    assert evaluate(product, {i: 901}) == as_in_tvm
    halved = tir.q_multiply_shift_per_axis(i, 1 << 30, 0, 1, 31, shifts_left, True)
    assert evaluate(halved, {i: -2000}) == -500
