import numpy as np
from support.operators import Case, by_torch, floats, ints

from rx.op import nn


def like(build, reference, *operands, **options):
    """A case whose reference gets `torch.nn.functional` and the operands."""
    reference_in_torch = by_torch(lambda torch, *xs: reference(torch.nn.functional, *xs))
    return Case(build, *operands, reference=reference_in_torch, **options)


EXTREMES = np.array([np.nan, -90, -3, -0.0, 0.5, 25, 90], "float32")
ACTIVATIONS = [
    (nn.relu, lambda F, x: F.relu(x)),
    (nn.relu6, lambda F, x: F.relu6(x)),
    (nn.gelu, lambda F, x: F.gelu(x)),
    (nn.gelu_tanh, lambda F, x: F.gelu(x, approximate="tanh")),
    (nn.selu, lambda F, x: F.selu(x)),
    (nn.silu, lambda F, x: F.silu(x)),
    (lambda x: nn.leakyrelu(x, 0.2), lambda F, x: F.leaky_relu(x, 0.2)),
    (lambda x: nn.softplus(x, 2, 3), lambda F, x: F.softplus(x, 2, 3)),
]
SOFTMAXES = [
    (lambda x: nn.softmax(x, 0), lambda F, x: F.softmax(x, 0)),
    (nn.log_softmax, lambda F, x: F.log_softmax(x, -1)),
]
MASKED = np.array([[0, -np.inf, 900], [1, 2, np.nan], [5, 4, 3]], "float32")

CASES = [
    *(like(*pair, x) for pair in ACTIVATIONS for x in (EXTREMES, floats(dtype="float16"))),
    *(like(*pair, x) for pair in SOFTMAXES for x in (MASKED, floats(2, 0))),
    *(like(*pair, floats(3, 40, dtype="bfloat16")) for pair in SOFTMAXES),
    like(nn.relu, lambda F, x: F.relu(x), ints(5, dtype="int8")),
    *(like(nn.prelu, lambda F, x, a: F.prelu(x, a), floats(2, 3, 4), floats(n)) for n in (1, 3)),
    Case(nn.dropout, floats(2, 3), reference=lambda x: (x, np.ones_like(x))),
]


def batch_norm_in_training(F, x, gamma, beta, mean, var):
    out = F.batch_norm(x, None, None, gamma, beta, training=True)
    # Unlike PyTorch's, the moving variance follows the biased estimate.
    return out, mean.lerp(x.mean((0, 2)), 0.25), var.lerp(x.var((0, 2), correction=0), 0.25)


STATISTICS = floats(3), floats(3), floats(3), floats(3, low=0.5)
CASES += [
    like(
        lambda *xs: nn.batch_norm(*xs, axis=-2, training=False),
        lambda F, x, g, b, mean, var: (F.batch_norm(x, mean, var, g, b), mean, var),
        floats(2, 3, 4),
        *STATISTICS,
    ),
    like(
        lambda *xs: nn.batch_norm(*xs, axis=1, momentum=0.25),
        batch_norm_in_training,
        floats(2, 3, 4),
        *STATISTICS,
    ),
    *(
        like(
            lambda *xs: nn.layer_norm(*xs, axes=[1, -1]),
            lambda F, x, g, b: F.layer_norm(x, (3, 4), g, b),
            *(floats(*shape, dtype=dtype) for shape in ((batch, 3, 4), (3, 4), (3, 4))),
        )
        for batch, dtype in ((2, "float32"), (0, "float32"), (2, "float16"))
    ),
    like(
        lambda *xs: nn.layer_norm(*xs, axes=-1, center=False, scale=False),
        lambda F, x, g, b: F.layer_norm(x, (4,)),
        *(floats(2, 4), floats(4), floats(4)),
    ),
    like(
        lambda *xs: nn.group_norm(*xs, 2, 1, [2, 3]),
        lambda F, x, g, b: F.group_norm(x, 2, g, b),
        *(floats(2, 6, 3, 2), floats(6), floats(6)),
    ),
    like(
        lambda *xs: nn.group_norm(*xs, 3, -1, [1]),
        lambda F, x, g, b: F.group_norm(x.mT, 3, g, b).mT,
        *(floats(2, 4, 6), floats(6), floats(6)),
    ),
    like(
        lambda *xs: nn.instance_norm(*xs, 1, [2, 3]),
        lambda F, x, g, b: F.instance_norm(x, weight=g, bias=b),
        *(floats(2, 3, 3, 2), floats(3), floats(3)),
    ),
    # The squares overflow float16.
    like(
        nn.rms_norm,
        lambda F, x, w: F.rms_norm(x, (8,), w, 1e-5),
        *(floats(2, 8, low=-900, high=900, dtype="float16"), floats(8, dtype="float16")),
    ),
]


