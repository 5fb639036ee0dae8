"""How time and memory grow when a program becomes ten times as large.

    python benchmarks/scale.py [--programs chain deep shared wide functions] [--jobs parse FuseOps]

Each job runs in a forked process, so this needs Linux. Time is CPU time. Memory is that process's
peak above an idle one's, so it includes the job's input. The exit code is 1 if either grows more
than 12 times, or if parsing takes more than 1 GB or leaks.
"""

import argparse
import gc
import multiprocessing
import resource
import statistics
import sys
import time

import common  # noqa: F401
from support import large

import rx

SIZES = {"chain": 100_000, "deep": 10_000, "shared": 10_000, "wide": 10_000, "functions": 5_000}
MOST_GROWTH, MOST_TO_PARSE = 12, 1000  # Times; MB.
FORK = multiprocessing.get_context("fork")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def forked(function, *args):
    """The result of a call in a copy of this process, which starts with a peak of its own."""
    reader, writer = FORK.Pipe(duplex=False)
    process = FORK.Process(target=lambda: writer.send(function(*args)))
    process.start()
    writer.close()
    result = reader.recv()
    process.join()
    return result


def timed(function, *args):
    gc.collect()
    start = time.process_time()
    result = function(*args)
    return result, (time.process_time() - start, peak_megabytes())


def cost(function, *args):
    return forked(lambda: timed(function, *args)[1])


def in_turn(steps, module):
    """The cost of each pass on the result of the one before."""
    if not steps:
        return {}
    (name, step), *rest = steps
    module, spent = timed(step, module)
    return {name: spent} | forked(in_turn, rest, module)


def on_module(program, size, wanted):
    (module, _), spent = timed(getattr(large, program), size)
    costs = {"build": spent}
    jobs = {"print": rx.IRModule.script, "hash": rx.structural_hash}
    jobs |= {"run": lambda module: rx.run(module, large.X), **large.graph_passes()}
    costs |= {name: cost(job, module) for name, job in jobs.items() if wanted(name)}
    steps = list(large.lowering_passes().items())
    while steps and not wanted(steps[-1][0]):
        steps.pop()
    costs |= forked(in_turn, steps, module)
    if wanted("compare"):
        twin, _ = getattr(large, program)(size)
        costs["compare"] = cost(rx.assert_structural_equal, module, twin)
    return costs


def measure(program, size, wanted):
    costs = forked(on_module, program, size, wanted)
    if wanted("parse"):
        text = forked(lambda: getattr(large, program)(size)[0].script())
        costs["parse"] = cost(rx.script.from_source, text)
    return {job: spent for job, spent in costs.items() if wanted(job)}


def load_everything():
    """rx loads its code on first use, which is no part of any job."""
    module = rx.script.from_source(large.chain(50)[0].script())
    rx.assert_structural_equal(module, module.clone())
    rx.structural_hash(module), rx.run(module, large.X)
    for step in large.graph_passes().values():
        step(module)
    rx.transform.Sequential(list(large.lowering_passes().values()))(module)
    gc.freeze()


def fill_holes():
    """A small program would otherwise fit into memory that loading has freed, and seem smaller."""
    return [bytes(size) for size in range(8, 4096, 16) for _ in range(100_000 // size)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", nargs="+", choices=SIZES, default=["chain"])
    parser.add_argument("--jobs", nargs="+", help="as named in the table; by default, all")
    parser.add_argument("--size", type=int, help="of the larger program")
    parser.add_argument("--rounds", type=int, default=1, help="of which the median counts")
    options = parser.parse_args()

    def wanted(job):
        return not options.jobs or job in options.jobs

    def medians(rounds, job):
        seconds, peak = map(statistics.median, zip(*(costs[job] for costs in rounds), strict=True))
        return seconds, peak - idle

    load_everything()
    _ballast = fill_holes()
    idle, has_failed = forked(peak_megabytes), False
    for program in options.programs:
        size, before, after = options.size or SIZES[program], [], []
        for _ in range(options.rounds):  # The short runs are noisier, so there are more of them.
            for rounds, n in [(before, size // 10), (after, size), (before, size // 10)]:
                rounds.append(measure(program, n, wanted))
        print(f"{f'{program}: {size // 10:,} to {size:,}':30}{'seconds':>18}{'MB':>23}")
        for job in after[0]:
            (t0, m0), (t1, m1) = medians(before, job), medians(after, job)
            # Below 50 ms or 3 MB, a ratio would show mostly the caches and the allocator.
            slower, larger = t1 / max(t0, 0.05), m1 / max(m0, 3)
            is_over = max(slower, larger) > MOST_GROWTH or (job == "parse" and m1 > MOST_TO_PARSE)
            has_failed |= is_over
            row = f"{job:30}{t0:9.3f}{t1:9.3f}{slower:6.1f}x{m0:8.0f}{m1:8.0f}{larger:6.1f}x"
            print(row + "  over" * is_over, flush=True)
    if wanted("leak"):
        gc.unfreeze()
        leaked = large.objects_leaked(10_000)
        print(f"objects left by parsing 10,000 functions: {leaked}")
        has_failed |= leaked > 5_000
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
