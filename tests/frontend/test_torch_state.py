"""Writes in place, which become state, and random draws, which are effects."""

import copy

import numpy as np
import pytest
from support.pytorch import assert_matches, imported, rand, run, torch

import rx
from rx.frontend import detach_params, initial_state

nn, F = torch.nn, torch.nn.functional


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(rand(2))
        self.register_buffer("rows", rand(4, 2))
        self.register_buffer("fixed", rand(2))
        self.register_buffer("count", torch.tensor([0]), persistent=False)

    def forward(self, x):
        self.rows.index_copy_(0, self.count, x[None] * self.scale)
        self.count += 1
        return self.rows.sum(0) + self.fixed


def assert_steps_match(mod, model, inputs, weights=()):
    state = initial_state(mod)
    for x in inputs:
        result, *state = rx.run(mod, x.numpy(), *state, *weights)
        np.testing.assert_allclose(result, model(x).detach(), rtol=1e-5, atol=1e-6)
    return state


@pytest.mark.parametrize("options", [{}, {"run_ep_decomposition": False, "share_weights": True}])
def test_changed_buffers_are_state(options):
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", rand(2, 3))

        def forward(self, x):
            self.total[1, 1:] += x
            return self.total * 2

    model = Sum()
    mod = imported(model, rand(2), **options)
    for _ in range(2):  # The model moves on, and the module's first state stays.
        assert_steps_match(mod, Sum(), rand(3, 2))
        model(rand(2))


def test_the_signature_of_a_model_with_state(tmp_path):
    rx.save(imported(Cache(), rand(2), keep_params_as_input=True), tmp_path / "cache.rx")
    mod, params = detach_params(rx.load(tmp_path / "cache.rx"))
    main = mod["main"]
    assert [param.name_hint for param in main.params] == ["x", "rows", "count", "scale"]
    assert dict(main.attrs["state"]) == {"rows": 1, "count": 2}
    assert list(main.attrs["output_names"]) == ["output_0", "new_rows", "new_count"]
    assert main.attrs["num_input"] == 3
    assert_steps_match(mod, Cache(), rand(4, 2), params["main"])
    initial_state(mod)[1][0] = 3
    assert initial_state(mod)[1].tolist() == [0]


@pytest.mark.parametrize("decompose", [True, False])
@pytest.mark.parametrize("layer", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_running_statistics_are_state(layer, decompose):
    model = layer(3, track_running_stats=True)
    mod = imported(copy.deepcopy(model), rand(4, 3, 2), run_ep_decomposition=decompose)
    mean, variance, *_ = assert_steps_match(mod, model, rand(3, 4, 3, 2))
    np.testing.assert_allclose([mean, variance], [model.running_mean, model.running_var], 1e-5)


def test_a_changed_input_is_returned():
    def function(kept, changed):
        changed[1:].mul_(kept[1:])
        return changed.sum()

    mod, kept, changed = imported(function, rand(3), rand(3)), rand(3), -rand(3)
    assert dict(mod["main"].attrs["state"]) == {"changed": 1}
    assert initial_state(mod) == []
    total, new = run(mod, kept, changed)
    assert torch.equal(changed, -rand(3))
    np.testing.assert_allclose(total, function(kept, changed), rtol=1e-6)
    np.testing.assert_array_equal(new, changed)


@pytest.mark.parametrize("register", [nn.Module.register_buffer, setattr])
def test_state_that_shares_memory_is_refused(register):
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(4))
            register(self, "part", self.whole[2:])

        def forward(self, x):
            self.whole.add_(x)
            return self.part * 2

    with pytest.raises(rx.UnsupportedError, match="shares memory"):
        imported(Shared(), rand(4))


def test_state_under_two_names():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))
            self.register_buffer("again", self.total)
            self.held = [self.total]

        def forward(self, x):
            self.held[0].add_(x)
            return self.again * 2 + self.total.mul_(0.5)

    assert_steps_match(imported(Twice(), rand(4)), Twice(), rand(3, 4))


