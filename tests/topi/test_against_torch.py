import pytest
from support.lowering import check_te, floats

from rx import topi
from rx.topi import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional

X = floats(2, 4, 7, 9)
SCALE, SHIFT = floats(4), floats(4) + 1


def check(function, reference, *arrays, **options):
    expected = reference(*map(torch.tensor, arrays)).numpy()
    check_te(function, expected, *arrays, tolerance=1e-4, **options)


@pytest.mark.parametrize(("stride", "pad", "dilation", "groups"), [(1, 0, 1, 1), (2, 1, 2, 2)])
def test_convolutions(stride, pad, dilation, groups):
    check(
        lambda x, w: nn.group_conv2d_nchw(x, w, stride, pad, dilation, groups),
        lambda x, w: F.conv2d(x, w, None, stride, pad, dilation, groups),
        X,
        floats(6, 4 // groups, 3, 3),
    )
    check(
        lambda x, w: nn.conv_transpose(x, w, stride, pad, dilation, groups, stride - 1, "NCHW"),
        lambda x, w: F.conv_transpose2d(x, w, None, stride, pad, stride - 1, groups, dilation),
        X,
        floats(4, 3, 2, 3),
    )


def test_convolution_with_channels_last():
    check(
        lambda x, w: nn.conv1d(x, w, padding="SAME", data_layout="NWC"),
        lambda x, w: F.conv1d(x.permute(0, 2, 1), w.permute(2, 1, 0), padding=1).permute(0, 2, 1),
        floats(2, 7, 4),
        floats(3, 4, 5),
    )


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (2, 3, 1)])
def test_pooling(size, stride, pad, ceil_mode):
    check(
        lambda x: nn.pool2d(x, size, stride, 1, pad, "max", ceil_mode),
        lambda x: F.max_pool2d(x, size, stride, pad, 1, ceil_mode),
        X,
    )
    for counted in (False, True):
        check(
            lambda x, c=counted: nn.pool2d(x, size, stride, 1, pad, "avg", ceil_mode, "NCHW", c),
            lambda x, c=counted: F.avg_pool2d(x, size, stride, pad, ceil_mode, c),
            X,
        )


CASES = {
    "adaptive_avg": (
        lambda x: nn.adaptive_pool(x, (5, 3), "avg"),
        lambda x: F.adaptive_avg_pool2d(x, (5, 3)),
        X,
    ),
    "global_max": (lambda x: nn.global_pool(x, "max"), lambda x: F.adaptive_max_pool2d(x, 1), X),
    "softmax": (lambda x: nn.softmax(x, 1), lambda x: F.softmax(x, 1), X * 100),
    "log_softmax": (nn.log_softmax, lambda x: F.log_softmax(x, -1), X * 100),
    "softplus": (lambda x: nn.softplus(x, 2.0), lambda x: F.softplus(x, 2), X * 20),
    "prelu": (nn.prelu, F.prelu, X, SCALE),
    "erf": (topi.erf, torch.erf, X * 2),
    "dense": (nn.dense, F.linear, floats(3, 5), floats(4, 5), SHIFT),
    "batch_matmul": (nn.batch_matmul, lambda a, b: a @ b.mT, floats(1, 3, 5), floats(2, 4, 5)),
    "layer_norm": (
        lambda x, g, b: nn.layer_norm(x, g, b, [-2, -1]),
        lambda x, g, b: F.layer_norm(x, (7, 9), g, b),
        X + 50,
        floats(7, 9),
        floats(7, 9),
    ),
    "group_norm": (
        lambda x, g, b: nn.group_norm(x, g, b, 2, 1, [2, 3]),
        lambda x, g, b: F.group_norm(x, 2, g, b),
        X,
        SCALE,
        SHIFT,
    ),
    "instance_norm": (
        lambda x, g, b: nn.instance_norm(x, g, b, 1, [2, 3]),
        lambda x, g, b: F.instance_norm(x, weight=g, bias=b),
        X,
        SCALE,
        SHIFT,
    ),
    "rms_norm": (
        lambda x, w: nn.rms_norm(x, w, [3]),
        lambda x, w: F.rms_norm(x, (9,), w, 1e-5),
        X,
        floats(9),
    ),
    "nearest": (lambda x: nn.upsampling(x, 2.0, 2), lambda x: F.interpolate(x, (14, 18)), X),
    "bilinear": (
        lambda x: nn.upsampling(x, 2, 2, "NCHW", "bilinear", True),
        lambda x: F.interpolate(x, (14, 18), mode="bilinear", align_corners=True),
        X,
    ),
    "bicubic": (
        lambda x: topi.image.resize2d(x, [0] * 4, (10, 5), method="cubic"),
        lambda x: F.interpolate(x, (10, 5), mode="bicubic"),
        X,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    check(*CASES[name])


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(training):
    check(
        lambda *args: nn.batch_norm(*args, training=training)[0],
        lambda x, g, b, mean, var: F.batch_norm(x, mean, var, g, b, training),
        *(X, SCALE, SHIFT, SCALE, SHIFT**2),
    )


@pytest.mark.parametrize(("stride", "pad", "extra"), [(1, 0, 0), (3, 1, 2), (2, 3, 1)])
def test_an_infinite_weight_reaches_only_what_a_transposed_convolution_adds_it_to(
    stride, pad, extra
):
    weights = floats(4, 3, 2, 3)
    weights[1, 2, 0, 1] = float("inf")
    check(
        lambda x, w: nn.conv_transpose(x, w, stride, pad, 1, 1, extra, "NCHW"),
        lambda x, w: F.conv_transpose2d(x.double(), w.double(), None, stride, pad, extra).float(),
        X,
        weights,
    )
