"""A node that breaks the specification is an error, in the import or in the run."""

import numpy as np
import pytest
from support.onnx_models import parse, run
from support.onnx_runtime import run_model
from support.onnx_sweep import probe

import rx

f32, i32 = np.float32, np.int32


def ones(*shape):
    return np.ones(shape, f32)


def recurrent(*rest, **attributes):
    operands = ones(3, 2, 4), ones(1, 5, 4), ones(1, 5, 5), *rest
    return probe("RNN", 14, *operands, **{"hidden_size": 5, **attributes})


IMAGE = ones(1, 1, 4, 4)
INVALID = [
    probe("Split", 18, ones(6), outputs=2, num_outputs=3),
    probe("Split", 18, ones(6), outputs=3, num_outputs=2),
    probe("Split", 18, ones(5), outputs=4, num_outputs=4),
    probe("Split", 13, ones(5), outputs=2),
    probe("Split", 13, ones(5), [7, -2], outputs=2),
    probe("Split", 13, ones(5), [1, 2, 2], outputs=2),
    probe("ReverseSequence", 10, ones(3, 2), [2, -1]),
    probe("ReverseSequence", 10, ones(3, 2), [2, 4]),
    probe("ReverseSequence", 10, ones(3, 2), [2]),
    probe("ReverseSequence", 10, ones(2, 2), [2, 1], batch_axis=0),
    recurrent(None, i32([2, -1])),
    recurrent(None, i32([2, 4])),
    recurrent(None, None, ones(1, 1, 5)),
    recurrent(hidden_size=4),
    recurrent(direction="bidirectional"),
    probe("Squeeze", 13, ones(2, 1), [0]),
    probe("Squeeze", 13, ones(2, 1), np.int64([])),
    probe("Celu", 12, ones(2), alpha=0.0),
    probe("Attention", 23, IMAGE, IMAGE, IMAGE, softcap=-2.0),
    probe("ConvTranspose", 11, IMAGE, ones(1, 1, 1, 2), strides=[2, 2], auto_pad="SAME_UPPER"),
    probe("Expand", 13, ones(3), [2]),
    probe("Tile", 13, ones(2, 2), [2]),
    probe("TopK", 11, ones(3), [-1], outputs=2),
    probe("TopK", 11, ones(3), [4], outputs=2),
    probe("Pad", 18, ones(3), [-2, -2]),
    probe("Slice", 13, ones(3, 3), [0, 1], [2, 3], [0, -2]),
    probe("Trilu", 14, ones(2, 2), [0, 1]),
    probe("CumSum", 14, ones(2, 2), [0, 1]),
    probe("Range", 11, f32(0), f32(1), f32(0)),
    probe("OneHot", 11, [0], 2, f32([0, 1, 2])),
    probe("Resize", 13, IMAGE, None, f32([1, 1, 2, 0])),
    probe("Resize", 13, IMAGE, None, f32([1, 1, 2, 2, 2])),
    probe("Conv", 11, IMAGE, ones(1, 1, 3, 3), kernel_shape=[2, 2]),
    probe("Conv", 11, IMAGE, ones(1, 1, 3, 3), strides=[2]),
    probe("Conv", 11, IMAGE, ones(2, 1, 3, 3), ones(1)),
    probe("MaxPool", 12, IMAGE, kernel_shape=[2]),
    probe("MaxUnpool", 11, ones(1, 1, 1), [[[-1]]], kernel_shape=[2]),
    probe("DequantizeLinear", 21, np.int8([1, 2, 3, 4]), ones(2), axis=0, block_size=4),
    probe("TensorScatter", 24, ones(1, 3, 1), ones(1, 1, 1), [-1]),
    probe("Mod", 13, [1], [2], fmod=2),
    probe("Unique", 11, ones(2), sorted=2),
    probe("HannWindow", 17, 4, periodic=2),
    probe("Add", 14, ones(1), ones(1), ones(1)),
    probe("HardSwish", 14, ones(1), ones(1)),
    probe("HardSwish", 14, ones(1), alpha=0.5),
]


