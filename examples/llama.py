"""A decoder of the Llama family, which streams its answer to a question.

    python examples/llama.py "Why is the sky blue?" [--model NAME_OR_FOLDER] [--build] [--quantize]

It needs `transformers`, for the tokenizer and the download, and not PyTorch.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from rx.nn.llm import PagedCache, PagedKVCache, Rope

import rx
from rx import nn

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Attention(nn.Module):
    def __init__(self, config, index):
        self.index, self.heads, self.size = index, config.num_attention_heads, config.head_dim
        linear = partial(nn.Linear, bias=config.attention_bias)
        self.q_proj = linear(config.hidden_size, self.heads * self.size)
        self.k_proj = linear(config.hidden_size, config.num_key_value_heads * self.size)
        self.v_proj = linear(config.hidden_size, config.num_key_value_heads * self.size)
        self.o_proj = linear(self.heads * self.size, config.hidden_size)

    def forward(self, x, cache):
        batch, length, _ = x.shape
        qkv = nn.concat([self.q_proj(x), self.k_proj(x), self.v_proj(x)], dim=-1)
        heads = qkv.reshape(batch, length, -1, self.size)
        # The cache turns queries and keys by their positions, and remembers keys and values.
        mixed = cache.attention_with_fused_qkv(self.index, heads, self.heads, self.size**-0.5)
        return self.o_proj(mixed.reshape(batch, length, -1))


class FeedForward(nn.Module):
    def __init__(self, config):
        linear = partial(nn.Linear, bias=config.mlp_bias)
        self.gate_proj = linear(config.hidden_size, config.intermediate_size)
        self.up_proj = linear(config.hidden_size, config.intermediate_size)
        self.down_proj = linear(config.intermediate_size, config.hidden_size)

    def forward(self, x):
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


def norm(config):
    return nn.RMSNorm(config.hidden_size, -1, config.rms_norm_eps, bias=False)


class Block(nn.Module):
    def __init__(self, config, index):
        self.input_layernorm, self.self_attn = norm(config), Attention(config, index)
        self.post_attention_layernorm, self.mlp = norm(config), FeedForward(config)

    def forward(self, x, cache):
        x = x + self.self_attn(self.input_layernorm(x), cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, config):
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Block(config, i) for i in range(config.num_hidden_layers))
        self.norm = norm(config)

    def forward(self, tokens, cache):
        x = self.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x, cache)
        return self.norm(x[:, -1])


class Llama(nn.Module):
    """Its attributes have the names of the checkpoint, so the weights load as they are."""

    def __init__(self, config):
        self.config, self.model = config, Decoder(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight

    def forward(self, tokens, cache):
        """The logits of the token that follows."""
        return self.lm_head(self.model(tokens, cache))

    def new_cache(self, capacity):
        c = self.config
        rope = Rope(c.head_dim, c.rope_theta, c.rope_scaling)
        return PagedCache(
            c.num_hidden_layers, c.num_key_value_heads, c.head_dim, capacity, rope=rope
        )


def read_config(path):
    given = json.loads(path.read_bytes())
    if (given.get("model_type"), given.get("hidden_act", "silu")) != ("llama", "silu"):
        raise SystemExit(f"{path} describes no Llama with SiLU")
    rope = given.get("rope_parameters") or {}  # Newer checkpoints keep both settings here.
    defaults = {
        "head_dim": given["hidden_size"] // given["num_attention_heads"],
        "num_key_value_heads": given["num_attention_heads"],
        "rope_theta": rope.get("rope_theta", 10_000),
        "rope_scaling": rope or None,
        **dict.fromkeys(["attention_bias", "mlp_bias", "tie_word_embeddings"], False),
    }
    return SimpleNamespace(**defaults | {k: v for k, v in given.items() if v is not None})


def folder_of(name):
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))


def load(folder):
    model = Llama(read_config(folder / "config.json"))
    model.load_state_dict(folder)
    return model


def as_function(model, build=False):
    """`model.forward` for any number of tokens: interpreted, or as native code."""
    spec = {"tokens": nn.spec.Tensor([1, "length"], "int64"), "cache": nn.spec.Object(PagedKVCache)}
    if build:
        return model.jit({"forward": spec}, out_format="numpy")["forward"]
    module, parameters = model.export_tvm({"forward": spec})
    weights = [parameter.data for _, parameter in parameters]
    return lambda tokens, cache: rx.run(module, tokens, cache, *weights, entry="forward")


def generate(forward, cache, tokens, most, stop=()):
    """Yield the likeliest next token each time. The prompt goes in at once, and then each token."""
    cache.add_sequence(0)
    for _ in range(most):
        with cache.forward({0: len(tokens)}):
            tokens = [int(forward(np.array([tokens], "int64"), cache).argmax())]
        if tokens[0] in stop:
            return
        yield tokens[0]


def chat_prompt(tokenizer, question):
    turns = [{"role": "user", "content": question}]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)


def main():
    from transformers import AutoTokenizer, TextStreamer

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("question")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--tokens", type=int, default=200, help="the longest answer")
    parser.add_argument("--build", action="store_true", help="compile it to native code")
    parser.add_argument("--quantize", action="store_true", help="keep 4 bits of each weight")
    options = parser.parse_args()
    folder = folder_of(options.model)
    model, tokenizer = load(folder), AutoTokenizer.from_pretrained(folder)
    if options.quantize:
        from quantize import Quantize

        model = Quantize().visit("", model)
    prompt, streamer = chat_prompt(tokenizer, options.question), TextStreamer(tokenizer)
    forward, cache = (
        as_function(model, options.build),
        model.new_cache(len(prompt) + options.tokens),
    )
    for token in generate(forward, cache, prompt, options.tokens, [tokenizer.eos_token_id]):
        streamer.put(np.array([token]))
    streamer.end()


if __name__ == "__main__":
    main()
