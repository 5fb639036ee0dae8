"""Each function and layer gives PyTorch's numbers, and exports what TVM 0.25 printed for it."""

from pathlib import Path

import numpy as np
import pytest
from support.nn_cases import (
    BEYOND_TVM,
    FUNCTIONS,
    INPUTS,
    LAYERS,
    exported,
    model_of,
    whole_models,
)

import rx
from rx import nn, te
from rx.script import from_source

TEXT = Path(__file__).with_name("recorded.txt").read_text()
RECORDED = dict(case.split("\n", 1) for case in TEXT.split("=== ")[1:])
RANDOM = np.random.default_rng(0)
ARRAYS = {
    name: RANDOM.uniform(*((0, 4) if "int" in dtype else (-1, 1)), shape).astype(dtype)
    for name, (shape, dtype) in INPUTS.items()
}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def timesteps(times, half, shift=1, period=10_000):
    import torch

    angles = times[:, None] * period ** (-torch.arange(half) / (half - shift))
    return torch.cat([angles.sin(), angles.cos()], 1)


def assert_close(actual, wanted):
    if isinstance(wanted, tuple):
        for pair in zip(actual, wanted, strict=True):
            assert_close(*pair)
        return
    wanted = wanted.detach().numpy()
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=2e-6)


def test_each_function_and_layer_has_a_case():
    used = " ".join([*FUNCTIONS, *LAYERS])
    elsewhere = "IntExpr Tensor IOEffect KVCache get_default_dtype wrap_nested debug_func extern print_ tensor_ir_op tensor_ir_inplace_op renormalize_top_p_top_k_prob sample_top_p_top_k_from_sorted_prob"
    names = {*nn.op.__all__, *nn.modules.__all__} - set(elsewhere.split())
    assert not [name for name in names if f"{name}(" not in used]


@pytest.mark.parametrize("name", [*FUNCTIONS, *LAYERS, *whole_models(nn)])
def test_the_structure_is_that_of_tvm(name):
    module = whole_models(nn).get(name, lambda: exported(name, nn, te))()
    rx.analysis.well_formed(module)
    rx.assert_structural_equal(module, from_source(RECORDED[name]))
    rx.assert_structural_equal(from_source(module.script(show_meta=True)), module)


@pytest.mark.parametrize(("source", "reference"), (FUNCTIONS | BEYOND_TVM).items(), ids=str)
def test_a_function(torch, source, reference):
    model, names = model_of(source, nn, te)
    scope = {"torch": torch, "F": torch.nn.functional, "timesteps": timesteps}
    wanted = eval(reference, scope | {name: torch.tensor(x) for name, x in ARRAYS.items()})
    assert_close(model(*(ARRAYS[name] for name in names)), wanted)


@pytest.mark.parametrize("source", [source for source in LAYERS if LAYERS[source][1]])
def test_a_layer(torch, source):
    torch.manual_seed(0)
    layer, (name,) = model_of(source, nn, te)
    peer = eval(LAYERS[source][1], vars(torch.nn))
    for weight in peer.parameters():
        torch.nn.init.uniform_(weight, -1, 1)
    layer.load_state_dict(peer.state_dict())
    assert_close(layer(ARRAYS[name]), peer(torch.tensor(ARRAYS[name])))


def with_weights(torch, layer):
    """The layer's new weights, and a function that applies one of its linear layers."""
    torch.manual_seed(0)
    weights = {name: torch.rand(p.shape) - 0.5 for name, p in layer.named_parameters()}
    layer.load_state_dict(weights)
    return weights, lambda name, x: x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def test_rms_norm_with_a_bias(torch):
    weights, _ = with_weights(torch, layer := nn.RMSNorm(6, -1))
    x = torch.tensor(ARRAYS["x"])
    normed = torch.nn.functional.rms_norm(x, [6], weights["weight"], 1e-5)
    assert_close(layer(x), normed + weights["bias"])


