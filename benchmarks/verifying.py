"""What the verifying mode costs for one pass, against a plain run of the model.

python benchmarks/verifying.py
"""

import argparse
import time

import common

import rx


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def costs(script):
    module, args = rx.script.from_source(script.read_text()), common.arguments(script)
    run = min(seconds(lambda: rx.run(module, *args)) for _ in range(3))
    for step in (rx.transform.CanonicalizeBindings(), rx.transform.LegalizeOps()):
        with rx.transform.verifying():
            cost = seconds(lambda step=step: step(module))
        yield f"{script.stem:10}{step.info.name:22}{cost:6.1f} s{cost / run:7.0f} runs"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    common.add_corpus_option(parser)
    with common.models(parser.parse_args().corpus, ("resnet", "encoder", "gpt2")) as scripts:
        for script in scripts:
            print(*costs(script), sep="\n")
