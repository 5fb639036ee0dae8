"""A pretrained encoder in PyTorch, ONNX Runtime, `rx.run` and `rx.build`, side by side.

    python benchmarks/models.py

The four take turns, each with its default number of threads, and a time is the median over the
rounds. Peak memory is that of a whole fresh process that loads the saved module and runs it, as
Linux reports it.
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import common
import numpy as np

import rx

ROUTES = {
    "rx.run": lambda mod: partial(rx.run, mod),
    "rx.build": lambda mod: rx.VirtualMachine(rx.build(mod), rx.runtime.cpu())["main"],
}


def median_times(systems, rounds, calls):
    times = {name: [] for name in systems}
    for _ in range(rounds):
        for name, call in systems.items():
            time.sleep(0.3)  # The threads of the last system spin for a while before they sleep.
            call()
            for _ in range(calls):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def peak_bytes(route, path, inputs):
    main = ROUTES[route](rx.load(path))
    for _ in range(3):
        main(*inputs)
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def compare(options):
    common.require("onnx", "onnxruntime", "torch", "transformers")
    # Imported here, so that the processes that measure memory go without them.
    import onnxruntime
    import torch
    import transformers

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = transformers.AutoModel.from_pretrained(options.model).eval()
    tokens = torch.randint(model.config.vocab_size, (1, options.tokens))
    tensors = tokens, torch.ones_like(tokens)
    length = {1: torch.export.Dim("tokens", max=512)}
    program = torch.export.export(model, tensors, dynamic_shapes=(length, length))
    mod = rx.frontend.torch.from_exported_program(program)

    inputs = [tensor.numpy() for tensor in tensors]
    session = onnxruntime.InferenceSession(rx.export.to_onnx(mod).SerializeToString())
    feed = {info.name: array for info, array in zip(session.get_inputs(), inputs, strict=True)}
    systems = {
        "PyTorch eager": partial(model, *tensors),
        "ONNX Runtime": partial(session.run, None, feed),
        **{route: partial(prepare(mod), *inputs) for route, prepare in ROUTES.items()},
    }
    expected = model(*tensors)[0]
    for call in systems.values():
        np.testing.assert_allclose(call()[0], expected, rtol=1e-3, atol=2e-3)

    times = median_times(systems, options.rounds, options.calls)
    print("| System | Time | Against PyTorch |\n| --- | ---: | ---: |")
    for name, seconds in times.items():
        print(f"| {name} | {seconds * 1e3:.1f} ms | {seconds / times['PyTorch eager']:.2f}x |")

    weights = sum(parameter.nbytes for parameter in model.parameters())
    print(f"\n| System | Peak memory | Against {weights / 1e6:.0f} MB of weights |")
    print("| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.rx")
        rx.save(mod, path)
        for route in ROUTES:
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                peak = fresh.apply(peak_bytes, (route, path, inputs))
            print(f"| {route} | {peak / 1e6:.0f} MB | {peak / weights:.2f}x |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=4, help="timed calls in each round")
    compare(parser.parse_args())


if __name__ == "__main__":
    main()