def convolution(name, data, weight, dtype="float32", tolerance=None, **options):
    def reference(F, x, w):
        renamed = {key.replace("strides", "stride"): value for key, value in options.items()}
        return getattr(F, name.replace("_transpose", "").replace("conv", kind))(x, w, **renamed)

    kind = "conv_transpose" if "transpose" in name else "conv"
    operands = floats(*data, dtype=dtype), floats(*weight, dtype=dtype)
    return like(
        lambda x, w: getattr(nn, name)(x, w, **options), reference, *operands, tolerance=tolerance
    )


def blocked(x, block):
    """NCHW as NCHW{block}c."""
    return x.unflatten(1, (-1, block)).movedim(2, -1)


def unblocked(x):
    return x.movedim(-1, 2).flatten(1, 2)


CASES += [
    convolution("conv1d", (2, 4, 9), (6, 2, 3), strides=2, padding=1, dilation=2, groups=2),
    convolution("conv2d", (2, 3, 7, 6), (4, 3, 3, 2), strides=(2, 1), padding=(1, 2)),
    convolution("conv2d", (1, 3, 5, 5), (6, 1, 3, 3), padding=1, groups=3),
    convolution("conv1d", (5, 1, 1000), (2, 1, 500), tolerance=1e-3),  # Unrolled in parts.
    convolution("conv2d", (0, 3, 5, 5), (2, 3, 1, 1)),
    convolution("conv2d", (1, 8, 4, 4), (2, 8, 3, 3), "bfloat16"),
    convolution("conv3d", (1, 2, 4, 5, 4), (3, 2, 2, 3, 2), padding=(0, 1, 1), dilation=(2, 1, 1)),
    convolution("conv1d_transpose", (2, 4, 5), (4, 3, 3), strides=3, dilation=2, groups=2),
    convolution(
        "conv2d_transpose", (2, 2, 3, 4), (2, 3, 3, 2), strides=2, padding=1, output_padding=1
    ),
    convolution("conv2d_transpose", (0, 2, 3, 3), (2, 1, 2, 2), "float16"),
    convolution("conv3d_transpose", (1, 2, 2, 3, 2), (2, 2, 2, 2, 3), strides=(1, 2, 2)),
    like(
        lambda x, w: nn.conv2d(
            x, w, padding=(1, 0, 2, 3), data_layout="NHWC", kernel_layout="HWIO"
        ),
        lambda F, x, w: F.conv2d(
            F.pad(x.movedim(3, 1), (0, 3, 1, 2)), w.permute(3, 2, 0, 1)
        ).movedim(1, 3),
        *(floats(1, 4, 5, 3), floats(3, 2, 3, 4)),
    ),
    like(
        lambda x, w: nn.conv2d(
            x, w, data_layout="NCHW2c", kernel_layout="OIHW2i", out_layout="NCHW4c"
        ),
        lambda F, x, w: blocked(F.pad(F.conv2d(unblocked(x), unblocked(w)), (0, 0, 0, 0, 0, 2)), 4),
        *(floats(1, 2, 4, 4, 2), floats(6, 2, 3, 3, 2)),
    ),
    like(
        lambda x, w: nn.conv1d_transpose(
            x, w, data_layout="NWC", kernel_layout="OIW", out_layout="NCW"
        ),
        lambda F, x, w: F.conv_transpose1d(x.mT, w.transpose(0, 1)),
        *(floats(2, 4, 3), floats(5, 3, 2)),
    ),
    like(
        lambda x, w: nn.conv2d(x, w, out_dtype="int32"),
        lambda F, x, w: F.conv2d(x.double(), w.double()).int(),
        *(ints(*shape, low=-128, high=128, dtype="int8") for shape in ((1, 4, 4, 4), (2, 4, 3, 3))),
    ),
    like(
        nn.conv1d,
        lambda F, x, w: F.conv1d(x, w),
        *(ints(*shape, low=2**28, high=2**29) for shape in ((1, 2, 4), (2, 2, 3))),
    ),
    Case(
        nn.conv1d,
        floats(2, 0, 4),
        floats(3, 0, 2),
        reference=lambda x, w: np.zeros((2, 3, 3), "f4"),
    ),
]


