"""What the rules of the neural network and image operators infer and reject."""

import numpy as np
import pytest

import rx
from rx.op import image, nn
from rx.script import R

n, m, c = (rx.tir.Var(name, "int64") for name in "nmc")


def tensor(*shape, dtype="float32"):
    return rx.Var("x", R.Tensor(shape, dtype))


def infer(call):
    return rx.BlockBuilder().normalize(call).struct_info


X, W, CHANNELS, HEADS = tensor(2, 3, 28, 28), tensor(4, 3, 3, 3), tensor(3), tensor(2, 5, 4, 8)
UNRANKED = rx.Var("x", R.Tensor(dtype="float32"))


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (nn.conv2d(tensor(n, 3, m, 9), W, 2, 1), (n, 4, (m + 1) // 2, 5)),
        (nn.conv2d(UNRANKED, W), ("?", 4, "?", "?")),
        (nn.conv2d(tensor(n, c * 4, 5, 5), tensor(m, c, 3, 3), groups=4), (n, m, 3, 3)),
        (nn.conv2d(X, W, out_layout="NHWC16c"), (2, 26, 26, 1, 16)),
        (nn.conv1d_transpose(tensor(2, 4, n), tensor(4, 3, m), 2, 1, 1), (2, 3, n * 2 + m - 3)),
        (nn.max_pool1d(tensor(2, 3, n), 2, 2, 1, ceil_mode=True), (2, 3, n // 2 + 1)),
        (nn.max_pool1d(tensor(2, 3, n), 1, 3, ceil_mode=True), (2, 3, (n + 2) // 3)),
        (
            nn.avg_pool2d(tensor(n, c, 4, 4, 16), layout="NCHW16c", out_layout="NHWC"),
            (n, 4, 4, c * 16),
        ),
        (nn.attention(tensor(1, n, 8, 4), tensor(1, m, 2, 4), tensor(1, m, 2, c)), (1, n, 8, c)),
        (nn.nll_loss(UNRANKED, tensor(n, 7, dtype="int32"), reduction="none"), (n, 7)),
        (nn.pad(UNRANKED, [1, 1, 0, 0]), ("?", "?")),
        (nn.pixel_shuffle(tensor(c * 9, n, 2), 3), (c, n * 3, 6)),
        (image.resize2d(X, rx.Var("size", R.Shape(ndim=2))), (2, 3, "?", "?")),
        (image.resize2d(X, n), (2, 3, n, n)),
    ],
)
def test_keeps_what_is_known(call, shape):
    rx.assert_structural_equal(infer(call), R.Tensor(shape, "float32"))


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: nn.gelu(tensor(2, dtype="int32")), TypeError, "R.nn.gelu: .* must be float"),
        (lambda: nn.softmax(X, 4), ValueError, "axis 4 is out of range"),
        (lambda: nn.prelu(X, tensor(4)), ValueError, "4 slopes"),
        (lambda: nn.dropout(X, 1.5), ValueError, "probability"),
        (
            lambda: nn.batch_norm(X, *[CHANNELS] * 3, tensor(4), 1),
            ValueError,
            "moving_var.*3 and 4",
        ),
        (lambda: nn.rms_norm(X, tensor(28, dtype="float16")), TypeError, "weight .* is float16"),
        (lambda: nn.rms_norm(tensor(2, n), tensor(n + 2)), ValueError, "n and n \\+ 2"),
        (lambda: nn.group_norm(X, CHANNELS, CHANNELS, 2, 1, [2]), ValueError, "into 2 groups"),
        (lambda: nn.instance_norm(X, CHANNELS, CHANNELS, 1, [-3]), ValueError, "channel axis"),
        (lambda: nn.conv2d(X, tensor(4, 2, 3, 3)), ValueError, "3 and 2"),
        (lambda: nn.conv2d(X, tensor(n * 3 + 1, 1, 3, 3), groups=3), ValueError, "output channels"),
        (lambda: nn.conv2d(tensor(2, 3, 2, 9), W), ValueError, "spans 3 does not fit"),
        (lambda: nn.conv2d(X, tensor(4, 3, 3, 3, dtype="int8")), TypeError, "is int8"),
        (lambda: nn.conv2d(X, W, strides=(1, 2, 3)), ValueError, "`strides` needs"),
        (lambda: nn.conv2d(X, W, strides=0), ValueError, "at least 1"),
        (lambda: nn.conv2d(X, W, padding=n), TypeError, "constant integer"),
        (lambda: nn.conv2d(X, W, kernel_layout="NHWC"), ValueError, "'NHWC' does not arrange"),
        (lambda: nn.conv2d_transpose(X, tensor(3, 4, 3, 3), 2, 0, 2), ValueError, "output_padding"),
        (lambda: nn.max_pool2d(tensor(2, 3, 4)), ValueError, "must have rank 4"),
        (lambda: nn.max_pool1d(tensor(2, 3, 4, 8), layout="NCW4c"), ValueError, "8 and 4"),
        (lambda: nn.attention(HEADS, *[tensor(2, 5, 3, 8)] * 2), ValueError, "no multiple"),
        (lambda: nn.attention(*[HEADS] * 3, tensor(2, 4, 5, 1)), ValueError, "does not broadcast"),
        (lambda: nn.attention(*[HEADS] * 3, causal_mask="top"), ValueError, "TopLeft"),
        (lambda: nn.nll_loss(tensor(3, 5), tensor(3)), TypeError, "must be int"),
        (lambda: nn.nll_loss(tensor(3, 5), tensor(4, dtype="int64")), ValueError, "3 and 4"),
        (lambda: nn.pad(X, [1, 1]), ValueError, "two for each axis"),
        (lambda: nn.pad(tensor(0), [1, 1], "reflect"), ValueError, "empty axis"),
        (lambda: nn.pixel_shuffle(X, 2), ValueError, "blocks of 4"),
        (lambda: image.resize2d(X, (1, 2, 3)), ValueError, "must have rank 2"),
        (lambda: image.resize2d(X, tensor(2, dtype="int64")), TypeError, "must be a shape"),
        (lambda: image.grid_sample(X, tensor(2, 2, 4, 5)), ValueError, "last axis"),
    ],
)
def test_rejects(make, error, words):
    with pytest.raises(error, match=words) as caught:
        infer(make())
    assert isinstance(caught.value, rx.Error)


def test_a_window_that_does_not_fit_is_found_at_run_time():
    @R.function
    def pool(x: R.Tensor((1, 1, "n"), "float32")):
        return R.nn.max_pool1d(x, 3)

    with pytest.raises(rx.ShapeError, match="spans 3 does not fit"):
        rx.run(pool, np.zeros((1, 1, 2), "float32"))


def test_a_target_that_is_no_class_is_an_error():
    @R.function
    def loss(x: R.Tensor((2, 3), "float32"), targets: R.Tensor((2,), "int64")):
        return R.nn.nll_loss(x, targets)

    with pytest.raises(IndexError, match=r"R\.nn\.nll_loss: .*3"):
        rx.run(loss, np.zeros((2, 3), "float32"), np.array([0, 3]))


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 20), ("float64", 50)])
@pytest.mark.parametrize("route", ["run", "decomposed", "lowered", "built"])
def test_log_softmax_keeps_the_small_loss_of_its_largest_element(route, dtype, gap):
    x = rx.Var("x", R.Tensor((2, 3), dtype))
    call, builder = nn.log_softmax(x), rx.BlockBuilder()
    with builder.function("main", [x]):
        is_decomposed = route == "decomposed"
        builder.emit_func_output(
            rx.op.definition_of(call.op).decomposed(call) if is_decomposed else call
        )
    module, logits = builder.get(), np.array([[0, gap, 0], [gap, 0, gap]], dtype)
    if route == "built":
        pytest.importorskip("llvmlite")
        result = rx.VirtualMachine(rx.build(module), rx.cpu())["main"](logits).numpy()
    else:
        result = rx.run(
            rx.transform.LegalizeOps()(module) if route == "lowered" else module, logits
        )
    expected = logits - gap - np.array([[2 * np.exp(-gap)], [np.log(2)]])
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_lowering_log_softmax_changes_no_sign():
    @R.function
    def main(x: R.Tensor((2, 3), "float32")):
        return R.sign(R.nn.log_softmax(x * 30))

    with rx.transform.verifying():
        lowered = rx.transform.LegalizeOps()(rx.IRModule({"main": main}))
    assert rx.run(lowered, np.float32([[0, 1, 0]] * 2)).tolist() == [[-1] * 3] * 2
