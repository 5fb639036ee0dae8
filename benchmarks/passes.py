"""What fusion and memory planning gain: `rx.build` with neither, with each, and with both.

    python benchmarks/passes.py

The four builds of a model take turns in one process, and a time is the median over the rounds.
Peak memory is the most that the tensors of a call hold at once, apart from its arguments.
Each figure is a gain over the build with neither pass, so more than 1 is better.
"""

import argparse
import statistics
import time
import tracemalloc
from functools import partial

import common
import numpy as np

import rx
from rx.script import R, from_source

MODELS = ("resnet", "encoder", "gpt2")
PLANNING = [rx.transform.CallTIRRewrite(), rx.transform.StaticPlanBlockMemory()]
# The passes to leave out of the default pipeline, and those to add.
VARIANTS = {
    "neither": (["FuseOps"], []),
    "fusion": ([], []),
    "planning": (["FuseOps"], PLANNING),
    "both": ([], PLANNING),
}


@R.function
def gated_norm(x: R.Tensor((2048, 1024), "float32"), gate: R.Tensor((2048, 1024), "float32")):
    """Elementwise work around one reduction, which is where memory traffic is all the cost."""
    with R.dataflow():
        mixed = x * R.sigmoid(gate) + R.nn.relu(x - gate)
        scale = R.rsqrt(R.mean(mixed * mixed, axis=1, keepdims=True) + 1e-5)
        out = R.clip(mixed * scale, -1.0, 1.0) * gate + x
        R.output(out)
    return out


def workloads(corpus):
    with common.models(corpus, MODELS) as scripts:
        for script in scripts:
            module = from_source(script.read_text())
            module["main"] = module["main"].without_attr("tir_var_upper_bound")  # Plan real sizes.
            yield script.stem, module, common.arguments(script)
    args = np.random.default_rng(0).uniform(-1, 1, (2, 2048, 1024)).astype("float32")
    yield "gated_norm", rx.IRModule({"main": gated_norm.without_attr("global_symbol")}), args


def outputs(result):
    return result if isinstance(result, (tuple, list)) else [result]


def peak_bytes(call):
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def measure(module, args, rounds):
    """The seconds and the peak bytes of each build. All must give what `rx.run` does."""
    expected, calls, peaks = rx.run(module, *args), {}, {}
    args = [rx.runtime.tensor(arg) for arg in args]
    for variant, (left_out, added) in VARIANTS.items():
        pipeline = rx.transform.Sequential([rx.get_pipeline("default"), *added])
        with rx.transform.PassContext(disabled_pass=left_out):
            machine = rx.VirtualMachine(rx.build(module, relax_pipeline=pipeline), rx.cpu())
        calls[variant] = partial(machine["main"], *args)
        for ours, theirs in zip(outputs(calls[variant]()), outputs(expected), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-4)
        peaks[variant] = peak_bytes(calls[variant])
    times = {variant: [] for variant in calls}
    for _ in range(rounds):
        for variant, call in calls.items():
            start = time.perf_counter()
            call()
            times[variant].append(time.perf_counter() - start)
    return {variant: statistics.median(seconds) for variant, seconds in times.items()}, peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    common.add_corpus_option(parser)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    print("| Model | Measure | Neither | Fusion | Planning | Both |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name, module, args in workloads(options.corpus):
        times, peaks = measure(module, args, options.rounds)
        for label, figures, scale, unit in (
            ("time", times, 1e3, "ms"),
            ("peak", peaks, 1e-6, "MB"),
        ):
            base, *others = figures.values()
            gains = " | ".join(f"{base / figure:.2f}x" for figure in others)
            print(f"| {name} | {label} | {base * scale:.1f} {unit} | {gains} |", flush=True)


if __name__ == "__main__":
    main()