def pool(name, x, *window, **options):
    """`window` is the size, the strides and the padding."""
    return like(
        lambda x: getattr(nn, name)(x, *window, **options),
        lambda F, x: getattr(F, name)(x, *window, **options),
        x,
    )


CASES += [
    pool("max_pool1d", floats(2, 3, 9), 3, 2, 1, dilation=2),
    pool("max_pool1d", np.array([[[1, np.nan, 2, -np.inf, -np.inf, 0]]], "float32"), 2, 1),
    *(pool("max_pool1d", floats(1, 2, n), 2, 3, 1, ceil_mode=True) for n in (4, 5, 6)),
    pool("max_pool2d", floats(2, 2, 7, 6), (3, 2), (2, 2), (1, 1), ceil_mode=True),
    pool("max_pool2d", ints(1, 2, 4, 4, high=0, dtype="int8"), 3, 2, 1),
    pool("max_pool2d", floats(0, 2, 4, 4), 2, 2),
    pool("max_pool3d", floats(1, 2, 4, 5, 3, dtype="bfloat16"), 2, (1, 2, 1)),
    pool("avg_pool1d", floats(2, 3, 8), 3, 2, 1),
    pool("avg_pool1d", ints(2, 3, 8), 3, 2),
    *(
        pool("avg_pool2d", floats(1, 2, 6, 7), 3, 2, 1, ceil_mode=ceil, count_include_pad=counted)
        for ceil in (False, True)
        for counted in (False, True)
    ),
    pool("avg_pool3d", floats(1, 2, 4, 5, 3, dtype="float16"), 2, 2, ceil_mode=True),
    pool("adaptive_avg_pool1d", floats(2, 3, 7), 3),
    pool("adaptive_avg_pool2d", floats(2, 3, 6, 4), (1, 7)),
    pool("adaptive_avg_pool3d", floats(1, 2, 4, 5, 3), 2),
    Case(nn.adaptive_avg_pool2d, floats(1, 2, 3, 2), reference=lambda x: x),
    like(
        lambda x: nn.max_pool2d(x, 2, layout="NCHW2c", out_layout="NHWC"),
        lambda F, x: F.max_pool2d(unblocked(x), 2, 1).movedim(1, 3),
        floats(1, 3, 4, 3, 2),
    ),
    like(
        lambda x: nn.adaptive_avg_pool2d(x, 2, "NHWC"),
        lambda F, x: F.adaptive_avg_pool2d(x.movedim(3, 1), 2).movedim(1, 3),
        floats(1, 5, 4, 3),
    ),
]


def attended(F, q, k, v, mask=None, scale=None):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    out = F.scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=True)
    return out.transpose(1, 2)


