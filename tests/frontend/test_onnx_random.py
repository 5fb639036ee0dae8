"""ONNX's random operators: their distributions, and what a seed repeats."""

import numpy as np
import pytest
from support.onnx_models import parse, run

import rx

COUNT = 40_000


def imported(signature, body, **weights):
    model = parse(f"g ({signature}) => (float[] y) {{ {body} }}", 22, **weights)
    model.graph.output[0].ClearField("type")
    mod = rx.frontend.onnx.from_onnx(model)
    assert rx.analysis.well_formed(mod)
    rx.assert_structural_equal(rx.script.from_source(mod.script()), mod)
    rx.seed(0)
    return mod


def test_a_range_keeps_its_upper_end_out_in_16_bits():
    mod = imported("float16[n] x", "y = RandomUniformLike<low = 100.0, high = 101.0>(x)")
    (y,) = run(mod, np.zeros(COUNT, "float16"))
    assert (y.dtype, y.min(), y.max()) == ("float16", 100, 101 - 2**-4)


def test_normal():
    (y,) = run(imported("", f"y = RandomNormal<mean = 3.0, scale = 2.0, shape = [{COUNT}]>()"))
    np.testing.assert_allclose([y.mean(), y.std()], [3, 2], rtol=0.02)


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.2, 1]), (COUNT, 1))
    (y,) = run(imported("float[n, 3] p", "y = Bernoulli<dtype = 9>(p)"), chances)
    assert y.dtype == bool
    np.testing.assert_allclose(y.mean(0), chances[0], rtol=0.05)


def test_multinomial_takes_logarithms_of_weights():
    chances = np.float32([[0.1, 0.9, 0], [0.5, 0.2, 0.3]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 200
    (y,) = run(imported("float[n, 3] x", f"y = Multinomial<sample_size = {COUNT}>(x)"), logits)
    assert (y.dtype, y.shape) == ("int32", (2, COUNT))
    shares = [np.bincount(row, minlength=3) / COUNT for row in y]
    np.testing.assert_allclose(shares, chances, rtol=0.05)


def test_dropout_that_the_caller_turns_on():
    mod = imported("float[n] x, bool on", "y = Dropout(x, ratio, on)", ratio=np.float32(0.75))
    x = np.ones(COUNT, "float32")
    (y,) = run(mod, x, np.array(True))
    assert set(y) == {0, 4} and abs(y.mean() - 1) < 0.03
    assert (run(mod, x, np.array(False))[0] == 1).all()


def test_small_draws_are_neither_folded_nor_merged():
    body = "a = RandomUniform<shape = [2]>() b = RandomUniform<shape = [2]>() y = Sub(a, b)"
    mod = rx.transform.EliminateCommonSubexpr()(imported("", body))
    first, second = (run(mod)[0].tolist() for _ in range(2))
    rx.seed(0)
    assert all(first) and run(mod)[0].tolist() == first != second


def test_a_seed_of_its_own_decides_a_node_s_draws():
    def drawn(seed):
        mod = imported("", f"y = RandomNormal<shape = [2], seed = {seed}>()")
        rx.seed(None)
        return run(mod)[0].tolist()

    assert drawn(-1.0) == drawn(-1.0) != drawn(2.0)


LOOP = """y = Loop(steps, on) <body = step (int64 i, bool c) => (bool d, float[1] row) {
    d = Identity(c)
    row = RandomUniform<shape = [1]%s>()
}>"""


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_each_step_of_a_loop_draws_anew(is_unrolled):
    if is_unrolled:
        (y,) = run(imported("", LOOP % "", on=True, steps=5))
    else:
        (y,) = run(imported("int64 steps", LOOP % "", on=True), np.array(5))
    assert len(set(y.ravel())) == 5


def test_a_seed_inside_a_loop_is_refused():
    with pytest.raises(rx.UnsupportedError, match="RandomUniform with a `seed` inside a loop"):
        imported("int64 steps", LOOP % ", seed = 1.0", on=True)
