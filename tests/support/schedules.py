"""Kernels worth scheduling, and random steps to take on them."""

import numpy as np
from support.kernels import kernel
from support.layouts import layout_steps

from rx import te, tir, topi
from rx.arith._evaluate import evaluate
from rx.tir._inspect import walk
from rx.tir._stmt import SBlock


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
    shifted = a - topi.max(a, axis=1, keepdims=True)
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

KERNELS = {
    "matmul": lambda: matmul(relu=True),
    "symbolic": lambda: matmul(te.var("n"), 6, te.var("m"), relu=True),
    "blur": blur,
    "centred": _centred,
    "convolution": _convolution,
    "recurrences": lambda: kernel(_RECURRENCES, A="int32[6, 6]", B="int32[6]"),
}


def arguments(func, seed):
    """Small integers, so that a sum is the same in any order. Symbolic sizes may be 0."""
    random, sizes = np.random.default_rng(seed), {}
    buffers = func.buffer_map.values()
    for extent in (n for buffer in buffers for n in buffer.shape if isinstance(n, tir.Var)):
        sizes.setdefault(extent, int(random.integers(8)))
    shapes = [[evaluate(n, sizes) for n in buffer.shape] for buffer in buffers]
    return [random.integers(-4, 5, shape).astype("int32") for shape in shapes]


def random_step(sch, random):
    """Take a step without asking whether it is legal."""
    blocks = [node for node in walk(sch.mod["main"].body) if isinstance(node, SBlock)]
    names = [block.name_hint for block in blocks if block.iter_vars]
    block, other = (sch.get_block(random.choice(names)) for _ in range(2))
    loops, others = sch.get_loops(block), sch.get_loops(other)
    if not loops or not others:
        return
    at, size = random.randrange(len(loops)), random.randint(1, 5)
    scope = f"copy{len(sch.trace.insts)}"  # Which gives the new block a name of its own.
    steps = [
        lambda: sch.split(loops[at], random.sample([None, size], 2)),
        lambda: sch.split(loops[at], [None, size]),
        lambda: sch.fuse(*loops[at : at + 2]),
        lambda: sch.reorder(*random.sample(loops, len(loops))),
        lambda: sch.reorder(*random.sample(loops[at:], len(loops) - at)),
        lambda: random.choice([sch.parallel, sch.vectorize, sch.unroll])(loops[at]),
        lambda: sch.compute_at(other, loops[at], random.random() < 0.3),
        lambda: sch.compute_at(random.choice(sch.get_producers(block) or [other]), loops[at]),
        lambda: sch.reverse_compute_at(other, loops[at], random.random() < 0.3),
        lambda: sch.reverse_compute_at(
            random.choice(sch.get_consumers(block) or [other]), loops[at]
        ),
        lambda: random.choice([sch.compute_inline, sch.reverse_compute_inline])(block),
        lambda: sch.decompose_reduction(block, loops[at]),
        lambda: random.choice([sch.cache_read, sch.cache_write])(block, 0, scope),
        *layout_steps(sch, random, block, other, loops[at], scope),
    ]
    random.choice(steps)()
