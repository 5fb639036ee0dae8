"""The decoder in examples/, against `transformers`."""

import os
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return pytest.importorskip("llama")


def small(folder, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    peer = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads, **settings))
    peer.eval().save_pretrained(folder, max_shard_size="50KB")
    return peer


def assert_decodes_alike(llama, folder, peer, prompt, most):
    tokens = torch.tensor([prompt])
    # Without a mask, it takes each end of a turn in the prompt for padding.
    settings = {"attention_mask": torch.ones_like(tokens), "do_sample": False, "eos_token_id": None}
    wanted = peer.generate(tokens, max_new_tokens=most, **settings)
    model = llama.load(folder)
    for build in (False, True):
        forward, cache = llama.as_function(model, build), model.new_cache(len(prompt) + most)
        assert list(llama.generate(forward, cache, prompt, most)) == wanted[0, -most:].tolist()


SCALED = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALED |= {"original_max_position_embeddings": 16, "rope_theta": 500.0}


@pytest.mark.parametrize(
    "settings", [{"tie_word_embeddings": True}, {"attention_bias": True, "rope_parameters": SCALED}]
)
def test_a_small_model_in_a_folder(llama, tmp_path, settings):
    assert_decodes_alike(llama, tmp_path, small(tmp_path, **settings), [3, 1, 4, 1, 5], 20)


def test_four_bits_give_what_the_rounded_weights_give(llama, tmp_path):
    from quantize import Quantize

    peer = small(tmp_path)
    for layer in (m for m in peer.model.modules() if isinstance(m, torch.nn.Linear)):
        groups = layer.weight.data.view(-1, 32)
        low, high = groups.aminmax(dim=1, keepdim=True)
        groups[:] = ((groups - low) / ((high - low) / 15)).round() * (high - low) / 15 + low
    model = Quantize().visit("", llama.load(tmp_path))
    cache = model.new_cache(3)
    cache.add_sequence(0)
    with cache.forward({0: 3}):
        logits = model(np.array([[3, 1, 4]]), cache)
    wanted = peer(torch.tensor([[3, 1, 4]])).logits[:, -1].detach()
    np.testing.assert_allclose(logits, wanted, atol=1e-4)
    assert model.model.layers[0].mlp.up_proj.codes.data.numpy().nbytes == 32 * 64 // 2


@pytest.mark.skipif(os.environ.get("RX_PRETRAINED") != "1", reason="set RX_PRETRAINED=1")
def test_fifty_tokens_of_the_pretrained_model(llama):
    folder = llama.folder_of(llama.DEFAULT_MODEL)
    prompt = llama.chat_prompt(
        transformers.AutoTokenizer.from_pretrained(folder), "What is a tensor?"
    )
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert_decodes_alike(llama, folder, peer, prompt, 50)
