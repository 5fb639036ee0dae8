"""Built code is kept from the calls in which `rx.run` would find a fault that no barrier mends."""

import os
from collections import Counter
from random import Random

import numpy as np
import pytest
from support.faulty_threads import INPUT, LAUNCH, NUMBERING, RIGHT, kernel_for
from support.gpus import build, call
from support.kernels import kernel
from support.sweep import SWEEP
from support.threads import fault_in, in_python, kernel_of, nested

import rx
from rx.runtime import plan_of
from rx.script import R
from rx.tir.transform import lower_for_gpu

THREADS = 'for tx in T.thread_binding({}, thread="threadIdx.x"):'
BLOCKS = 'for bx in T.thread_binding({}, thread="blockIdx.x"):'


def threads(body):
    return kernel_of(NUMBERING + body, (16,), **LAUNCH)


def arrays(values=INPUT):
    return np.int32(values), np.zeros(16, "int32")


def is_rehearsed(func):
    return plan_of(func).audit.needs_rehearsal({}, overlapping=False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("race: shift in one statement", r"two threads race on `S\[\d\]`"),
        ("race: barrier across blocks", "no barrier holds between blocks"),
        ("race: histogram", "two threads race on `B"),
        ("unwritten: halo", r"reads `S\[9\]`, which no thread of its block has written"),
    ],
)
def test_a_fault_is_an_error_that_changes_nothing(gpu, name, message):
    lib = build(kernel_for(name), gpu)
    for _ in "first", "again":
        with pytest.raises(rx.RunError, match=message) as caught:
            call(lib, gpu, *(args := arrays()))
        assert "^" in str(caught.value) and not args[1].any()


