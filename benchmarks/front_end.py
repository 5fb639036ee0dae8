"""rx against TVM 0.25 at everything that a front end does, side by side.

    python benchmarks/front_end.py --tvm PATH_TO_TVMS_PYTHON

Each round is a fresh process for each system, and the two take turns. A job's time is the
geometric mean over the rounds, since on a shared machine the least is a matter of luck. rx runs the
same code as TVM, through `rx.compat`; only `run` is its own. It fails if a floor does not hold.
"""

import argparse
import compileall
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import common

MODELS = ("resnet", "encoder", "gpt2")
LOWERED = ("mlp_planned", "resnet_legalized", "encoder_legalized", "encoder_fused")
PASSES = ("CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination", "LegalizeOps")
# How many times faster than TVM rx must be.
FLOORS = dict.fromkeys(PASSES, 1) | {
    "fresh process": 20,
    "parse": 8,
    "print": 2,
    "emit": 1,
    "compare": 1,
    "text to result": 10,
    "later run": 1,
}
FIRST_FUNCTION = """
from {system}.script import relax as R
from {system}.ir import assert_structural_equal

@R.function
def twice(x: R.Tensor([4, 5], "float32")):
    return R.add(x, x)

assert_structural_equal(twice, twice.with_attr("global_symbol", "twice"))
"""


def cpu_time():
    """Of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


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


def measure(system, scripts, length, clock):
    if system == "rx":
        import rx.compat

        rx.compat.install()
    import tvm
    from tvm import relax
    from tvm.script import from_source

    times = {}

    def timed(job, function, *args):
        start = clock()
        result = function(*args)
        times[job] = clock() - start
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
    texts |= {script.stem: script.read_text() for script in scripts}
    lowered = {name for name in texts if name.endswith(("_legalized", "_fused", "_planned"))}
    for name, text in texts.items():
        module = timed(f"parse: {name}", from_source, text)
        twin = from_source(text)
        timed(f"print: {name}", module.script)
        timed(f"compare: {name}", tvm.ir.assert_structural_equal, module, twin)
        for transform in () if name in lowered else PASSES:
            timed(f"{transform}: {name}", getattr(relax.transform, transform)(), module)
    for script in (script for script in scripts if script.stem not in lowered):
        name, args = script.stem, list(map(tvm.runtime.tensor, common.arguments(script)))
        main = timed(f"text to result: {name}", first_result, texts[name], args)
        main(*args)
        timed(f"later run: {name}", main, *args)
    return times


def fresh_process(python, system, clock):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "first.py")
        path.write_text(FIRST_FUNCTION.format(system=system))
        start = clock()
        subprocess.run([python, path], check=True)
        return clock() - start


def compare(options, scripts, clock):
    os.environ["PYTHONPATH"] = str(common.ROOT)
    compileall.compile_dir(common.ROOT / "rx", quiet=1)  # As installing it would.
    pythons = {"rx": sys.executable, "tvm": options.tvm}
    times = {system: defaultdict(list) for system in pythons}
    for _ in range(options.rounds):
        for system, python in pythons.items():
            starts = [fresh_process(python, system, clock) for _ in range(3)]
            command = [python, __file__, *sys.argv[1:], "--measure", system, *scripts]
            output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
            for job, seconds in {"fresh process": min(starts), **json.loads(output)}.items():
                times[system][job].append(seconds)
    print(f"{'job':36}{'rx (ms)':>10}{'TVM (ms)':>10}{'times faster':>14}{'floor':>7}")
    missed = []
    for job in sorted(times["rx"], key=lambda job: job.partition(":")[0].lower()):
        ours, theirs = (geometric_mean(times[system][job]) for system in pythons)
        ratio, floor = theirs / ours, FLOORS[job.partition(":")[0]]
        print(f"{job:36}{ours * 1e3:10.2f}{theirs * 1e3:10.2f}{ratio:14.2f}{floor:7}")
        missed += [job] * (ratio < floor)
    sys.exit("\n".join(["Short of the floor:", *missed]) if missed else 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--tvm", required=True, type=common.python_with_tvm, help="a Python that has TVM 0.25"
    )
    common.add_corpus_option(parser)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--chain", type=int, default=10_000, help="bindings in the built chain")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    clock = cpu_time if options.cpu_time else time.perf_counter
    if options.measure is None:
        with common.models(options.corpus, MODELS + LOWERED, "tvm-0.25") as scripts:
            compare(options, scripts, clock)
    else:
        system, *scripts = options.measure
        print(json.dumps(measure(system, list(map(Path, scripts)), options.chain, clock)))


if __name__ == "__main__":
    main()