def banded(first, last):
    """Attention in which query i sees the keys from `i + first` to `i + last`."""

    def reference(F, q, k, v):
        mask = q.new_ones(q.shape[1], k.shape[1]).tril(last).triu(first).bool()
        return attended(F, q, k, v, mask)

    return reference


def attended_in_parts(torch, q, k, v, starts_q, longest, starts_k):
    parts = (
        x.split(s.diff().tolist(), 1) for x, s in ((q, starts_q), (k, starts_k), (v, starts_k))
    )
    return torch.cat([attended(torch.nn.functional, *part) for part in zip(*parts, strict=True)], 1)


QKV = floats(2, 3, 4, 5), floats(2, 6, 2, 5), floats(2, 6, 2, 3)
CASES += [
    like(nn.attention, attended, *QKV),
    like(nn.attention, attended, *(x[:0] for x in QKV)),
    like(nn.attention, attended, *(x.astype("float16") for x in QKV)),
    like(
        lambda *xs: nn.attention(*xs, scale=0.3),
        lambda F, *xs: attended(F, *xs, scale=0.3),
        *(*QKV, floats(1, 4, 1, 6)),
    ),
    like(lambda *xs: nn.attention(*xs, causal_mask="TopLeft"), banded(-9, 0), *QKV),
    like(
        lambda *xs: nn.attention(*xs, causal_mask="BottomRight", window_size=2), banded(2, 3), *QKV
    ),
    # The first queries see no key.
    like(
        lambda *xs: nn.attention(*xs, causal_mask="BottomRight"),
        banded(-9, -2),
        *(floats(1, 4, 2, 3), floats(1, 2, 2, 3), floats(1, 2, 2, 3)),
    ),
    Case(
        nn.attention_var_len,
        *(x[:1] for x in QKV),
        *(np.array(x, "int32") for x in ([0, 1, 3], [2], [0, 4, 6])),
        reference=by_torch(attended_in_parts),
    ),
]


def nll_loss(predictions, targets, *weights, **options):
    return like(
        lambda *xs: nn.nll_loss(*xs, **options),
        lambda F, x, target, *w: F.nll_loss(x, target.long(), *w, **options),
        *(predictions, targets, *weights),
    )


def pad(x, widths, mode, value=0.0):
    last_first = [width for pair in widths[:1:-1] for width in pair]
    return like(
        lambda x: nn.pad(x, widths, mode, value), lambda F, x: F.pad(x, last_first, mode, value), x
    )


TARGETS = np.array([[0, 1], [2, 1], [3, 0]], "int32")
NONE = (0, 0), (0, 0)
CASES += [
    *(
        like(nn.cross_entropy_with_logits, lambda F, x, p: F.cross_entropy(x, p), x, abs(x))
        for logits in (floats(3, 4), floats(4))
        for x in [logits - np.log(np.exp(logits).sum(-1, keepdims=True))]
    ),
    *(
        nll_loss(floats(3, 4, 2), TARGETS, floats(4, low=0.5), reduction=reduction, ignore_index=1)
        for reduction in ("none", "sum", "mean")
    ),
    nll_loss(floats(3, 4), np.array([3, -100, 0])),
    nll_loss(floats(4), np.array(2), reduction="none"),
    *(
        pad(floats(1, 2, 3, 4), [*NONE, (2, 1), (0, 3)], mode)
        for mode in ("constant", "reflect", "replicate", "circular")
    ),
    pad(floats(1, 2, 4, dtype="float16"), [*NONE, (2, -1)], "constant", -np.inf),
    pad(ints(1, 2, 0), [*NONE, (1, 1)], "constant", 7),
    like(lambda x: nn.pixel_shuffle(x, 2), lambda F, x: F.pixel_shuffle(x, 2), floats(2, 8, 2, 3)),
    *(like(nn.batch_flatten, lambda F, x: x.flatten(1), floats(n, 3, 2)) for n in (0, 2)),
]
