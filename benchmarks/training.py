"""One training step of a small transformer, in PyTorch and in rx, side by side.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/training.py

Each takes the same 50 steps of Adam, in turns. A time is the median of a step's processor time.
"""

import argparse
import statistics
import time

import common

common.require("torch")

import torch

import rx
from rx.frontend.torch import from_exported_program
from rx.training import SetupTrainer, Trainer, as_backbone, loss, optimizer


class Transformer(torch.nn.Module):
    """Gives the logits of each token's successor."""

    def __init__(self, words, length, width, layers):
        super().__init__()
        self.words = torch.nn.Embedding(words, width)
        self.places = torch.nn.Parameter(torch.randn(length, width) / 10)
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True)
            for _ in range(layers)
        )
        self.head = torch.nn.Linear(width, words)
        self.register_buffer("mask", torch.nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, tokens):
        x = self.words(tokens) + self.places
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=True)
        return self.head(x).flatten(0, 1)


def batches(words, length, batch, steps=50):
    """Sequences that count up in ones, twos or threes."""
    for _ in range(steps):
        start, stride = torch.randint(words, (batch, 1)), torch.randint(1, 4, (batch, 1))
        tokens = (start + stride * torch.arange(length + 1)) % words
        yield tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()


def pytorch_step(model, lr):
    adam = torch.optim.Adam(model.parameters(), lr)

    def step(tokens, targets):
        adam.zero_grad()
        value = torch.nn.functional.cross_entropy(model(tokens), targets)
        value.backward()
        adam.step()
        return value.item()

    return step


def rx_step(model, lr, tokens, **options):
    program = torch.export.export(model, (tokens,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    mod = as_backbone(from_exported_program(program, keep_params_as_input=True))
    (logits,) = mod["backbone"].ret_struct_info.fields
    arguments = [logits, rx.TensorStructInfo([logits.shape[0]], "int64")]
    mod = SetupTrainer(loss.CrossEntropyLoss(), optimizer.Adam(lr), arguments, **options)(mod)
    trainer = Trainer(mod, rx.VirtualMachine(rx.build(mod), rx.cpu()), rx.cpu())
    return lambda tokens, targets: float(trainer.update(tokens, targets).numpy())


def compare(options):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Transformer(options.words, options.length, options.width, options.layers)
    data = list(batches(options.words, options.length, options.batch))
    steps = {"PyTorch": pytorch_step(model, 1e-3)}
    for name, legalize in (("rx", True), ("rx, legalize=False", False)):
        start = time.process_time()
        steps[name] = rx_step(model, 1e-3, data[0][0], legalize=legalize)
        print(f"{name}: {time.process_time() - start:.1f} s to export, import, set up and build")
    losses, times = ({name: [] for name in steps} for _ in range(2))
    for batch in data:
        for name, step in steps.items():
            start = time.process_time()
            losses[name].append(step(*batch))
            times[name].append(time.process_time() - start)
    print(f"{sum(x.numel() for x in model.parameters()):,} parameters")
    for name, curve in losses.items():
        gap = max(abs(a - b) for a, b in zip(curve, losses["PyTorch"], strict=True))
        print(
            f"{name}: {1000 * statistics.median(times[name]):.1f} ms a step, the first "
            f"{times[name][0]:.2f} s; loss {curve[0]:.4f} to {curve[-1]:.4f}, within {gap:.1e}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, size in {"words": 256, "length": 64, "width": 128, "layers": 2, "batch": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=size)
    compare(parser.parse_args())