@pytest.mark.parametrize("node", INVALID, ids=[node.operator for node in INVALID])
def test_an_invalid_node(node):
    for form in "constant", "symbolic", "fed":
        with pytest.raises(rx.Error):
            node.actual(form)


@pytest.mark.parametrize(
    "node",
    [
        probe("Squeeze", 13, ones(2, 3), np.int64([])),
        probe("RNN", 14, ones(0, 1, 2), ones(1, 1, 2), ones(1, 1, 1), None, None, ones(1, 1, 1), hidden_size=1, outputs=2),
    ],
    ids=["no axes", "no steps"],
)  # fmt: skip
def test_an_empty_operand(node):
    for form in "constant", "symbolic", "fed":
        node.check(node.actual(form), node.expected())


@pytest.mark.parametrize(
    "text",
    [
        "g (float x) => (float y) { y = Neg(x) y = Abs(x) }",
        "g (float y) => (float z) { y = Neg(y) z = Abs(y) }",
        "g (float y, float y) => (float z) { z = Abs(y) }",
        "g (float x) => (float y) <float y = {1}> { y = Neg(x) }",
        "g (float x) => (float z) <float y = {1}, float y = {2}> { z = Add(x, y) }",
        """g (bool x) => (bool z) {
            z = If<then_branch = a () => (bool y) { y = Not(x) y = Identity(x) },
                   else_branch = b () => (bool w) { w = Not(x) }>(x)
        }""",
    ],
    ids=["nodes", "an input", "inputs", "a weight", "weights", "a branch"],
)
def test_a_name_is_defined_once(text):
    with pytest.raises(rx.ArgumentError, match="defines `y` more than once"):
        rx.frontend.onnx.from_onnx(parse(text))


def test_a_weight_may_be_written_twice():
    model = parse("g (float x) => (float z) <float y = {2}, float y = {2}> { z = Add(x, y) }")
    assert rx.run(rx.frontend.onnx.from_onnx(model), ones()) == 3


def test_an_output_has_its_declared_dtype():
    model = parse("g (float[1] x) => (int32[1] y) { y = Neg(x) }")
    with pytest.raises(rx.KindError, match="`y` is declared as int32, but is float32"):
        rx.frontend.onnx.from_onnx(model)
    assert rx.run(rx.frontend.onnx.from_onnx(model, dtype_dict={"x": "int8"}), np.int8([1])) == -1


def test_scanned_inputs_have_one_length():
    model = parse("""g (float[n] a, float[m] b) => (float[n] y) {
        y = Scan<num_scan_inputs = 2, body = add (float p, float q) => (float r) { r = Add(p, q) }>(a, b)
    }""")
    mod = rx.frontend.onnx.from_onnx(model)
    assert rx.run(mod, ones(2), ones(2)).tolist() == [2, 2]
    with pytest.raises(rx.RunError, match="scanned inputs"):
        rx.run(mod, ones(2), ones(3))


def test_a_model_that_names_only_other_domains_has_the_latest_opset():
    model = parse("g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }")
    del model.opset_import[0]
    results = run(rx.frontend.onnx.from_onnx(model), ones(1, 2, 2))
    np.testing.assert_allclose(results, run_model(model, ones(1, 2, 2)))


def test_a_body_cannot_end_a_loop_that_has_no_condition():
    text = """g (float[1] x, int64 count) => (float[1] y) {
        y = Loop<body = twice (int64 i, bool c, float[1] s) => (bool d, float[1] r) {
            d = Less(i, one)
            r = Add(s, s)
        }>(count, , x)
    }"""
    mod = rx.frontend.onnx.from_onnx(parse(text, one=1))
    assert rx.run(mod, ones(1), np.array(2)) == 4
    with pytest.raises(rx.RunError, match="no condition"):
        rx.run(mod, ones(1), np.array(3))
