"""Lowered models on rx's native kernels and on TVM's default build, side by side.

    python benchmarks/native.py --tvm PATH_TO_TVMS_PYTHON --corpus DIR

Each measurement is a fresh process, and the two take turns. "First" runs from the text of the
script to the first result: parsing, building and one call, but not the imports before them.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

MODELS = ("resnet18_legalized", "encoder_legalized", "encoder_fused")


def load_rx():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    import rx
    from rx.script import from_source

    def prepare(text):
        return rx.VirtualMachine(rx.build(from_source(text), "llvm"), rx.runtime.cpu())

    return prepare, rx.runtime.tensor


def load_tvm():
    import tvm
    from tvm import relax
    from tvm.script import from_source

    def prepare(text):
        return relax.VirtualMachine(relax.build(from_source(text), "llvm"), tvm.cpu())

    return prepare, tvm.runtime.tensor


def draw(seed, arg):
    random = np.random.RandomState(seed)
    sample = random.uniform if "float" in arg["dtype"] else random.randint
    return np.asarray(sample(arg["low"], arg["high"], arg["shape"])).astype(arg["dtype"])


def measure(system, script, calls):
    """Seconds to the first result, and for a call after that. The result must be right."""
    prepare, tensor = {"rx": load_rx, "tvm": load_tvm}[system]()
    text, record = script.read_text(), json.loads(script.with_suffix(".json").read_text())
    args = [tensor(draw(seed, arg)) for seed, arg in enumerate(record["args"])]
    start = time.perf_counter()
    main = prepare(text)["main"]
    result = main(*args)
    first = time.perf_counter() - start
    outputs = [result] if hasattr(result, "numpy") else result
    for actual, expected in zip(outputs, record["outputs"], strict=True):
        sample = actual.numpy().ravel()[:64]
        np.testing.assert_allclose(sample, expected["sample"], rtol=1e-3, atol=2e-4)
    later = []
    for _ in range(calls):
        start = time.perf_counter()
        main(*args)
        later.append(time.perf_counter() - start)
    return first, statistics.median(later)


def compare(options):
    pythons = {"rx": sys.executable, "tvm": options.tvm}
    print("| Model | First, rx | First, TVM | Ratio | Steady, rx | Steady, TVM | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for model in MODELS:
        runs = {system: [] for system in pythons}
        for _ in range(options.rounds):
            for system, python in pythons.items():
                command = [python, __file__, *sys.argv[1:], "--measure", system, model]
                output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
                runs[system].append(json.loads(output.splitlines()[-1]))
        (first, steady), (tvm_first, tvm_steady) = (np.median(runs[s], axis=0) for s in pythons)
        print(
            f"| {model} | {first:.2f} s | {tvm_first:.2f} s | {tvm_first / first:.1f}x "
            f"| {steady * 1e3:.1f} ms | {tvm_steady * 1e3:.1f} ms | {tvm_steady / steady:.1f}x |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tvm", required=True, help="a Python that has TVM 0.25")
    parser.add_argument("--corpus", required=True, type=Path, help="holds NAME.py and NAME.json")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each model and side")
    parser.add_argument("--calls", type=int, default=10, help="timed calls in each process")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure is None:
        compare(options)
    else:
        system, model = options.measure
        print(json.dumps(measure(system, options.corpus / f"{model}.py", options.calls)))


if __name__ == "__main__":
    main()
