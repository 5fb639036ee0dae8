"""Generated kernels without races, against Python's generators as threads that yield at barriers."""

import os
from itertools import product
from random import Random
from textwrap import indent

import numpy as np
import pytest

import rx

BARRIER = 'T.tvm_storage_sync("shared")'


def value(random, may_read):
    leaves = ["tx", "ty", "bx", "x", "L[0]", "L[1]", "A[bx, ty, tx]", "3"]
    leaves += ["S[(ty + x) % 2, (tx + L[0]) % 3]", "S[1, 2 - tx]"] * 2 * may_read
    return f"({random.choice(leaves)} {random.choice('+-*')} {random.choice(leaves)}) % 7"


def nested(heading, body):
    return f"{heading}\n{indent(body, '    ')}"


def alone(random, may_read, depth=0):
    """What a thread does between barriers: it reads what is shared, or writes its own part."""
    parts = []
    for _ in range(random.randint(1, 3)):
        kind, some = random.randrange(6 if depth < 2 else 2), value(random, may_read)
        if kind < 2:
            targets = ["x", "L[0]", "L[1]", *["S[ty, tx]"] * 3 * (not may_read)]
            parts.append(f"{random.choice(targets)} = {some}")
            continue
        body, n = alone(random, may_read, depth + 1), f"n{depth}"
        parts += [
            [nested(f"if {some} < 3:", body), nested("else:", alone(random, may_read, depth + 1))],
            [nested(f"for i{depth} in range({some} % 3):", body)],
            [nested(f"for i{depth} in range(3):", f"if {some} == 1:\n    break\n{body}")],
            [f"{n} = {some}", nested(f"while {n} > 3:", f"{body}\n{n} -= 1")],
        ][kind - 2]
    return "\n".join(parts)


def together(random, depth=0):
    parts = []
    for may_read in (False, True):
        parts += alone(random, may_read), BARRIER
        if depth < 1 and random.random() < 0.5:
            heading = random.choice(["for step in range(2):", "if bx == 1:", "if A[0, 0, 0] > 2:"])
            parts.append(nested(heading, together(random, depth + 1)))
    return "\n".join(parts)


def in_python(body, a):
    names = {}
    exec(nested("def thread(A, B, S, L, bx, ty, tx):", body.replace(BARRIER, "yield")), names)
    b = np.zeros_like(a)
    for bx in range(2):
        shared, ids = np.zeros((2, 3), "int32"), product(range(2), range(3))
        threads = [names["thread"](a, b, shared, [0, 0], bx, ty, tx) for ty, tx in ids]
        while threads:
            threads = [thread for thread in threads if next(thread, thread) is None]
    return b


@pytest.mark.parametrize("seed", range(4 * int(os.environ.get("RX_FUZZ", "1"))))
def test_lockstep_agrees_with_threads(seed):
    start = f"x = tx\nL[0] = ty\nL[1] = 0\nS[ty, tx] = A[bx, ty, tx]\n{BARRIER}"
    end = "B[bx, ty, tx] = x + 10 * L[0] + 100 * L[1] + 1000 * S[1 - ty, tx]"
    body = f"{start}\n{together(Random(seed))}\n{end}"
    kernel = rx.script.from_source(f"""
@T.prim_func
def f(A: T.Buffer((2, 2, 3), "int32"), B: T.Buffer((2, 2, 3), "int32")):
    S = T.alloc_buffer((2, 3), "int32", scope="shared")
    L = T.alloc_buffer((2,), "int32", scope="local")
    bx = T.launch_thread("blockIdx.x", 2)
    ty = T.launch_thread("threadIdx.y", 2)
    tx = T.launch_thread("threadIdx.x", 3)
{indent(body, "    ")}
""")
    rx.assert_structural_equal(rx.script.from_source(kernel.script()), kernel)
    a = np.random.default_rng(seed).integers(0, 7, (2, 2, 3)).astype("int32")
    for run in (lambda *args: rx.run(kernel, *args), rx.build(kernel))[: 1 + (seed % 4 == 0)]:
        run(a, b := np.zeros_like(a))
        np.testing.assert_array_equal(b, in_python(body, a), body)
