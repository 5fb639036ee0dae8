"""Lowered models on rx's native kernels and on TVM's default build, side by side.

    python benchmarks/native.py --tvm PATH_TO_TVMS_PYTHON

Each measurement is a fresh process, and the two take turns. "First" runs from the text of the
script to the first result: parsing, building and one call, but not the imports before them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import common
import numpy as np

MODELS = ("resnet_legalized", "encoder_legalized", "encoder_fused")


def load_rx():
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


def measure(system, script, calls):
    """Seconds to the first result, and for a call after that. The result must be right."""
    prepare, tensor = {"rx": load_rx, "tvm": load_tvm}[system]()
    text, args = script.read_text(), list(map(tensor, common.arguments(script)))
    start = time.perf_counter()
    main = prepare(text)["main"]
    result = main(*args)
    first = time.perf_counter() - start
    common.check(script, result)
    later = []
    for _ in range(calls):
        start = time.perf_counter()
        main(*args)
        later.append(time.perf_counter() - start)
    return first, statistics.median(later)


def compare(options, scripts):
    os.environ["RX_CACHE_DIR"] = ""  # TVM compiles in every process, so rx must too.
    pythons = {"rx": sys.executable, "tvm": options.tvm}
    print("| Model | First, rx | First, TVM | Ratio | Steady, rx | Steady, TVM | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for script in scripts:
        runs = {system: [] for system in pythons}
        for _ in range(options.rounds):
            for system, python in pythons.items():
                command = [python, __file__, *sys.argv[1:], "--measure", system, script]
                output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
                runs[system].append(json.loads(output.splitlines()[-1]))
        (first, steady), (tvm_first, tvm_steady) = (np.median(runs[s], axis=0) for s in pythons)
        print(
            f"| {script.stem} | {first:.2f} s | {tvm_first:.2f} s | {tvm_first / first:.1f}x "
            f"| {steady * 1e3:.1f} ms | {tvm_steady * 1e3:.1f} ms | {tvm_steady / steady:.1f}x |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--tvm", required=True, type=common.python_with_tvm, help="a Python that has TVM 0.25"
    )
    common.add_corpus_option(parser)
    parser.add_argument("--rounds", type=int, default=3, help="processes for each model and side")
    parser.add_argument("--calls", type=int, default=10, help="timed calls in each process")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure is None:
        with common.models(options.corpus, MODELS, "tvm-0.25") as scripts:
            compare(options, scripts)
    else:
        system, script = options.measure
        print(json.dumps(measure(system, Path(script), options.calls)))


if __name__ == "__main__":
    main()
