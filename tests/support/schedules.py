"""Kernels worth scheduling, and random steps to take on them."""

import numpy as np
from support.kernels import kernel, run_reference
from support.layouts import layout_steps

from rx import te, tir, topi
from rx.arith._evaluate import evaluate
from rx.tir._stmt import SBlockRealize


def matmul(rows=8, columns=12, depth=6, dtype="int32", relu=False):
    a = te.placeholder((rows, depth), dtype, "A")
    b = te.placeholder((depth, columns), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    y = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="Y")
    out = te.compute(y.shape, lambda i, j: te.max(y[i, j], 0), name="C") if relu else y
    return te.create_prim_func([a, b, out])


def blur(rows=6, columns=8):
    a = te.placeholder((rows + 2, columns + 2), "int32", "A")
    twice = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="twice")
    across = te.compute(
        (rows + 2, columns), lambda i, j: twice[i, j] + twice[i, j + 2], name="across"
    )
    down = te.compute((rows, columns), lambda i, j: across[i, j] - across[i + 2, j], name="down")
    return te.create_prim_func([a, down])


def _centred():
    a = te.placeholder((6, 5), "int32", "A")
    shifted = a - topi.max(a - 9, axis=1, keepdims=True)
    return te.create_prim_func([a, topi.transpose(shifted * topi.sum(shifted, axis=0))])


def _convolution():
    x, w = te.placeholder((1, 2, 5, 4), "int32", "X"), te.placeholder((3, 2, 2, 2), "int32", "W")
    return te.create_prim_func([x, w, topi.nn.conv2d(x, w, 1, 1, 1) + 1])


_RECURRENCES = """
T0 = T.alloc_buffer((6, 6), "int32")
for i, j in T.grid(6, 6):
    with T.sblock("copy"):
        vi, vj = T.axis.remap("SS", [i, j])
        T0[vi, vj] = A[vj, vi] + 1
for i, j in T.grid(5, 5):
    with T.sblock("wave"):
        vi, vj = T.axis.remap("SS", [i, j])
        A[vi + 1, vj] = A[vi, vj + 1] * 2 + T0[vi, vj]
for i, k in T.grid(6, 6):
    with T.sblock("horner"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
            B[vi] = 1
        B[vi] = B[vi] * 3 + A[vi, vk]
"""

# Blocks that write part of a buffer, that regroup axes, that start without reducing, and that stop
# their reduction short.
_ODDITIES = """
P = T.alloc_buffer((26,), "int32")
Q = T.alloc_buffer((6, 4), "int32")
R = T.alloc_buffer((3, 8), "int32")
for i, j in T.grid(4, 6):
    with T.sblock("flat"):
        vi, vj = T.axis.remap("SS", [i, j])
        P[vi * 6 + vj + 2] = A[vi, vj] - vi
for i, j in T.grid(6, 4):
    with T.sblock("started"):
        vi, vj = T.axis.remap("SS", [i, j])
        with T.init():
            Q[vi, vj] = 3
        Q[vi, vj] = Q[vi, vj] * P[vj * 6 + vi + 2]
for i, j in T.grid(3, 8):
    with T.sblock("regrouped"):
        vi, vj = T.axis.remap("SS", [i, j])
        R[vi, vj] = Q[(vi * 8 + vj) // 4, vj % 4] + vj
for i, k in T.grid(3, 8):
    with T.sblock("short"):
        vi, vk = T.axis.remap("SR", [i, k])
        T.where(k < 7)
        with T.init():
            B[vi + 1] = 5
        B[vi + 1] = B[vi + 1] + R[vi, vk]
for i in range(3):
    with T.sblock("in_place"):
        vi = T.axis.spatial(3, i)
        C[vi] = C[vi] * 2 + A[vi + 1, 2]
"""
_BIASED = """
S = T.alloc_buffer((4, 6), "int32")
for i, j, k in T.grid(4, 6, n):
    with T.sblock("sum"):
        vi, vj, vk = T.axis.remap("SSR", [i, j, k])
        with T.init():
            S[vi, vj] = 2
        S[vi, vj] = S[vi, vj] + A[vi, vk] * vj
for i, j in T.grid(6, 3):
    with T.sblock("biased"):
        vi, vj = T.axis.remap("SS", [i, j])
        C[vi, vj] = B[vi] + S[vj, vi]
"""
_THREADS = ["blockIdx.x", "threadIdx.x", "threadIdx.x", "threadIdx.y", "vthread.x"]
_COMMON = "Split Split Fuse Reorder Reorder ComputeAt ReverseComputeAt CacheRead CacheWrite".split()

KERNELS = {
    "matmul": lambda: matmul(relu=True),
    "symbolic": lambda: matmul(te.var("n"), 6, te.var("m"), relu=True),
    "blur": blur,
    "centred": _centred,
    "convolution": _convolution,
    "recurrences": lambda: kernel(_RECURRENCES, A="int32[6, 6]", B="int32[6]"),
    "oddities": lambda: kernel(_ODDITIES, A="int32[4, 6]", B="int32[6]", C="int32[4]"),
    "biased": lambda: kernel(_BIASED, A="int32[4, n]", B="int32[6]", C="int32[6, 3]"),
}


