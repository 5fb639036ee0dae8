"""Twenty right kernels and twenty with a planted fault, each for two blocks of 2 by 4 threads.

`t` numbers the threads of a block, and `g` all of them. Run as a program, this builds each for
OpenCL with no barriers added and launches it, so that Oclgrind can watch.
"""

import sys
from functools import partial

import numpy as np
from support.threads import kernel_of

import rx
from rx.tir import transform
from rx.tir.transform import _launch_checks

LAUNCH = {"blocks": 2, "rows": 2, "columns": 4, "shared": (16,)}
NUMBERING = "t = ty * 4 + tx; g = bx * 8 + t\n"

TREE = """
S[t] = A[g]; sync()
for level in range(3):
    half = 4 >> level
    if t < half:
        S[t] += S[t + half]
    sync()
if t == 0:
    B[bx] = S[0]"""
SCAN = """
S[t] = A[g]; sync()
for level in range(3):
    L[0] = 0
    if t >= 1 << level:
        L[0] = S[t - (1 << level)]
    sync()  # Read.
    S[t] += L[0]; sync()
B[g] = S[t]"""
TILES = """
L[0] = 0
for step in range(2):
    S[t] = A[step * 8 + t]
    sync()  # Filled.
    for k in range(4):
        L[0] += S[ty * 4 + k] * S[k * 2 + tx % 2]
    sync()  # Used.
B[g] = L[0]"""
HALO = """
S[t + 1] = A[g]
if t == 0:
    S[0] = 0
if t == 7:
    S[9] = 0
sync(); B[g] = S[t] + S[t + 1] + S[t + 2]"""
TWO_BUFFERS = """
S[t] = A[g]
for step in range(3):
    sync(); S[(step + 1) % 2 * 8 + t] = S[step % 2 * 8 + (t + 1) % 8] + 1
B[g] = S[8 + t]"""
SORT = """
S[t] = A[g]; sync()
for step in range(8):
    if t % 2 == step % 2 and t < 7:
        low = min(S[t], S[t + 1]); high = max(S[t], S[t + 1])
        S[t] = low; S[t + 1] = high
    sync()
B[g] = S[t]"""

RIGHT = {
    "copy": "B[g] = A[g] + 1",
    "all read one": "B[g] = A[0] * A[g]",
    "scatter by a permutation": "B[A[g]] = g",
    "sum in place": "for k in range(3):\n    B[g] += A[(g + k) % 16]",
    "one value from all": "B[0] = 7",
    "reverse": "S[t] = A[g]; sync(); B[g] = S[7 - t]",
    "transpose": "S[t] = A[g]; sync(); B[g] = S[tx * 2 + ty]",
    "own element only": "S[t] = A[g]; S[t] += 1; B[g] = S[t]",
    "broadcast": "if t == 3:\n    S[0] = A[g]\nsync(); B[g] = S[0]",
    "both rows fetch": "S[tx] = A[bx * 4 + tx]; sync(); B[g] = S[3 - tx]",
    "rotate in global memory": "B[g] = A[g]; sync(); x = B[bx * 8 + (t + 1) % 8]; sync(); B[g] = x",
    "barrier in one block": "S[t] = A[g]\nif bx == 1:\n    sync(); B[g] = S[7 - t]",
    "barriers by the data": "for k in range(A[bx] % 3 + 1):\n    S[t] = k; sync()\nB[g] = S[7 - t]",
    "half written, half read": "if t < 4:\n    S[t] = A[g]\nsync(); B[g] = S[t % 4]",
    "tree": TREE,
    "scan": SCAN,
    "tiles": TILES,
    "halo": HALO,
    "two buffers": TWO_BUFFERS,
    "sort": SORT,
}
FAULTY = {
    "race": {
        "all write one": "B[bx] = A[g]",
        "histogram": "B[bx * 8 + A[g] % 4] += 1",
        "blocks write one place": "B[t] = A[g]",
        "blocks sum into one": "if t == 0:\n    B[0] += A[g] + 1",
        "barrier across blocks": "B[g] = A[g]; sync(); x = B[15 - g]; sync(); B[g] = x",
        "reverse": "S[t] = A[g]; B[g] = S[7 - t]",
        "barrier too late": "S[t] = A[g]; x = S[7 - t]; sync(); B[g] = x",
        "shift in one statement": "S[t] = A[g]; sync(); S[t] = S[(t + 1) % 8]; sync(); B[g] = S[t]",
        "rows overwrite": "S[tx] = A[g]; sync(); B[g] = S[tx]",
        "tree": TREE.replace("half]\n    sync()", "half]"),
        "scan": SCAN.replace("sync()  # Read.", "pass"),
        "tiles": TILES.replace("sync()  # Used.", "pass"),
        "two buffers": TWO_BUFFERS.replace("(step + 1) % 2", "step % 2"),
    },
    "barrier": {
        "in a guard": "S[t] = A[g]\nif t < 6:\n    sync()\nB[g] = S[t]",
        "in the tree's condition": TREE.replace("    sync()\nif", "        sync()\nif"),
        "in each arm": "if ty == 0:\n    S[t] = 1; sync(); B[g] = 3\nelse:\n    B[g] = 5; sync(); S[t] = 2",
        "in a loop by thread": "for k in range(tx + 1):\n    B[g] += k; sync()",
    },
    "unwritten": {
        "halo": HALO.replace("if t == 7:\n    S[9] = 0\n", ""),
        "sum without a start": "S[t] += A[g]; sync(); B[g] = S[7 - t]",
        "left by another block": "if bx == 0:\n    S[t] = A[g]\nsync(); B[g] = S[7 - t]",
    },
}
CASES = {f"right: {name}": (NUMBERING + body.strip(), None) for name, body in RIGHT.items()} | {
    f"{fault}: {name}": (NUMBERING + body.strip(), fault)
    for fault, bodies in FAULTY.items()
    for name, body in bodies.items()
}
INPUT = [5, 12, 3, 8, 15, 0, 9, 6, 1, 14, 7, 10, 2, 13, 4, 11]


def kernel_for(name):
    return kernel_of(CASES[name][0], (16,), **LAUNCH)


if __name__ == "__main__":
    transform.lower_for_gpu = partial(transform.lower_for_gpu, add_barriers=False)
    _launch_checks.refuse_sure_races = lambda kernel: None  # Oclgrind is to find them.
    transform.check_barriers = lambda func: func
    device = rx.opencl()
    assert "Oclgrind" in device.device_name
    for name, (body, _) in CASES.items():
        built = rx.build(kernel_for(name), "opencl", checked=False)
        assert built.source().count("barrier(") == body.count("sync()")
        print(f"@@{name}", file=sys.stderr, flush=True)
        a, b = (rx.runtime.tensor(np.int32(values), device) for values in (INPUT, [0] * 16))
        built(a, b)
        print(*b.numpy())
