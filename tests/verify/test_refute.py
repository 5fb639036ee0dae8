"""The default check catches wrong rewrites, and lets right ones pass."""

import numpy as np
import pytest
from support.scripts import parse
from verify.rewrites import RIGHT, WRONG, P, V

import rx
from rx.testing import assert_same_results


def pair(params, before, after):
    return parse(f"return {before}", params), parse(f"return {after}", params)


def compare(params, before, after, **options):
    assert_same_results(*reversed(pair(params, before, after)), **options)


ROUNDING_ONLY = [
    (V("xy"), "(x + y) - y", "x"),
    (V("xy"), "x", "(x + y) - y"),
    (V("xy", "float64"), "x", "(x + y) - y"),
    (V("x"), "(x + 0.1) + 0.2", "x + 0.3"),
    (V("x", "float16"), "(x + 0.1) + 0.2", "x + 0.3"),
    (V("x", "float16"), "R.sigmoid(x)", "1.0 / (1.0 + R.exp(-x))"),
    (V("x"), "x / 10.0", "x * 0.1"),
    (V("x"), "1.0 - R.sigmoid(x)", "R.sigmoid(-x)"),
    (V("x"), "R.nn.gelu(x)", "0.5 * x * (1.0 + R.erf(x * 0.70710678))"),
    (V("x"), "R.variance(x)", "R.mean(x * x) - R.mean(x) * R.mean(x)"),
    (V("x"), "R.exp(x) / R.sum(R.exp(x))", "R.nn.softmax(x)"),
    (V("xyz"), "(x * y) * z > 1.0", "x * (y * z) > 1.0"),
    (V("xy"), "1.0 / -(x - y)", "1.0 / (y - x)"),
    (V("x", "bfloat16"), "x * 0.3 * 0.7 * 1.1", "x * 0.231"),
    (V("x", "bfloat16"), "(x + 0.3) + 0.7", "x + 1.0"),
    (V("x"), "R.astype(x, 'uint32')", "R.astype(x[::-1], 'uint32')[::-1]"),
    (V("xyz"), "x / y / z", "x / (y * z)"),
    (V("xy"), "R.require(x, n % 48 == 17)", "(x + y) - y"),
    (V("x"), "x.astype('float64').astype('int32')", "x.astype('int32')"),
    (V("xyz"), "x / z + y / z", "(x + y) / z"),
]
MORE_WRONG = [
    (V("x"), "x * 1e-6", "x * -1e-6"),
    (V("x"), "R.exp(R.log(x))", "x"),
    (V("x"), "x > 0.1", "x >= 0.1"),
    (V("x"), "R.round(x)", "R.floor(x + 0.5)"),
    (V("x"), "x", "R.astype(R.astype(x, 'float16'), 'float32')"),
    (V("x", "float64"), "R.astype(R.astype(x, 'float32'), 'float64')", "x"),
    (V("x", "int32"), "R.astype(R.astype(x, 'float32'), 'int32')", "x"),
    (V("x"), "x[:1000]", "x"),
    (V("x"), "x[:500000]", "x"),
    ('x: R.Tensor(("n", "n"), "float32")', "R.triu(x, -512)", "x"),
    (V("xy"), "R.where(y > 0.0, x, -float('inf'))", "R.where(y > 0.0, x, float('inf'))"),
    (V("x"), "R.trunc(x)", "x.astype('int16').astype('float32')"),
    (V("x"), "R.floor(x)", "R.floor(x).astype('int32').astype('float32')"),
    (V("x"), "R.argmax(x)", "R.argmax(x).astype('int16').astype('int64')"),
    (V("x", "bool"), "R.sum(x.astype('int32')) > 0", "R.sum(x.astype('uint8')) > 0"),
    (P(x="n n"), "R.triu(x, -300)", "x"),
    (P(x="n m"), "R.std(x, 1)", "R.sqrt(R.mean(x * x, 1) - R.square(R.mean(x, 1)))"),
    (V("x"), "R.require(x, n % 48 == 17 and n > 20)[:100]", "x"),
    (P(x="n m"), "R.require(x, n % 7 == 6 and m == 2 * n + 100) + 1.0", "x"),
    (V("x"), "R.require(x, n > 0) * 1.0001", "x"),
    (V("x"), "R.builtin.stop_lift_params(x) * 1.0001", "x"),
    (V("x", "bfloat16"), "x * 0.3", "x * 0.32"),
    (V("x", "bfloat16"), "x", "x * 1.25"),
    (V("xy", "float16"), "R.clip(x * y, -65504.0, 65504.0)", "x * y"),
    (
        V("x", "float16"),
        "(x.astype('float32') / R.sqrt(R.square(x.astype('float32')) + 1.0)).astype('float16')",
        "x / R.sqrt(x * x + 1.0)",
    ),
]


