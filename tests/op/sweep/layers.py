"""Probes of the layers of networks, and of the operators on images."""

import math
from itertools import product

import numpy as np
from op.sweep.probe import EQUAL, STABLE, Probe, functional, in_torch, quotient
from op.sweep.values import LONG, Values
from support import detection

EPSILON = 1e-5


def one(*_):
    return 1


def softmaxes(v):
    for name, scale in ("softmax", None), ("log_softmax", one):
        reference = functional(lambda F, x, name=name: getattr(F, name)(x, -1))
        options = {"within": STABLE, "scale": scale}
        yield Probe(f"nn.{name}", reference, v.rows(6), **options)
        yield Probe(f"nn.{name}/long", reference, v.long, terms=LONG, **options)
        yield Probe(f"nn.{name}/empty", reference, v.mixed(2, 0))


def standardized(x, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + EPSILON)


def normalization(v):
    def layer(x, gamma, beta, axis):
        return standardized(x, axis) * gamma + beta

    def rms(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weight

    def instance(x, gamma, beta, *_):
        return standardized(x, 2) * gamma[:, None] + beta[:, None]

    def group(x, gamma, beta, *_):
        return standardized(x, (1, 2)) * gamma[:, None] + beta[:, None]

    def training(x, gamma, beta, mean, var, _):
        moved = 0.9 * mean + 0.1 * x.mean((0, 2)), 0.9 * var + 0.1 * x.var((0, 2))
        return standardized(x, (0, 2)) * gamma[:, None] + beta[:, None], *moved

    def inference(x, gamma, beta, mean, var, _):
        y = (x - mean[:, None]) / np.sqrt(var[:, None] + EPSILON)
        return y * gamma[:, None] + beta[:, None], mean, var

    def affine(size):
        return v.usual(size, seed=1), v.usual(size, seed=2)

    for label, x in ("", v.rows(6)), ("/long", v.long):
        rows, length = x.shape
        options = {"within": STABLE, "terms": length}
        yield Probe(f"nn.layer_norm{label}", layer, x, *affine(length), -1, **options)
        yield Probe(f"nn.rms_norm{label}", rms, x, v.usual(length), **options)
        yield Probe(f"nn.instance_norm{label}", instance, x[None], *affine(rows), 1, [2], **options)
        grouped = x.reshape(rows, 2, -1)
        yield Probe(f"nn.group_norm{label}", group, grouped, *affine(2), 1, 1, [2], **options)
        operands = x[None], *affine(rows), v.usual(rows), v.usual(rows, low=0), 1
        yield Probe(f"nn.batch_norm{label}", training, *operands, **options)
        if not label:
            attrs = {"training": False}
            yield Probe("nn.batch_norm/inference", inference, *operands, attrs=attrs, **options)
    yield Probe("nn.layer_norm/empty", layer, v.mixed(0, 3), *affine(3), -1)


def convolutions(v):
    for rank in 1, 2, 3:
        x = v.rows(2, *(3,) * rank)
        plain = functional(lambda F, *args, name=f"conv{rank}d": getattr(F, name)(*args))
        yield Probe(f"nn.conv{rank}d", plain, x, v.terms(3, 2, *(2,) * rank), within=STABLE)
        operands = v.terms(2, 2, *(3,) * rank), v.terms(2, 3, *(2,) * rank), 2
        yield Probe(f"nn.conv{rank}d_transpose", spread, *operands, within=STABLE)
    long = v.long.reshape(2, -1, 2)
    dot = lambda x, w: (x * w).sum((1, 2), keepdims=True)  # noqa: E731
    yield Probe("nn.conv1d/long", dot, long, long[1:], within=STABLE, terms=LONG)
    nothing = lambda x, w: np.zeros((2, 3, 3))  # noqa: E731
    yield Probe("nn.conv1d/empty", nothing, v.mixed(2, 0, 4), v.mixed(3, 0, 2))


def spread(x, weight, stride):
    """A transposed convolution whose windows just touch."""
    out = np.zeros((len(x), weight.shape[1], *(stride * n for n in x.shape[2:])), x.dtype)
    for offset in product(*map(range, weight.shape[2:])):
        part = np.moveaxis(np.moveaxis(x, 1, -1) @ weight[(..., *offset)], -1, 1)
        out[(..., *(slice(start, None, stride) for start in offset))] = part
    return out


def pooling(v):
    def pooled(combine, spans):
        """`combine` of each window, which has one of `spans` on each axis."""

        def reference(x, *_):
            rank = x.ndim - 2
            windows = (
                x[(..., *(slice(*s) for s in window))] for window in product(spans, repeat=rank)
            )
            results = [combine(window.reshape(*x.shape[:2], -1)) for window in windows]
            return np.stack(results, -1).reshape(*x.shape[:2], *[len(spans)] * rank)

        return reference

    def mean(x):
        return quotient(x.sum(-1), x.shape[-1])

    padded, halves = [(0, 1), (1, 3)], [(0, 2), (1, 3)]
    for rank in 1, 2, 3:
        x = v.rows(1, *(3,) * rank)
        largest = pooled(lambda x: x.max(-1), padded)
        yield Probe(f"nn.max_pool{rank}d", largest, x, 2, 2, 1, within=EQUAL)
        yield Probe(f"nn.avg_pool{rank}d", pooled(mean, halves), x, 2, within=STABLE)
        yield Probe(f"nn.adaptive_avg_pool{rank}d", pooled(mean, halves), x, 2, within=STABLE)
    whole, x = pooled(mean, [(0, LONG)]), v.long[None]
    yield Probe("nn.adaptive_avg_pool1d/long", whole, x, 1, within=STABLE, terms=LONG)
    yield Probe("nn.avg_pool1d/long", whole, x[..., :5000], 5000, within=STABLE, terms=5000)


def attention(v):
    def attended(query, key, value, bias=0):
        scores = np.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(query.shape[-1]) + bias
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights = np.nan_to_num(weights / weights.sum(-1, keepdims=True))  # If all are masked.
        return np.einsum("bhqk,bkhd->bqhd", weights, value)

    def in_parts(query, key, value, *_):
        parts = [attended(query[:, s], key[:, s], value[:, s]) for s in (np.s_[:1], np.s_[1:])]
        return np.concatenate(parts, 1)

    query, key, value = (v.usual(1, 3, 2, 4, seed=seed) for seed in range(3))
    yield Probe("nn.attention", attended, query, key, value, within=STABLE)
    large = (v.usual(1, 3, 2, 4, low=200, high=400, seed=seed) for seed in range(2))
    yield Probe("nn.attention/large", attended, *large, value, within=STABLE)
    long = v.long.reshape(2, 1, LONG, 1, 1)
    yield Probe("nn.attention/long", attended, v.of([[[[1]]]]), *long, within=STABLE, terms=LONG)
    masked = -math.inf if v.dtype != "float8_e4m3fn" else v.low
    bias = v.of([[[[0, masked, 1], [masked] * 3, [v.low, 2, 0]]]])
    yield Probe("nn.attention_bias", attended, query, key, value, bias, within=STABLE)
    starts, longest = np.int32([0, 1, 3]), np.int32([2])
    yield Probe("nn.attention_var_len", in_parts, query, key, value, starts, longest, within=STABLE)


def losses(v):
    def each_loss(x, targets, weights, _):
        classes = targets.clip(0)
        return np.where(targets < 0, 0, -x[np.arange(len(x)), classes] * weights[classes])

    entropy = lambda x, labels: quotient(-(x * labels).sum(keepdims=True), len(x))[0, 0]  # noqa: E731
    name = "nn.cross_entropy_with_logits"
    yield Probe(name, entropy, v.usual(3, 4, high=0), v.usual(3, 4, low=0), within=STABLE)
    rows = v.rows(3)
    targets = np.array([1, 1, -100, 2] * len(rows))[: len(rows)]
    yield Probe("nn.nll_loss", each_loss, rows, targets, v.usual(3, low=1), "none", within=STABLE)
    if not v.is_float:
        return
    yield Probe(f"{name}/long", entropy, v.long.T, v.long.T, within=STABLE, terms=2 * LONG)
    chosen = functional(lambda F, x, targets, w, how: F.nll_loss(x, targets, w, reduction=how))
    operands = v.long.T, np.arange(LONG) % 2, v.of([1, 2]), "mean"
    yield Probe("nn.nll_loss/long", chosen, *operands, within=STABLE, terms=2 * LONG)
    yield Probe("nn.nll_loss/empty", chosen, rows[:0], targets[:0], v.usual(3), "mean")


def images(v):
    def interpolated(mode):
        return functional(lambda F, x, size: F.interpolate(x.double(), size, mode=mode))

    def largest(x, *_):
        """A rounding of a coordinate is relative to the image, and not to one pixel."""
        return np.abs(x).max()

    def doubled(x, size):
        for axis in range(2, x.ndim):
            x = x.repeat(2, axis)
        return x

    nearest = {
        "method": "nearest_neighbor",
        "coordinate_transformation_mode": "asymmetric",
        "rounding_method": "floor",
    }
    yield Probe("image.resize2d/nearest", doubled, v.mixed(1, 2, 4, 7), (8, 14), attrs=nearest)
    yield Probe(
        "image.resize3d/nearest", doubled, v.mixed(1, 1, 2, 4, 7), (4, 8, 14), attrs=nearest
    )
    options = {"within": STABLE, "scale": largest}
    # Integers are rounded afterwards, so the weights and their products are to be exact.
    size = (7, 3) if v.is_float else (8, 10)
    x = v.usual(1, 2, 4, 5, low=-100, high=100)
    volume = v.usual(1, 1, 2, 4, 5, low=-100, high=100)
    if v.dtype != "bool":
        yield Probe("image.resize2d", interpolated("bilinear"), x, size, **options)
        yield Probe("image.resize3d", interpolated("trilinear"), volume, (4, *size), **options)
    if v.is_float:
        attrs = {"method": "cubic"}
        yield Probe(
            "image.resize2d/cubic", interpolated("bicubic"), x, size, attrs=attrs, **options
        )
        wide = v.usual(1, 1, 1, 3000), (1, 4001)
        yield Probe("image.resize2d/long", interpolated("bilinear"), *wide, terms=12000, **options)

    sampled = functional(
        lambda F, x, grid, how: F.grid_sample(x.double(), grid, how, "zeros", False)
    )
    coordinates = v if v.is_float else Values("float32")
    grid = coordinates.usual(1, 3, 4, 2, low=-1.3, high=1.3)
    for method in ("nearest", "bilinear", "bicubic") if v.is_float else ("nearest",):
        yield Probe(f"image.grid_sample/{method}", sampled, x, grid, method, **options)
    points = in_torch(
        lambda torch, x, size: torch.affine_grid_generator(x, (2, 1, *size), True).movedim(3, 1)
    )
    yield Probe("image.affine_grid", points, v.usual(2, 2, 3), (3, 300), **options)


def detectors(v):
    x, options = v.usual(1, 2, 3, 4), {"within": STABLE, "scale": lambda *_: 4}
    rois = v.of([[0, 0.5, 0, 3, 1.5], [0, 1, 1, 6, 2]])
    yield Probe(
        "vision.roi_align", detection.roi_align, x, rois, (2, 1), 1.0, 2, terms=16, **options
    )
    yield Probe("vision.roi_pool", detection.roi_pool, x, rois, (2, 1), 1.0, within=EQUAL)
    operands = v.usual(1, 2, 3), v.usual(1, 12, low=-1, high=1), v.usual(1, 3, 4, low=0, high=1)
    yield Probe("vision.multibox_transform_loc", detection.multibox, *operands, **options)
    rows = v.usual(2, 6, 6, low=-1, high=3)
    yield Probe("vision.get_valid_counts", detection.valid_counts, rows, 0.5, within=EQUAL)
    places = np.int32([6, 4]), np.arange(12, dtype="int32").reshape(2, 6)
    yield Probe("vision.non_max_suppression", detection.suppression, rows, *places)
    scored = v.usual(2, 6, 4), v.usual(2, 2, 6), 3, 0.15, -1.0
    yield Probe("vision.all_class_non_max_suppression", detection.all_classes, *scored)


FAMILIES = softmaxes, normalization, convolutions, pooling, attention, losses, images, detectors