def through_views(x):
    y = x * 2
    y.reshape(-1)[1:3].add_(1)
    y.transpose(0, 1).contiguous().zero_()  # This one is a copy.
    y.float()[1].relu_()
    y[0, -1] = 7
    y.diagonal(1).mul_(3)
    y.as_strided([2], [3]).add_(1)
    with torch.no_grad():
        y.detach()[1, :2] = 5
    return y


@pytest.mark.parametrize("decompose", [True, False])
def test_writing_through_a_view(decompose):
    mod = imported(through_views, rand(2, 3), run_ep_decomposition=decompose)
    assert_matches(mod, through_views, rand(2, 3))


def test_a_converter_cannot_write_in_place():
    converters = {"relu_.default": lambda node, g: rx.op.nn.relu(*g.retrieve_args(node))}
    with pytest.raises(rx.ArgumentError, match="writes in place"):
        imported(through_views, rand(2, 3), custom_convert_map=converters)


def draws(x):
    weights = torch.tensor([0.0, 1, 3, 6]).expand(len(x), 4)
    return {
        "rand": torch.rand_like(x),
        "difference": torch.randn(x.shape) - torch.randn_like(x),
        "uniform": torch.empty_like(x).uniform_(-3, 5),
        "normal": torch.normal(x + 2, 3) + x.clone().normal_(1, 2),
        "exponential": torch.empty_like(x).exponential_(2),
        "geometric": torch.empty_like(x).geometric_(0.3),
        "cauchy": torch.empty_like(x).cauchy_(1, 2),
        "log-normal": torch.empty_like(x).log_normal_(0, 0.5),
        "randint": torch.randint(-2, 3, x.shape) + torch.randint_like(x, 2),
        "bernoulli": torch.bernoulli(x * 0.3),
        "randperm": torch.randperm(len(x)),
        "dropout": F.dropout(x, 0.25),
        "channels": F.dropout1d(x[None, :, None], 0.5).flatten(),
        "with replacement": torch.multinomial(weights, 2, replacement=True)[:, 1],
        "without": torch.multinomial(weights, 2)[:, 1],
        "attention": F.scaled_dot_product_attention(*[x.view(-1, 1, 4, 1)] * 3, dropout_p=0.5),
    }


def test_draws_have_the_distributions_of_pytorch():
    x = torch.ones(20_000)
    mod = imported(draws, x)
    assert not mod["main"].is_pure
    torch.manual_seed(0)
    rx.seed(0)
    results = run(mod, x)
    for result, (name, expected) in zip(results, draws(x).items(), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.numpy().dtype), name
        # Kolmogorov and Smirnov's test: two samples of one distribution pass 99,999 in 100,000.
        a, b = (np.sort(np.round(np.ravel(each), 4)) for each in (result, expected.numpy()))
        gap = np.abs(np.searchsorted(a, b, "right") - np.searchsorted(b, b, "right")).max()
        assert gap / len(x) < 0.025, name
    assert not np.array_equal(run(mod, x)[0], results[0])
    rx.seed(0)
    np.testing.assert_equal(tuple(run(mod, x)), tuple(results))


def test_dropout_in_evaluation_is_nothing():
    main = imported(nn.Dropout().eval(), rand(3).half())["main"]
    assert main.is_pure
    assert "astype" not in main.script()


@pytest.mark.parametrize("keep", [False, True])
def test_state_and_kept_weights_survive_onnx(keep):
    pytest.importorskip("onnx")
    model = Cache()
    exported = rx.export.to_onnx(imported(model, rand(2), keep_params_as_input=keep))
    mod = rx.frontend.onnx.from_onnx(exported)
    assert dict(mod["main"].attrs["state"]) == {"rows": 1, "count": 2}
    assert_steps_match(mod, model, [rand(2) + step for step in range(3)])

    del exported.graph.output[-1]
    with pytest.raises(rx.ArgumentError, match=r"`rx\.state` does not match"):
        rx.frontend.onnx.from_onnx(exported)


@pytest.mark.parametrize("dropout", [torch.dropout, torch.feature_alpha_dropout])
def test_a_write_passes_through_a_dropout_that_drops_nothing(dropout):
    def function(x):
        hidden = x * 2
        dropout(hidden, 0.5, False).add_(1)
        return hidden

    assert run(imported(function, torch.ones(1, 1)), torch.ones(1, 1)) == 3
