"""An imported function accepts what the exported program accepts, and nothing else."""

from itertools import product

import numpy as np
import pytest
from support.pytorch import Lambda, export, imported, rand, run, torch

import rx
from rx.frontend.torch import from_exported_program, read_archive

Dim, F = torch.export.Dim, torch.nn.functional
ANY = {0: Dim.AUTO}


def assert_accepts_the_same(program, cases, mod=None):
    mod, module, accepted = mod or from_exported_program(program), program.module(), set()
    for args in cases:
        leaves = torch.utils._pytree.tree_leaves(args)
        try:
            expected = torch.utils._pytree.tree_leaves(module(*args))
        except (AssertionError, RuntimeError, IndexError):
            accepted.add(False)
            with pytest.raises(rx.Error):
                run(mod, *leaves)
        else:
            accepted.add(True)
            for result, wanted in zip(run(mod, *leaves), expected, strict=True):
                np.testing.assert_allclose(result, wanted.numpy(), 1e-5, 1e-6, strict=True)
    return accepted


def vectors(sizes):
    return [(rand(size),) for size in sizes]


@pytest.mark.parametrize(
    "dim",
    [Dim("n", max=7), Dim("n", min=2, max=9), Dim("n", min=4), 2 * Dim("n", min=3, max=5)],
    ids=str,
)
def test_ranges(dim):
    program = export(lambda x: x.sin(), rand(6), dims=({0: dim},))
    assert assert_accepts_the_same(program, vectors([0, 2, 4, 6, 8, 10, 12])) == {True, False}


def test_a_size_of_one_is_accepted_though_the_trace_starts_at_two():
    program = export(lambda x: x.sin(), rand(6), dims=({0: Dim("n", min=2)},))
    assert assert_accepts_the_same(program, vectors([0, 1])) == {True}


def test_a_range_reads_as_it_was_written():
    mod = imported(lambda x: x.sin(), rand(6), dims=({0: Dim("seq", max=512)},))
    assert dict(mod["main"].attrs["tir_var_upper_bound"]) == {"seq": 512}
    with pytest.raises(rx.RunError, match="`seq` is 600, but must be <= 512"):
        run(mod, rand(600))


def guarded(inputs, other):
    x, count = inputs["X"][0], other.shape[0]
    return {"out": x.cosh() if x.shape[0] % 2 == 0 and max(count, 3) < x.shape[0] * 1.5 else x}


@pytest.mark.parametrize("route", ["memory", "strict", "load", "archive"])
def test_guards(route, tmp_path):
    example, dims = ({"X": [rand(4)]}, rand(5)), ({"X": [ANY]}, ANY)
    program = read = torch.export.export(
        Lambda(guarded), example, dynamic_shapes=dims, strict=route == "strict"
    )
    if route in ("load", "archive"):
        torch.export.save(program, path := tmp_path / "guarded.pt2")
        read = torch.export.load(path) if route == "load" else read_archive(str(path))["model"]
    mod = from_exported_program(read)
    assert list(mod["main"].attrs["output_names"]) == ["out"]
    cases = [
        ({"X": [rand(size)]}, rand(count)) for size, count in product(range(2, 7), (2, 5, 7, 9))
    ]
    assert assert_accepts_the_same(program, cases, mod) == {True, False}


@pytest.mark.parametrize("read", [torch.export.load, lambda path: read_archive(path)["model"]])
@pytest.mark.parametrize("body", [lambda x: (x + x.sum(0)).relu_(), lambda x: x[:2].cos()])
def test_a_saved_program_takes_a_batch_of_one(read, body, tmp_path):
    program = export(body, rand(4, 3), dims=({0: Dim("batch")},))
    torch.export.save(program, path := str(tmp_path / "model.pt2"))
    mod = from_exported_program(read(path))
    assert assert_accepts_the_same(program, [(rand(n, 3),) for n in (1, 2, 5)], mod) == {True}


