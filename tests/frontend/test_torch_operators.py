"""The core ATen operator set, and the layers built on it, each against PyTorch."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import rx
from rx.frontend.torch import from_exported_program

torch = pytest.importorskip("torch")
aten, F = torch.ops.aten, torch.nn.functional


def inputs():
    torch.manual_seed(0)
    shapes = {"x": (3, 4), "y": (3, 4), "v": (4,), "w": (4, 5), "cube": (2, 3, 4)}
    shapes |= {"line": (2, 4, 7), "image": (2, 4, 6, 7), "volume": (1, 2, 4, 5, 6)}
    shapes |= {"filters": (6, 2, 3, 2), "grid": (2, 3, 5, 2)}
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    return tensors | {
        "unit": torch.rand(3, 4) * 0.9 + 0.05,
        "i": torch.randint(-9, 10, (3, 4)),
        "j": torch.tensor([2, -3, 5, -1], dtype=torch.int32),
        "mask": torch.rand(3, 4) > 0.5,
        "index": torch.tensor([[2, 0, 1, 2], [0, 1, 2, 1]]),
        "rows": torch.tensor([2, 0, 2]),
        "odd": torch.tensor([np.nan, np.inf, -np.inf, -0.0, 0.5, 1.5, -2.5, 1e-9]),
    }


def calls(names, *argument_lists):
    """Each of these overloads on each list of arguments. A string there names an input."""

    def call(name, arguments):
        packet, _, overload = name.partition(".")
        target = getattr(getattr(aten, packet), overload or "default")
        return lambda t: target(*(getattr(t, a) if isinstance(a, str) else a for a in arguments))

    return {f"{n}{list(a)}": call(n, a) for n in names.split() for a in argument_lists}


def norm_parameters(t):
    return t.v, t.x[0], t.y[0], t.unit[0]


def written(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


ELEMENTWISE = {
    **calls("abs ceil floor neg round trunc relu isinf isnan", ["odd"], ["i"]),
    **calls("sign", ["odd"], ["i"], ["mask"]),
    **calls("asinh atan cos cosh erf exp expm1 log1p reciprocal sigmoid sin sinh", ["odd"]),
    **calls("acos asin atanh log log10 log2 rsqrt sqrt tan tanh", ["unit"]),
    **calls("acosh sqrt bitwise_not logical_not", ["j"]),
    **calls("add.Tensor sub.Tensor mul.Tensor div.Tensor maximum minimum", ["x", "j"], ["i", "j"]),
    **calls("fmod.Tensor remainder.Tensor atan2", ["x", "v"], ["i", "j"]),
    **calls("add.Scalar sub.Scalar mul.Scalar div.Scalar", ["i", 2.5], ["j", 3]),
    **calls("fmod.Scalar remainder.Scalar pow.Tensor_Scalar", ["x", -1.5], ["i", 3]),
    **calls("eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor", ["i", "j"]),
    **calls("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar", ["j", 2], ["j", 2.5]),
    **calls("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor", ["i", "j"], ["mask", "i"]),
    **calls("bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar", ["i", 6]),
    **calls("logical_and logical_or logical_xor", ["mask", "i"]),
    "decimals": lambda t: t.x.round(decimals=1),
    **calls("pow.Tensor_Tensor hypot", ["unit", "x"]),
    **calls("pow.Scalar", [2.0, "x"]),
    **calls("where.self", ["mask", "x", "j"]),
    **calls("clamp", ["x", -0.5, 0.5], ["i", None, 2], ["i", 0.5]),
    **calls("clamp.Tensor", ["x", "v", "unit"]),
    **calls("elu", ["x", 0.5, 2, 3]),
    **calls("gelu hardtanh leaky_relu silu softplus", ["x"]),
    "tanh gelu": lambda t: F.gelu(t.x, approximate="tanh"),
    "alpha": lambda t: (torch.add(t.x, t.y, alpha=2), torch.sub(t.i, t.j, alpha=3)),
    "rounding": lambda t: [
        (
            aten.div.Tensor_mode(a, t.j, rounding_mode=m),
            aten.div.Scalar_mode(a, -2, rounding_mode=m),
        )
        for a in (t.x * 9, t.i)
        for m in ("floor", "trunc")
    ],
    "narrow floats": lambda t: (t.x.half() * 1e-3 * 1e5, (t.x.bfloat16() + 1).float()),
}

LAYOUT = {
    **calls("alias clone", ["x"]),
    **calls("view", ["cube", [-1, 6]]),
    **calls("permute", ["cube", [2, 0, -2]]),
    **calls("unsqueeze", ["x", -1]),
    **calls("select.int", ["cube", 1, -1]),
    **calls("select_scatter", ["x", "v", 0, -1]),
    **calls("expand repeat", ["v", [2, 4]]),
    **calls("flip", ["cube", [0, -1]]),
    **calls("slice.Tensor", ["line", 2, 1, 99, 2], ["line", -1, -3], ["x", 0, 2, 1]),
    **calls("split_with_sizes", ["line", [2, 0, 5], -1]),
    **calls("diagonal", ["cube", 1, 1, 2], ["cube", -1, 2, 0]),
    **calls("as_strided", ["x", [2, 3], [1, 4], 1]),
    **calls("constant_pad_nd", ["x", [1, 2, -1, 1], 7]),
    **calls("reflection_pad1d", ["line", [2, 1]]),
    **calls("reflection_pad2d replication_pad2d", ["image", [2, 1, 0, 3]]),
    **calls("reflection_pad3d replication_pad3d", ["volume", [2, 1, 0, 3, 1, 1]]),
    **calls("full", [[2, 3], 1.5]),
    **calls("full_like fill.Scalar", ["i", 3]),
    **calls("scalar_tensor", [2.5]),
    **calls("arange.start_step", [7, 0, -2], [0.5, 2, 0.25]),
    **calls("copy", ["x", "j"]),
    **calls("native_dropout", ["x", 0.5, False]),
    **calls("embedding", ["w", "index"]),
    **calls("index_select", ["x", 1, "rows"]),
    **calls("gather", ["x", 0, "index"]),
    **calls("scatter.src scatter_add", ["x", 0, "index", "y"]),
    **calls("scatter.value", ["x", 0, "index", 2]),
    **calls("nonzero", ["mask"]),
    **calls("masked_scatter", ["x", "mask", "cube"]),
    "cat": lambda t: aten.cat.default([t.x, t.i, t.y], -1),
    "squeeze": lambda t: (aten.squeeze.dim(t.volume, 0), aten.squeeze.dims(t.volume, [0, 1])),
    "conversions": lambda t: [aten._to_copy(t.x * 3, dtype=d) for d in (torch.int8, torch.bool)],
    "empty": lambda t: (
        aten.empty.memory_format([2, 3]).fill_(1),
        aten.empty_strided([2, 3], [1, 2]).copy_(t.rows),
    ),
    "slice_scatter": lambda t: aten.slice_scatter(t.x, t.y[:, :2], 1, 1, None, 2),
    "index": lambda t: (t.cube[:, t.rows], t.image[t.rows % 2, :, t.index[:, :3]], t.x[t.mask]),
    "index_put": lambda t: (
        aten.index_put(t.x, [t.rows], t.v, True),
        written(t.cube, (slice(None), t.rows[:2]), t.v),
        written(t.x, t.mask, 2),
    ),
    "scatter_reduce": lambda t: [
        aten.scatter_reduce.two(t.x, 0, t.index, t.y, how, include_self=include_self)
        for how in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (True, False)
    ],
    "item": lambda t: t.x * aten._local_scalar_dense(t.rows[0]) + t.v[0].item(),
    "resize_": lambda t: aten.resize_(t.x.clone(), [2, 5]),
}

REDUCTIONS = {
    **calls("sum.dim_IntList mean.dim amax amin any.dims var.dim", ["cube", [0, -1]]),
    **calls("sum.dim_IntList", ["mask", [1], True], ["x", []]),
    **calls("mean prod any argmax argmin", ["x"]),
    **calls("prod.dim_int any.dim argmax argmin max.dim min.dim", ["i", 1, True]),
    **calls("cumsum", ["mask", 0], ["x", -1]),
    **calls("sort", ["x", 0, True], ["v"]),
    **calls("topk", ["x", 2], ["x", 2, 0, False]),
    **calls("_softmax _log_softmax", ["cube", 1, False]),
    **calls("mm", ["x", "w"]),
    **calls("_cdist_forward", ["x", "y", 2.0, None], ["x", "y", 1.0, None]),
    **calls("_pdist_forward", ["x", 3.0]),
    "var": lambda t: aten.var.correction(t.cube, [1], correction=2, keepdim=True),
    **calls("diff", ["x", 2, -1, "y"], ["mask", 1, 0], ["v", 5]),
    **calls("histc", ["line", 5, -1, 1.5]),
    **calls("kthvalue", ["x", 2, 0, True]),
    **calls("median", ["x"], ["odd"], ["i"]),
    **calls("median.dim", ["x", 1]),
    **calls("masked_select", ["cube", "mask"]),
    **calls("repeat_interleave.Tensor", ["rows"]),
    "searchsorted": lambda t: [
        torch.searchsorted(ordered.sort()[0], t.i, right=right)
        for ordered, right in ((t.j, False), (t.i, False), (t.i, True))
    ],
    "bmm": lambda t: aten.bmm(t.cube, t.line),
    "addmm": lambda t: aten.addmm(t.w[0], t.x, t.w, beta=2, alpha=0.5),
    "bags": lambda t: [
        aten._embedding_bag(t.w, t.index.flatten(), torch.tensor([0, 3, 3]), False, mode)[0]
        for mode in range(3)
    ],
}

LAYERS = {
    **calls("convolution", ["image", "filters", None, [2, 1], [1, 0], [1, 2], False, [0, 0], 2]),
    **calls("adaptive_avg_pool1d", ["line", [3]]),
    **calls("_adaptive_avg_pool2d", ["image", [4, 3]]),
    **calls("_adaptive_avg_pool3d", ["volume", [2, 3, 4]]),
    **calls("avg_pool1d", ["line", [3], [2], [1], True, False]),
    **calls(
        "avg_pool2d", ["image", [3, 2], [2, 2], [1, 1], True], ["image", [2], [], [1], 0, 1, 3]
    ),
    **calls("avg_pool3d max_pool3d_with_indices", ["volume", [2, 2, 3]]),
    **calls("max_pool2d_with_indices", ["image", [3, 2], [2, 2], [1, 1], [1, 2], True]),
    **calls("upsample_nearest2d.vec", ["image", [9, 4], None], ["image", None, [1.5, 2.0]]),
    **calls(
        "upsample_bilinear2d.vec", ["image", [9, 4], True, None], ["image", None, False, [2, 2]]
    ),
    **calls("grid_sampler_2d", ["image", "grid", 0, 0, False], ["image", "grid", 2, 2, True]),
    **calls("col2im", ["line", [3, 8], [2, 2], [2, 1], [0, 0], [1, 1]]),
    **calls("native_layer_norm", ["cube", [4], "v", None, 1e-3]),
    **calls("native_group_norm", ["image", "v", "v", 2, 4, 42, 2, 1e-3]),
    **calls("_native_batch_norm_legit.no_stats", ["image", "v", None, True, 0.1, 1e-3]),
    "adaptive maximum": lambda t: [F.adaptive_max_pool2d(t.image, n) for n in (1, (4, 3), (2, 9))],
    "volume grid": lambda t: F.grid_sample(
        t.volume, t.cube.view(1, 2, 2, 2, 3), align_corners=True
    ),
    "antialias": lambda t: [
        F.interpolate(t.image, mode=mode, antialias=True, **options)
        for mode in ("bilinear", "bicubic")
        for options in ({"size": (4, 9), "align_corners": True}, {"scale_factor": 0.6})
    ],
    "transposed": lambda t: F.conv_transpose2d(t.image, t.filters[:4], t.v, 2, 1, 1, 2),
    "batch norm": lambda t: [
        aten._native_batch_norm_legit_no_training(t.image, *norm_parameters(t), 0.1, 1e-3)[0],
        aten._native_batch_norm_legit(t.image, *norm_parameters(t), False, 0.1, 1e-3)[0],
    ],
    "other norms": lambda t: (
        F.rms_norm(t.cube, [4], t.v),
        F.instance_norm(t.image, weight=t.v),
        F.group_norm(t.line, 2),
        F.normalize(t.x),
    ),
    "attention": lambda t: [
        F.scaled_dot_product_attention(t.image, t.image * 2, t.image + 1, **options)
        for options in ({"is_causal": True}, {"attn_mask": t.image[0, 0, :, :6] > 0, "scale": 0.5})
    ],
    "grouped attention": lambda t: F.scaled_dot_product_attention(
        t.image, t.image[:, :2], t.image[:, 2:], enable_gqa=True
    ),
}

SPECTRA = {
    "r2c": lambda t: [
        torch.view_as_real(aten._fft_r2c(t.line, dims, norm, is_half))
        for dims, norm, is_half in (([2], 0, True), ([1, 2], 1, True), ([1], 2, False))
    ],
    "c2r": lambda t: [
        aten._fft_c2r(torch.view_as_complex(t.grid), dims, norm, length)
        for dims, norm, length in (([2], 2, 8), ([1, 2], 0, 9))
    ],
    "filter": lambda t: torch.fft.irfft(torch.fft.rfft(t.x) * torch.fft.rfft(t.v).conj()),
    "mixing": lambda t: (torch.fft.fftn(t.cube, dim=(1, 2)).real, torch.fft.ifft(t.x).imag),
    "spectrogram": lambda t: torch.stft(t.line[0], 4, 2, window=t.v, return_complex=True).abs(),
    "arithmetic": lambda t: [
        torch.view_as_real(((z + 2j) / (1 - z).exp()).sum(0) - torch.cat([z, t.x]).mean(0))
        + (z.conj().imag + (z @ z.T @ z).angle())[0, :, None]
        for z in [torch.complex(t.x, t.v)]
    ],
    "rotary embedding": lambda t: torch.view_as_real(
        torch.view_as_complex(t.grid) * torch.polar(t.unit[0, :1], t.w[:3])[None]
    ).flatten(2),
}

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "layout": LAYOUT,
    "reductions": REDUCTIONS,
    "layers": LAYERS,
    "spectra": SPECTRA,
}


class Family(torch.nn.Module):
    """Many cases in one program, since each export has a high fixed cost."""

    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, tensors):
        return {name: case(SimpleNamespace(**tensors)) for name, case in self.cases.items()}


@cache
def exported(family):
    return torch.export.export(Family(FAMILIES[family]), (inputs(),))


@pytest.mark.parametrize("family", FAMILIES)
def test_results_match(family):
    mod = from_exported_program(exported(family))
    assert rx.analysis.well_formed(mod)
    results = rx.run(mod, *(tensor.numpy() for tensor in inputs().values()))
    leaves, _ = torch.utils._pytree.tree_flatten_with_path(Family(FAMILIES[family])(inputs()))
    wrong = []
    for result, (path, expected) in zip(results[: len(leaves)], leaves, strict=True):
        try:
            torch.testing.assert_close(torch.tensor(result.copy()), expected, equal_nan=True)
        except AssertionError as error:
            wrong.append(f"{path}: {error}")
    assert not wrong, "\n".join(wrong)


def core_operators():
    for name in torch._C._dispatch_get_all_op_names():
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and hasattr(aten, packet):
            target = getattr(getattr(aten, packet), overload or "default")
            if torch.Tag.core in target.tags:
                yield target


def test_the_cases_cover_the_core_set():
    """Only gradients are left out. Sizes and random numbers have tests of their own."""
    tried = {node.target for family in FAMILIES for node in exported(family).graph.nodes}
    untried = {target.__name__ for target in core_operators() if target not in tried}
    left_out = ("_backward", "rand", "sym_", ".out")
    assert {name for name in untried if not any(word in name for word in left_out)} == set()
