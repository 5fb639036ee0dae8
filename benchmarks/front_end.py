"""rx against TVM 0.25 at everything that a front end does, side by side.

    python benchmarks/front_end.py --tvm PATH_TO_TVMS_PYTHON --corpus DIR

Each round is a fresh process for each system, and the two take turns. A job's time is the
geometric mean over the rounds, since on a shared machine the least is a matter of luck. rx runs the
same code as TVM, through `rx.compat`; only `run` is its own.
"""

import argparse
import compileall
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from native import draw

ROOT = Path(__file__).resolve().parents[1]
MODELS = ("resnet18", "encoder", "gpt2")
LOWERED = ("mlp_planned", "resnet18_legalized", "encoder_legalized", "encoder_fused")
PASSES = ("CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination", "LegalizeOps")
FIRST_FUNCTION = """
from {script} import relax as R
from {ir} import assert_structural_equal

@R.function
def twice(x: R.Tensor([4, 5], "float32")):
    return R.add(x, x)

assert_structural_equal(twice, twice.with_attr("global_symbol", "twice"))
"""


def build_chain(relax, length):
    """Mixed operators on tensors whose width keeps changing."""
    choose, op = random.Random(0), relax.op
    widths = range(8, 520, 8)
    x = relax.Var("x", relax.TensorStructInfo([4, 8], "float32"))
    weights = {w: relax.Var(f"w{w}", relax.TensorStructInfo([8, w], "float32")) for w in widths}
    steps = [
        lambda v, w: op.add(v, v),
        lambda v, w: op.nn.relu(v),
        lambda v, w: op.multiply(v, v),
        lambda v, w: op.nn.softmax(v, axis=-1),
        lambda v, w: op.matmul(v, op.permute_dims(weights[w])),
    ]
    builder, width = relax.BlockBuilder(), 8
    with builder.function("main", [x, *weights.values()]):
        with builder.dataflow():
            value, count = x, 0
            while count < length:
                step = choose.choice(steps)
                value, count = builder.emit(step(value, width)), count + 1
                if step is steps[-1]:
                    width = choose.choice(widths)
                    value, count = builder.emit(op.matmul(value, weights[width])), count + 2
            value = builder.emit_output(value)
        builder.emit_func_output(value)
    return builder.get()


def measure(system, corpus, length):
    if system == "rx":
        import rx.compat

        rx.compat.install()
    import tvm
    from tvm import relax
    from tvm.script import from_source

    times = {}

    def timed(job, function, *args):
        start = time.perf_counter()
        result = function(*args)
        times[job] = time.perf_counter() - start
        return result

    def prepare(module):
        if system == "rx":
            return lambda *args: rx.run(module, *args)
        return relax.VirtualMachine(relax.build(module, "llvm"), tvm.cpu())["main"]

    def first_result(text, args):
        main = prepare(from_source(text))
        main(*args)
        return main

    # Both load their code on first use, which the fresh-process job measures.
    tvm.ir.Op.list_op_names()
    small = build_chain(relax, 20)
    for name in PASSES:
        small = getattr(relax.transform, name)()(small)
        tvm.ir.assert_structural_equal(from_source(small.script()), small)

    texts = {"chain": timed("emit: chain", build_chain, relax, length).script()}
    texts |= {name: (corpus / f"{name}.py").read_text() for name in MODELS + LOWERED}
    for name, text in texts.items():
        module = timed(f"parse: {name}", from_source, text)
        twin = from_source(text)
        timed(f"print: {name}", module.script)
        timed(f"compare: {name}", tvm.ir.assert_structural_equal, module, twin)
        for transform in () if name in LOWERED else PASSES:
            timed(f"{transform}: {name}", getattr(relax.transform, transform)(), module)
    for name in MODELS:
        record = json.loads((corpus / f"{name}.json").read_text())
        args = [tvm.runtime.tensor(draw(seed, arg)) for seed, arg in enumerate(record["args"])]
        main = timed(f"text to result: {name}", first_result, texts[name], args)
        main(*args)
        timed(f"later run: {name}", main, *args)
    return times


def fresh_process(python, script, ir):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "first.py")
        path.write_text(FIRST_FUNCTION.format(script=script, ir=ir))
        start = time.perf_counter()
        subprocess.run([python, path], check=True)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tvm", help="a Python that has TVM 0.25")
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--chain", type=int, default=10_000, help="bindings in the built chain")
    parser.add_argument("--only", choices=["rx", "tvm"], help="measure one system, as JSON")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(ROOT)
    sys.path.insert(0, str(ROOT))
    if options.only:
        print(json.dumps(measure(options.only, options.corpus, options.chain)))
        return
    if not options.tvm:
        parser.error("--tvm is required")
    compileall.compile_dir(ROOT / "rx", quiet=1)  # As installing it would.
    pythons = {"rx": sys.executable, "tvm": options.tvm}
    times = {system: defaultdict(list) for system in pythons}
    for _ in range(options.rounds):
        for system, python in pythons.items():
            starts = [fresh_process(python, f"{system}.script", f"{system}.ir") for _ in range(3)]
            flags = [f"--only={system}", f"--corpus={options.corpus}", f"--chain={options.chain}"]
            output = subprocess.check_output([python, __file__, *flags], stderr=subprocess.DEVNULL)
            for job, seconds in {"fresh process": min(starts), **json.loads(output)}.items():
                times[system][job].append(seconds)
    print(f"{'job':36}{'rx (ms)':>10}{'TVM (ms)':>10}{'times faster':>14}")
    for job in sorted(times["rx"], key=lambda job: job.partition(":")[0].lower()):
        ours, theirs = (geometric_mean(times[system][job]) for system in pythons)
        print(f"{job:36}{ours * 1e3:10.1f}{theirs * 1e3:10.1f}{theirs / ours:14.1f}")


if __name__ == "__main__":
    main()