def test_on_the_cpu_and_in_a_machine():
    func = kernel_for("race: shift in one statement")
    with pytest.raises(rx.RunError, match="race"):
        rx.build(func)(*arrays())
    builder, x = rx.BlockBuilder(), rx.Var("x", R.Tensor((16,), "int32"))
    scatter = builder.add_func(kernel_for("right: scatter by a permutation"), "scatter")
    with builder.function("main", [x]):
        builder.emit_func_output(R.call_tir(scatter, [x], x.struct_info))
    main = rx.VirtualMachine(rx.build(builder.get()), rx.cpu())["main"]
    for _ in range(3):  # By now the machine would go straight to the code.
        assert main(np.int32(INPUT)).numpy().tolist() == np.argsort(INPUT).tolist()
    with pytest.raises(rx.RunError, match="race"):
        main(np.int32(INPUT) // 2)


@pytest.mark.parametrize(
    "body",
    [
        "if A[g] > 0: B[0] += 1",
        "if t > 0: B[bx] = A[g]",
        "if A[g] == 0: S[t] = 1\nsync(); B[g] = S[7 - t]",
        "for i in range(1 - A[g] % 2): L[0] = 1\nB[g] = L[0]",
        "if t > 5:\n x = A[g]; S[0] = x\nsync(); B[g] = S[0]",
    ],
)
def test_data_that_hid_a_fault_does_not_clear_later_calls(body):
    pytest.importorskip("llvmlite")
    lib = rx.build(threads(body))
    lib(*arrays([0] * 16))
    assert "`f` ran on NumPy first" in lib.stats()
    with pytest.raises(rx.RunError, match="race|written"):
        lib(*arrays())


def test_each_size_and_scalar_is_judged_by_itself(gpu):
    body = f"""
        {BLOCKS.format("(n + 7) // 8")}
            {THREADS.format(8)}
                if bx * 8 + tx < n:
                    B[(bx * 8 + tx) % k] = A[bx * 8 + tx]"""
    lib = build(kernel(body, A="int32[n]", B="int32[n]", k="int64"), gpu)
    for n, k in (5, 5), (0, 1), (70001, 70000), (70000, 70000), (5, 4):
        a, b = np.arange(n, dtype="int32"), np.zeros(n, "int32")
        if n > k:
            with pytest.raises(rx.RunError, match=r"race on `B\[0\]`"):
                call(lib, gpu, a, b, k)
        else:
            call(lib, gpu, a, b, k)
            assert (a == b).all()


def test_arguments_that_overlap_count_as_one_memory(gpu):
    a = rx.runtime.tensor(np.int32(INPUT), gpu)
    with pytest.raises(rx.RunError, match="race .* through `A`"):
        build(threads("B[g] = A[15 - g]"), gpu)(a, a)
    build(kernel_for("right: copy"), gpu)(a, a)
    assert (a.numpy() - 1).tolist() == INPUT


def test_without_checks_the_author_is_trusted():
    pytest.importorskip("llvmlite")
    lib = rx.build(kernel_for("right: scatter by a permutation"), checked=False)
    lib(*(args := arrays()))
    assert args[1].tolist() == np.argsort(INPUT).tolist() and "NumPy" not in lib.stats()


def test_a_thread_that_only_reads_an_element_waits_for_its_writer():
    body = "if t % 2 == 1: S[t // 2] = A[g]\n{}B[g] = S[t // 2]"
    expected, _ = in_python(NUMBERING + body.format("sync()\n"), np.int32(INPUT), **LAUNCH)
    rx.run(lower_for_gpu(threads(body.format(""))), *(args := arrays()))
    assert args[1].tolist() == expected.tolist()


USUAL = {
    **{name: body for name, body in RIGHT.items() if "permutation" not in name},
    "tree in a while": """S[t] = A[g]; half = 4
while half > 0:
    if t < half and S[t + half] > S[t]: S[t] = S[t + half]
    half = half // 2
total = S[0]; B[bx] = total""",
    "either arm": "if A[g] > 3: S[t] = 1\nelse: S[t] = A[g]\nB[g] = S[7 - t]",
    "flag": "if t == 0: S[0] = 0\nif A[g] > 3: S[0] = 1\nB[g] = S[0]",
    "windows that overlap": "for i in range(3): S[t + i] = A[(g + i) % 16]\nB[g] = S[t + 2]",
    "all under a switch": "if A[0] > 0:\n S[t] = A[g]; sync(); B[g] = S[7 - t]",
}
del USUAL["barriers by the data"]  # Only a number of steps that is never 0 makes it right.


@pytest.mark.parametrize("name", USUAL)
def test_usual_kernels_need_no_rehearsal(name):
    assert not is_rehearsed(threads(USUAL[name].strip()))


def steps(random, depth=0, counters=()):
    """Accesses of any kind, under conditions and in loops that data may steer."""
    pick, parts = random.choice, []

    def index():
        usual = ["t", "t", "t", "t", "7 - t", "t + 1", "t // 2", "tx", "0", "8 + ty", "x % 8"]
        return pick(
            [*usual, "A[g] % 8", *(f"{form}{c}" for c in counters for form in ("", "t + "))]
        )

    def element():
        far = pick(["g", "g", "g", "bx", "15 - g", f"bx * 8 + ({index()}) % 8", index()])
        return pick([f"S[{index()}]", f"S[{index()}]", f"B[{far}]", f"L[({index()}) % 2]"])

    def test():
        tests = ["t == 0", "t < 4", "ty == 1", "bx == 0", "t % 2 == 0", "A[g] > 7", "A[bx] > 7"]
        return pick(
            [
                *tests,
                "x > 2",
                "t < 2 and A[g] > 3",
                "t < 4 and S[t + 4] > 3",
                *(f"{c} == t" for c in counters),
            ]
        )

    def value():
        chosen = f"T.if_then_else({test()}, {element()}, 1)"
        return pick(["1", "t", "bx", "x", "A[g]", "A[tx]", element(), chosen, *counters])

    for _ in range(random.randint(1, 3 - bool(depth))):
        kind, c = random.randrange(6 if depth == 2 else 11), f"i{depth}"
        if kind < 6:
            target = "x" if kind == 5 else element()
            parts.append(f"{target} {pick(['=', '=', '=', '+='])} {value()}")
        elif kind < 8:
            parts.append(nested(f"if {test()}:", steps(random, depth + 1, counters)))
            parts += [nested("else:", steps(random, depth + 1, counters))] * (kind == 7)
        else:
            extent = pick(["3", "4", "tx", "A[g] % 3", "A[bx] % 3"])
            virtual = 'T.thread_binding(2, thread="vthread.x")'
            loop = virtual if kind == 10 and not depth else f"range({extent})"
            parts.append(nested(f"for {c} in {loop}:", steps(random, depth + 1, (*counters, c))))
    return "\n".join(parts)


def test_what_needs_no_rehearsal_has_no_fault_on_any_data():
    seen = Counter()
    for seed in range((150 if SWEEP else 30) * int(os.environ.get("RX_FUZZ", "1"))):
        random = Random(seed)
        starts = ["S[t] = A[g]", "S[t] = 0; S[t + 8] = 0", "L[0] = t; L[1] = 0", "L[0] = 0"]
        body = "\n".join(["x = t", *random.sample(starts, random.randint(1, 3)), steps(random)])
        try:
            lowered = lower_for_gpu(func := threads(body))
        except rx.UnsupportedError:  # A barrier would depend on the virtual thread.
            continue
        inputs = [[0] * 16, INPUT, INPUT[::-1], random.sample(range(16), 16)]
        faults = {fault_in(lowered, *arrays(values)) for values in inputs} - {None}
        assert is_rehearsed(func) or not faults, body
        seen[is_rehearsed(func), bool(faults)] += 1
    assert min(seen[False, False], seen[True, True]) > seen[True, False]
