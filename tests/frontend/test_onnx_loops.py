"""Loops and recurrent layers against ONNX Runtime, unrolled or not, and back out again."""

import numpy as np
import pytest
from support.onnx_models import parse, run
from support.onnx_runtime import run_exported, run_model

import rx

DRAW = np.random.RandomState(0)


def floats(*shape):
    return DRAW.uniform(-1, 1, shape).astype("float32")


def assert_matches_runtime(model, *inputs):
    mod = rx.frontend.onnx.from_onnx(model)
    assert rx.analysis.well_formed(mod)
    rx.assert_structural_equal(rx.script.from_source(mod.script()), mod)
    expected = run_model(model, *inputs)
    for results in (run(mod, *inputs), run_exported(mod, *inputs)):
        for pair in zip(results, expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)
    return mod


@pytest.mark.parametrize("steps", ["4", "seq"])
@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(kind, gates, steps):
    model = parse(
        f"""g (float[{steps}, batch, 3] x, int32[batch] lengths) => (float[a, 2, b, 5] y, float[2, b, 5] h) {{
            y, h = {kind}<hidden_size = 5, direction = "bidirectional">(x, w, r, bias, lengths)
        }}""",
        w=floats(2, 5 * gates, 3),
        r=floats(2, 5 * gates, 5),
        bias=floats(2, 10 * gates),
    )
    mod = assert_matches_runtime(model, floats(4, 2, 3), np.array([4, 2], "int32"))
    assert str(mod["main"].ret_struct_info.fields[0]).startswith(f"R.Tensor(({steps}, 2, batch, 5)")


GROWING = """g (float[n] x, int64 limit) => (float[m] y, float[k] totals) {
    y, totals = Loop(%s, yes, x) <body = step (int64 i, bool flag, float[a] old) => (bool more, float[b] new, float total) {
        new = Concat<axis = 0>(old, x)
        total = ReduceSum<keepdims = 0>(new)
        more = Less(total, bound)
    }>
}"""


@pytest.mark.parametrize(("count", "limit"), [("limit", 2), ("limit", 99), ('""', 0), ("nine", 0)])
def test_a_state_that_grows_until_a_condition_fails(count, limit):
    model = parse(GROWING % count, yes=True, nine=9, bound=np.float32(10))
    assert_matches_runtime(model, np.ones(2, "float32"), np.array(limit))


def test_a_loop_of_no_steps():
    mod = rx.frontend.onnx.from_onnx(parse(GROWING % "zero", yes=True, zero=0, bound=np.float32(1)))
    y, totals = run(mod, np.ones(2, "float32"), np.array(0))
    assert (y.tolist(), totals.shape) == ([1, 1], (0,))


@pytest.mark.parametrize("steps", ["5", "seq"])
def test_scan_backwards_along_another_axis(steps):
    model = parse(
        f"""g (float[n] start, float[n, {steps}] x) => (float[n] last, float[n, k] all) {{
            last, all = Scan(start, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = step (float[n] old, float[n] item) => (float[n] new, float[n] row) {{
                    new = Sub(item, old)
                    row = Exp(new)
                }}
            >
        }}"""
    )
    assert_matches_runtime(model, floats(3), floats(3, 5))


@pytest.mark.parametrize("least_score", [0.0, 2.0])
def test_non_max_suppression(least_score):
    model = parse(
        """g (float[b, n, 4] boxes, float[b, c, n] scores) => (int64[k, 3] y) {
            y = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        most=[6],
        overlap=np.float32([0.1]),
        least=np.float32([least_score]),
    )
    assert_matches_runtime(model, floats(2, 15, 4), floats(2, 3, 15))


@pytest.mark.parametrize("ratio", [0, 2])
def test_regions_of_interest(ratio):
    model = parse(
        f"""g (float[b, 2, h, w] x, float[n, 4] boxes, int64[n] images) => (float[n, 2, 2, 3] y) {{
            y = RoiAlign<output_height = 2, output_width = 3, sampling_ratio = {ratio}, spatial_scale = 0.5>(x, boxes, images)
        }}"""
    )
    boxes = np.float32([[1, 2, 9, 11], [-6, 0, 30, 5], [4, 4, 4.5, 4.5]])
    assert_matches_runtime(model, floats(2, 2, 7, 8), boxes, np.array([1, 0, 1]))