def arguments(func, seed):
    """Small integers, so that a sum is the same in any order. Symbolic sizes may be 0."""
    random, sizes = np.random.default_rng(seed), {}
    buffers = func.buffer_map.values()
    for extent in (n for buffer in buffers for n in buffer.shape if isinstance(n, tir.Var)):
        sizes.setdefault(extent, int(random.integers(8)))
    shapes = [[evaluate(n, sizes) for n in buffer.shape] for buffer in buffers]
    return [random.integers(-4, 5, shape).astype("int32") for shape in shapes]


def assert_same_results(before, after, seed, runners=(run_reference,)):
    expected = arguments(before, seed)
    run_reference(before, *expected)
    for run in runners:
        actual = arguments(before, seed)
        run(after, *actual)
        np.testing.assert_equal(actual, expected, after.script())


def steps_at_random(sch, random):
    """For each kind of instruction, a way to take one, which may or may not be legal.

    A new step needs a row here.
    """
    blocks = [sch.get_sblock("root")] if isinstance(sch.mod["main"].body, SBlockRealize) else []
    for found in blocks:
        blocks += sch.get_child_blocks(found)
    blocks = [found for found in blocks if sch.get(found).iter_vars and sch.get_loops(found)]
    if not blocks:
        return {}
    block, other = random.choices(blocks, k=2)
    loops, others = sch.get_loops(block), sch.get_loops(other)
    at, size, flag = random.randrange(len(loops)), random.randint(1, 5), random.random() < 0.3
    loop, node, pick = loops[at], sch.get(block), random.choice
    scope = pick(["global", "local", "shared"])
    axes, read = len(node.iter_vars), random.randrange(len(node.reads) or 1)

    def beside(neighbours):
        return pick(neighbours(block) or [other]) if random.random() < 0.8 else other

    def unannotate():
        sch.annotate(loop, "note", size)
        sch.unannotate(loop, "note")

    return {
        "Split": lambda: sch.split(loop, [size, None] if flag else [None, size]),
        "Fuse": lambda: sch.fuse(*loops[at : at + 2]),
        "Reorder": lambda: sch.reorder(*random.sample(loops[at * flag :], len(loops) - at * flag)),
        "Merge": lambda: sch.merge(loop, others[min(at, len(others) - 1)]),
        "LoopPartition": lambda: sch.loop_partition(loop, pick([[size], [None, size]]), flag),
        "AddUnitLoop": lambda: sch.add_unit_loop(pick([block, loop])),
        "ReorderBlockIterVar": lambda: sch.reorder_block_iter_var(
            block, random.sample(range(axes), axes)
        ),
        "Parallel": lambda: sch.parallel(loop),
        "Vectorize": lambda: sch.vectorize(loop),
        "Unroll": lambda: sch.unroll(loop),
        "Bind": lambda: sch.bind(loop, pick(_THREADS)),
        "Spread": lambda: sch.spread(*loops[at : at + 2], threads=size),
        "ComputeAt": lambda: sch.compute_at(beside(sch.get_producers), loop, flag),
        "ReverseComputeAt": lambda: sch.reverse_compute_at(beside(sch.get_consumers), loop, flag),
        "ComputeInline": lambda: sch.compute_inline(block),
        "ReverseComputeInline": lambda: sch.reverse_compute_inline(block),
        "FuseReductionEpilogue": lambda: sch.fuse_reduction_epilogue(
            block, beside(sch.get_consumers)
        ),
        "DecomposeReduction": lambda: sch.decompose_reduction(block, loop),
        "RFactor": lambda: sch.rfactor(pick(loops[at:]), pick([0, -1])),
        "CacheRead": lambda: sch.cache_read(block, read, scope, [block] * flag),
        "CacheWrite": lambda: sch.cache_write(block, 0, scope, [beside(sch.get_consumers)] * flag),
        "CacheFactor": lambda: sch.cache_factor(block, loop, int(flag)),
        "CacheOperand": lambda: sch.cache_operand(block, loop, read),
        "CacheTotals": lambda: sch.cache_totals(block, loop),
        "VectorizeReduction": lambda: sch.vectorize_reduction(loops[-1]),
        "SetScope": lambda: sch.set_scope(block, 0, scope),
        "StorageAlign": lambda: sch.storage_align(block, 0, 0, size + 1, 1),
        "Annotate": lambda: sch.annotate(block, "note", [size, "text"]),
        "Unannotate": unannotate,
        "PrepareStages": lambda: sch.prepare_stages(not flag),
        "EnterPostproc": sch.enter_postproc,
        **layout_steps(sch, random, block, other, loop, scope),
    }


def random_step(sch, random, kinds=None):
    """Take a step without asking whether it is legal. The commonest ones come most often."""
    if steps := steps_at_random(sch, random):
        steps[random.choice(kinds or [*steps, *_COMMON * 3])]()
