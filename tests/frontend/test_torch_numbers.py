"""Digits, range and pixels: where a formula that is right on paper gives another number."""

from itertools import product

import numpy as np
import pytest
from support.pytorch import imported, rand, run, torch

import rx

F = torch.nn.functional


def assert_all_close(function, *args, rtol=0.0, atol=0.0, mod=None):
    results = run(mod or imported(function, *args), *args)
    for index, (result, wanted) in enumerate(zip(results, function(*args), strict=True)):
        if wanted.is_floating_point() or atol:
            np.testing.assert_allclose(result, wanted.numpy(), rtol, atol, err_msg=str(index))
        else:
            np.testing.assert_array_equal(result, wanted.numpy(), str(index))
        assert (result.shape, result.dtype) == (wanted.shape, wanted.numpy().dtype)


def test_half_intermediates_do_not_overflow():
    def function(x, large, variance):
        row = x[None]
        return (
            x / 70000,
            x * 1e-4 / large * large,
            F.normalize(x, dim=0),
            (x[:3] * 0.75).var(correction=-9),
            torch.hypot(x, x / 2),
            x.round(decimals=2),
            F.linear(row, torch.full_like(row, 2), -x[-1:]),
            F.conv1d(row, torch.full_like(row, 2)[None], -x[-1:]),
            F.batch_norm(row, variance * 0, variance),
            F.layer_norm(row, [4], variance / 1e4),
            F.avg_pool2d(row[None], (1, 4), divisor_override=8),
        )

    x, variance = torch.tensor([300, -400, 500, 5e4]).half(), torch.full((4,), 9e4)
    assert_all_close(function, x, torch.tensor(1e5), variance, rtol=2e-3, atol=1e-7)


def test_a_single_half_operator_has_no_casts():
    def function(x, weight):
        return F.layer_norm((x * 0.5 + x).softmax(-1), [3], weight) / x @ weight

    assert "astype" not in imported(function, rand(2, 3).half(), rand(3).half()).script()


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 38), (torch.float64, 308)])
def test_logarithms_of_powers_are_exact(dtype, most):
    twos, tens = (torch.arange(-n, n + 1, dtype=dtype) for n in (most * 33 // 10, most - 1))
    powers = [
        torch.tensor([b**n for n in ns.tolist()], dtype=dtype) for b, ns in ((2, twos), (10, tens))
    ]
    results = run(imported(lambda a, b: (a.log2(), b.log10()), *powers), *powers)
    np.testing.assert_equal(tuple(results), (twos.numpy(), tens.numpy()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_functions_keep_their_digits(dtype):
    def function(x, wide):
        lengths = torch.hypot(wide, wide[:, None]), torch.complex(wide, wide / 3).abs()
        return x.erfc(), wide.log2(), wide.log10(), (1 + x / 1e4).log10(), *lengths

    info = torch.finfo(dtype)
    x = torch.linspace(-4, 28, 999, dtype=dtype)
    wide = torch.tensor(np.geomspace(info.tiny, info.max / 2, 77), dtype=dtype)
    assert_all_close(function, x, wide, rtol=8 * info.eps, atol=info.tiny)


def test_long_integers_stay_exact():
    def function(x, small):
        pooled = F.max_pool2d(x.view(1, 1, 4), (1, 3), 1, (0, 1), return_indices=True)
        ordered = x.sort()[0]
        found = torch.searchsorted(ordered[None], x[None]), torch.bucketize(small, ordered)
        return *pooled, *found, F.pad(x, (1, 1), value=2**53 + 1), x.clamp(2**53 + 1), x // 3

    x = torch.tensor([-(2**63), 2**53, 2**53 + 1, 2**53 + 2])
    assert_all_close(function, x, torch.tensor([5], dtype=torch.int32))


def test_evenly_spaced_integers():
    def function(x):
        ways = product((0, -5, 3), (7, 29), (1, 23, 50))
        return [torch.linspace(*way, dtype=torch.int64) for way in ways]

    assert_all_close(function, rand(1))


def test_bits_read_as_another_dtype():
    def function(x):
        views = [x.view(dtype) for dtype in (torch.int32, torch.uint8, torch.int64, torch.int16)]
        turned = x.T.view(torch.int32), (x.view(torch.int32) & 0x7FFF0000).view(torch.float32)
        return *views, *turned, x[:, 1:3].view(torch.int16), torch.tensor([1.0]).detach_()

    mod, x = imported(function, rand(3, 4), dims=({0: torch.export.Dim("n")},)), rand(5, 4)
    assert_all_close(function, x, mod=mod)
    pytest.importorskip("llvmlite")
    built = rx.VirtualMachine(rx.build(mod), rx.cpu())["main"](x.numpy())
    np.testing.assert_equal([result.numpy() for result in built], list(run(mod, x)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float64])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_same_pixels(mode, dtype):
    def function(x, like):
        scaled = [
            F.interpolate(x, scale_factor=(1, s), mode=mode) for s in (0.7, 1.005, 2, 2.005, 41)
        ]
        line = F.interpolate(x[0], scale_factor=1.01, mode=mode)
        return F.interpolate(x, (2, like.shape[0]), mode=mode), line, *scaled

    def image(width):
        return torch.arange(width).to(dtype).repeat(1, 1, 2, 1)

    dynamic = torch.export.Dim.DYNAMIC
    mod = imported(function, image(30), rand(9), dims=({3: dynamic}, {0: dynamic}))
    for width, count in product((14, 26, 84, 150), (20, 46, 74, 200)):
        assert_all_close(function, image(width), rand(count), mod=mod)
    assert_all_close(function, image(84), rand(20))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_interpolation(dtype):
    sizes = (
        {"size": (5, 31)},
        {"size": (13, 2), "align_corners": True},
        {"scale_factor": (0.6, 1.7)},
    )

    def function(x):
        ways = product(("bilinear", "bicubic"), (False, True), sizes)
        return [F.interpolate(x, mode=m, antialias=smooth, **size) for m, smooth, size in ways]

    def image(*shape):
        return (rand(1, 3, *shape) * 200 + 128).clamp(0, 255).to(dtype)

    dynamic = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    mod = imported(function, image(9, 8), dims=(dynamic,))
    for x in (image(13, 17), image(40, 6)):
        assert_all_close(function, x, atol=1e-3 if dtype.is_floating_point else 0, mod=mod)


def test_a_product_of_bytes_stays_one():
    a = torch.full((32, 32), -128, dtype=torch.int8)
    mod = imported(lambda a: torch._int_mm(a, a), a)
    assert "astype" not in mod.script()
    np.testing.assert_array_equal(run(mod, a), torch._int_mm(a, a).numpy(), strict=True)


def test_a_capsule_of_a_dtype_that_numpy_lacks():
    capsule = torch.utils.dlpack.to_dlpack(torch.ones(2, dtype=torch.bfloat16))
    with pytest.raises(rx.UnsupportedError, match="pass the tensor itself"):
        rx.runtime.from_dlpack(capsule)


def test_softmax_takes_its_dtype_before_it_computes():
    x = torch.tensor([4096.0, 4097.0])  # These are one number in float16.
    assert run(imported(lambda x: x.softmax(0, torch.float16), x), x).tolist() == [0.5, 0.5]
