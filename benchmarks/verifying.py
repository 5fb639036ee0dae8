"""What the verifying mode costs for one pass, against a plain run of the model.

python benchmarks/verifying.py --corpus DIR
"""

import argparse
import json
import time
from pathlib import Path

from native import draw

import rx


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def costs(corpus, name):
    module = rx.script.from_source((corpus / f"{name}.py").read_text())
    record = json.loads((corpus / f"{name}.json").read_text())
    args = [draw(seed, arg) for seed, arg in enumerate(record["args"])]
    run = min(seconds(lambda: rx.run(module, *args)) for _ in range(3))
    for step in (rx.transform.CanonicalizeBindings(), rx.transform.LegalizeOps()):
        with rx.transform.verifying():
            cost = seconds(lambda step=step: step(module))
        yield f"{name:10}{step.info.name:22}{cost:6.1f} s{cost / run:7.0f} runs"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--corpus", type=Path, required=True)
    corpus = parser.parse_args().corpus
    for name in ("resnet18", "encoder", "gpt2"):
        print(*costs(corpus, name), sep="\n")
