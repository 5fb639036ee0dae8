"""Greedy decoding with `examples/llama.py`, beside `transformers` on PyTorch.

    python benchmarks/decoding.py

The three take turns, in float32 and with their default numbers of threads. A figure is the median
over the rounds, after one to warm up. It fails unless all give the same tokens.
"""

import argparse
import statistics
import time

import common

common.require("torch", "transformers")

import llama
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@torch.inference_mode()
def by_pytorch(model, tokens, most):
    cache = None
    for _ in range(most):
        output = model(torch.tensor([tokens]), past_key_values=cache, logits_to_keep=1)
        tokens, cache = [int(output.logits.argmax())], output.past_key_values
        yield tokens[0]


def timed(tokens):
    """The tokens, the seconds to the first, and how many a second follow it."""
    start, moments, found = time.perf_counter(), [], []
    for token in tokens:
        moments.append(time.perf_counter())
        found.append(token)
    return found, moments[0] - start, (len(found) - 1) / (moments[-1] - moments[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder, most = llama.folder_of(llama.DEFAULT_MODEL), options.tokens
    prompt = llama.chat_prompt(AutoTokenizer.from_pretrained(folder), "Why is the sky blue?")
    model = llama.load(folder)
    peer = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def by_rx(forward):
        return lambda: llama.generate(forward, model.new_cache(len(prompt) + most), prompt, most)

    systems = {
        "PyTorch": lambda: by_pytorch(peer, prompt, most),
        "rx.run": by_rx(llama.as_function(model)),
        "rx.build": by_rx(llama.as_function(model, build=True)),
    }
    rounds = [
        {name: timed(run()) for name, run in systems.items()} for _ in range(options.rounds + 1)
    ]
    assert all(run[0] == rounds[0]["PyTorch"][0] for runs in rounds for run in runs.values())
    print(
        f"| {len(prompt)} tokens in, {most} out | First token | Tokens a second | Beside PyTorch |"
    )
    rates = {name: statistics.median(runs[name][2] for runs in rounds[1:]) for name in systems}
    for name, rate in rates.items():
        first = statistics.median(runs[name][1] for runs in rounds[1:])
        print(f"| {name} | {first * 1000:.0f} ms | {rate:.1f} | {rate / rates['PyTorch']:.2f} |")


if __name__ == "__main__":
    main()