def test_a_guard_is_never_executed(tmp_path):
    program = export(lambda x: x.sin(), rand(4), dims=(ANY,))
    program._guards_code = [f"open({str(tmp_path / 'marker')!r}, 'w')"]
    with pytest.raises(rx.UnsupportedError, match="cannot check"):
        from_exported_program(program)
    assert not list(tmp_path.iterdir())


def checked_count(x):
    count = (x > 0).sum().item()
    torch._check(count >= 2)
    torch._check(count != 3)
    return torch.ones(count)


def fixed_count(x):
    count = (x > 0).sum().item()
    torch._check(count == 2)
    return x * count


def checked_selection(x):
    torch._check(x[x > 0].shape[0] == 2)
    return x + 1


def checked_float(x):
    torch._check(x.sum().item() < 0.5)
    return x + 1


def checked_tensor(x):
    torch._assert_async((x[:2] > 0).all(), "the first two must be positive")
    return x + 1


@pytest.mark.parametrize(
    "function", [checked_count, fixed_count, checked_selection, checked_float, checked_tensor]
)
def test_assertions(function):
    cases = [(torch.where(torch.arange(5) < count, 1.0, -1),) for count in range(6)]
    assert assert_accepts_the_same(export(function, *cases[2]), cases) == {True, False}


def test_an_assertion_keeps_its_message():
    with pytest.raises(rx.RunError, match="the first two must be positive"):
        run(imported(checked_tensor, torch.ones(3)), -torch.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda i: F.embedding(i, torch.eye(3)),
        lambda i: torch.arange(3.0).gather(0, i),
        lambda i: torch.arange(3.0).index_select(0, i),
        lambda i: torch.zeros(3).scatter(0, i, 1),
        lambda i: torch.ones(3).index_add(0, i, torch.arange(2.0), alpha=3),
        lambda i: torch.ones(3).index_add_(0, i, torch.arange(2.0)),
        lambda i: torch.ones(2, 3).index_copy_(-1, i, torch.eye(2)),
        lambda i: torch.ones(3).index_fill_(0, i, 7),  # This one takes a negative index.
        lambda i: F.max_unpool1d(torch.eye(2), torch.stack([i, i % 3]), 2, 1),
    ],
)
def test_indices_that_pytorch_refuses(function):
    cases = [(torch.tensor([1, index]),) for index in (0, 2, 3, -1)]
    assert assert_accepts_the_same(export(function, *cases[0]), cases) == {True, False}


@pytest.mark.parametrize(
    "function",
    [lambda x: (x[:2] * 2).softmax(0).clamp(max=0.7), lambda x: torch.cat([x[-2:], x]).view(-1, 1)],
)
def test_a_slice_that_is_shorter_at_size_one(function):
    program = export(function, rand(5), dims=(ANY,))
    assert assert_accepts_the_same(program, vectors([1, 2, 3, 5])) == {True}


@pytest.mark.parametrize("function", [lambda x: torch.ones_like(x[:2]), lambda x: x.squeeze()])
def test_a_shape_that_would_be_wrong_at_size_one_is_refused(function):
    mod = imported(function, rand(5), dims=(ANY,))
    assert run(mod, rand(3)).shape == function(rand(3)).shape
    with pytest.raises(rx.RunError, match="export"):
        run(mod, rand(1))


def test_offsets_and_repeats_that_pytorch_refuses():
    def function(x, offsets, repeats):
        return F.embedding_bag(torch.arange(3), x, offsets).repeat_interleave(repeats, 0)

    x, good = rand(3, 2), torch.tensor([0, 2])
    mod = imported(function, x, good, good.clone())
    np.testing.assert_allclose(run(mod, x, good, good), function(x, good, good))
    for offsets, repeats in ([1, 2], good), ([0, 4], good), ([0, -1], good), (good, [2, -1]):
        with pytest.raises(rx.RunError, match=r"offsets|repeats"):
            run(mod, x, np.asarray(offsets), np.asarray(repeats))