def test_the_embedding_of_time(torch):
    layer = nn.TimestepEmbedding(8, 5, out_dim=2, post_act_fn="relu", cond_proj_dim=3)
    _, linear = with_weights(torch, layer)
    times, condition = torch.arange(4.0), torch.rand(4, 3)
    hidden = linear("linear_1", timesteps(times, 4) + linear("cond_proj", condition))
    wanted = linear("linear_2", torch.nn.functional.silu(hidden)).relu()
    assert_close(layer(nn.Timesteps(8)(times), condition), wanted)


@pytest.mark.parametrize("scale_qk", [True, False])
def test_attention(torch, scale_qk):
    layer = nn.Attention(6, 9, 2, 3, norm_num_groups=2, scale_qk=scale_qk)
    weights, linear = with_weights(torch, layer)
    x, context, F = torch.rand(2, 5, 6), torch.rand(2, 4, 9), torch.nn.functional
    normed = F.group_norm(x.mT, 2, weights["group_norm.weight"], weights["group_norm.bias"]).mT
    parts = linear("to_q", normed), linear("to_k", context), linear("to_v", context)
    heads = (part.unflatten(2, (2, 3)).transpose(1, 2) for part in parts)
    mixed = F.scaled_dot_product_attention(*heads, scale=None if scale_qk else 1)
    assert_close(layer(x, context), linear("to_out.0", mixed.transpose(1, 2).flatten(2)))


@pytest.mark.parametrize("seed", range(8))
def test_sampling_keeps_the_columns_that_transformers_keeps(torch, seed):
    warpers = pytest.importorskip("transformers.generation.logits_process")
    torch.manual_seed(seed)
    logits, top_p, top_k = torch.randn(3, 9) * 2, torch.rand(3, 1), torch.randint(1, 12, (3, 1))
    prob, uniform, rows = logits.softmax(1), torch.rand(40, 1), torch.randint(3, (40, 1))
    is_kept = torch.cat([
        warpers.TopPLogitsWarper(float(p))(None, row[None]).isfinite()
        & warpers.TopKLogitsWarper(int(k))(None, row[None]).isfinite()
        for row, p, k in zip(logits, top_p, top_k, strict=True)
    ])  # fmt: skip
    renormalized = prob * is_kept / (prob * is_kept).sum(1, True)
    ordered, order = prob.sort(1, descending=True)
    places = (renormalized.gather(1, order).cumsum(1)[rows[:, 0]] < uniform).sum(1, True)

    class Sampler(nn.Module):
        def forward(self, prob, ordered, order, top_p, top_k, uniform, rows):
            return (
                nn.renormalize_top_p_top_k_prob(prob, ordered, top_p, top_k),
                nn.sample_top_p_top_k_from_sorted_prob(ordered, order, top_p, top_k, uniform, rows),
            )

    actual = Sampler()(prob, ordered, order, top_p, top_k, uniform, rows)
    assert_close(actual, (renormalized, order[rows, places]))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: nn.scaled_dot_product_attention(x, x, x, nn.ones([1, 1], "int64")), "bool or"),
        (lambda x: nn.layer_norm(x, 3, nn.ones([2]), nn.ones([2])), "the last axes"),
        (lambda x: nn.get_timestep_embedding(x, 4), "a vector"),
        (lambda x: nn.Embedding(3, 2, 0), "a dtype"),  # PyTorch has `padding_idx` there.
    ],
)
def test_an_argument_that_would_be_misread_is_refused(forward, message):
    model = nn.Module()
    model.forward = forward
    with pytest.raises(rx.Error, match=message):
        model(np.ones((1, 1, 1, 2), "float32"))


def test_bfloat16_weights_come_back_from_numpy(tmp_path):
    saved, loaded = (nn.Linear(2, 1, bias=False, dtype="bfloat16") for _ in range(2))
    saved.load_state_dict({"weight": np.float32([[1.5, -3]])})
    np.savez(tmp_path / "weights.npz", **saved.state_dict())
    with np.load(tmp_path / "weights.npz") as weights:
        loaded.load_state_dict(weights)
    assert np.asarray(loaded.weight, "float32").tolist() == [[1.5, -3]]