@pytest.mark.parametrize("case", RIGHT + ROUNDING_ONLY, ids=lambda case: case[1])
@pytest.mark.one_in(4)
def test_a_right_rewrite_raises_no_alarm(case):
    compare(*case)


@pytest.mark.parametrize("case", WRONG + MORE_WRONG, ids=lambda case: case[1])
@pytest.mark.one_in(2)
def test_a_wrong_rewrite_is_caught(case):
    with pytest.raises(AssertionError, match="the results differ"):
        compare(*case)


def test_the_simplest_input_is_reported():
    with pytest.raises(AssertionError, match=r"n=1:\n  x = float32 \(1,\) \[\d+\.0\]"):
        compare(V("x"), "R.clip(x, 0.0, 6.0)", "R.nn.relu(x)")


def test_the_solver_finds_a_value_that_no_constant_hints_at():
    pytest.importorskip("z3")
    with pytest.raises(AssertionError, match=r"\[123457\]"):
        compare(V("x", "int32"), "R.where(x * 7 + 5 == 864204, x + 1, x)", "x")


ODD = V("x"), "R.where(x * x * x == 8000.0, -x, x)", "x"


@pytest.mark.parametrize(
    "form", [lambda x: [(x,)], lambda x: (x,), lambda x: {"x": x}, lambda x: [x]]
)
def test_a_users_own_inputs(form):
    compare(*ODD, inputs=form(np.float32([1, 2])))
    with pytest.raises(AssertionError, match=r"\[1.0, 20.0\]"):
        compare(*ODD, inputs=form(np.float32([1, 20])))


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": []},
        {"inputs": {"y": 1}},
        {"inputs": (np.float64([[1]]),)},
        {"inputs": (np.float32([1]),), "sizes": [2]},
        {"trials": 0},
        {"sizes": 3},
        {"sizes": [2.5]},
        {"seed": None},
        {"derive": lambda x: x},
        {"tolerance": -1},
        {"tolerance": 0.1, "aggregate_error": 0.1},
    ],
)
def test_options_that_would_check_nothing_are_refused(options):
    with pytest.raises(rx.ArgumentError):
        compare(*ODD, **options)


def test_a_lossy_rewrite_with_new_parameters():
    x = 'x: R.Tensor((16, 32), "float32")'
    before = parse("return x @ w", f'{x}, w: R.Tensor((32, 8), "float32")')
    after = parse("return x @ R.astype(w, 'float32') / 127.0", f'{x}, w: R.Tensor((32, 8), "int8")')

    def quantized(x, w):
        return x, np.round(w * 127).astype("int8")

    assert_same_results(after, before, derive=quantized, aggregate_error=0.01)
    with pytest.raises(AssertionError, match="of the values' norm"):
        assert_same_results(after, before, derive=quantized, aggregate_error=0.001)


def test_an_integer_that_becomes_a_size_stays_small():
    compare('k: R.Prim("int64")', "R.zeros((k,), 'float32') + 1.0", "R.ones((k,), 'float32')")


def test_unknown_ranks_are_tried():
    compare("x: R.Tensor", "R.permute_dims(R.permute_dims(x))", "x")
    with pytest.raises(AssertionError, match="the results differ"):
        compare("x: R.Tensor", "R.permute_dims(x)", "x")


@pytest.mark.parametrize("bounds", ["2, 1", "5, n"])
def test_the_formula_of_clip_is_what_runs_where_its_bounds_cross(bounds):
    function = parse(f"return R.clip(x, {bounds})", 'x: R.Tensor(("n",), "int32")')
    module = rx.IRModule({"main": function})
    assert_same_results(rx.transform.LegalizeOps()(module), module, sizes=[2])


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, -3.4e38, -1e30, 1e13])
def test_an_odd_value_among_the_inputs_hides_no_difference(odd):
    x = np.float32([1, odd])
    with pytest.raises(AssertionError, match="became"):
        compare(V("x"), "x", "x + 1.0", inputs=[(x,)])
    with pytest.raises(AssertionError, match="became"):
        compare(V("xy"), "(x, y)", "(x, y * 100.0)", inputs=[(x, np.float32([1, 2]))])
    compare(V("x"), "(x + 0.1) + 0.2", "x + 0.3", inputs=[(x,)])


@pytest.mark.parametrize("guard", ["R.isnan(x)", "R.isinf(x)", "R.logical_not(R.isfinite(x))"])
def test_a_guard_against_odd_values_must_stay(guard):
    guarded = f"R.where({guard}, R.zeros_like(x), x)"
    with pytest.raises(AssertionError, match=r"0\.0 became -?(nan|inf)"):
        compare(V("x"), guarded, "x")
    compare(V("x"), f"{guarded} * 2.0", f"R.where({guard}, R.zeros_like(x), x + x)")
