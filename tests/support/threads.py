"""Kernels as the text of one thread, and an oracle that runs that text in plain Python."""

from collections import defaultdict
from itertools import combinations, count, product
from textwrap import dedent, indent

import numpy as np

import rx

BARRIER = 'T.tvm_storage_sync("shared")'


def nested(heading, body):
    return f"{heading}\n{indent(body, '    ')}"


def kernel_of(body, size, blocks, rows, columns, shared, local=2):
    """Threads `bx`, `ty` and `tx` that read `A`, write `B`, and have a shared `S` and a local `L`.

    All hold int32. `sync()` is a barrier.
    """
    return rx.script.from_source(f"""
@T.prim_func
def f(A: T.Buffer({size}, "int32"), B: T.Buffer({size}, "int32")):
    S = T.alloc_buffer({shared}, "int32", scope="shared")
    L = T.alloc_buffer(({local},), "int32", scope="local")
    bx = T.launch_thread("blockIdx.x", {blocks})
    ty = T.launch_thread("threadIdx.y", {rows})
    tx = T.launch_thread("threadIdx.x", {columns})
{indent(dedent(body).strip().replace("sync()", BARRIER), "    ")}
""")


class _Logged:
    """An array that notes each access, with the block, the barriers passed and the thread."""

    def __init__(self, array, log, now, is_written):
        self.array, self.log, self.now = array, log, now
        self.is_written = np.full(array.shape, is_written)

    def __getitem__(self, index):
        self.log[id(self), index].append((*self.now, None))
        if not self.is_written[index]:
            self.log["unwritten"] = []
        return int(self.array[index])

    def __setitem__(self, index, value):
        self.log[id(self), index].append((*self.now, value))
        self.array[index], self.is_written[index] = value, True


def in_python(body, a, blocks, rows, columns, shared):
    """`B`, and the set of faults. Threads are generators, which run in turn up to a barrier.

    Any two accesses to an element are compared, as the definition of a race has it.
    """
    text, numbers = dedent(body).strip(), count()
    while "sync()" in text:
        text = text.replace("sync()", f"yield {next(numbers)}", 1)
    names, log, now, faults = {}, defaultdict(list), [], set()
    exec(nested("def thread(A, B, S, L, bx, ty, tx):", f"{text}\nyield 'end'"), names)
    b = _Logged(np.zeros_like(a), log, now, True)
    memories = [_Logged(np.zeros(shared, "int32"), log, now, False) for _ in range(blocks)]
    for bx, memory in enumerate(memories):
        ids = list(product(range(rows), range(columns)))
        threads = [names["thread"](a, b, memory, [0, 0], bx, *each) for each in ids]
        for barriers in count():
            stops = set()
            for thread, each in zip(threads, ids, strict=True):
                now[:] = bx, barriers, each
                stops.add(next(thread))
            if len(stops) > 1:
                faults.add("barrier")
            if len(stops) > 1 or stops == {"end"}:
                break
    if log.pop("unwritten", None) is not None:
        faults.add("unwritten")
    for accesses in log.values():
        for one, other in combinations(accesses, 2):
            is_unordered = one[0] != other[0] or (one[1] == other[1] and one[2] != other[2])
            if is_unordered and one[3] != other[3]:  # Not two reads, nor one value twice.
                faults.add("race")
    return b.array, faults


def fault_in(kernel, *args):
    """The kind of fault that `rx.run` finds, or None."""
    try:
        rx.run(kernel, *args)
    except rx.RunError as error:
        words = {"race on": "race", "reach this barrier": "barrier", "written": "unwritten"}
        return next(kind for word, kind in words.items() if word in error.message)
    return None
