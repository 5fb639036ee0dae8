"""Kernels to tune, and a worker whose times are made up."""

import numpy as np

from rx import te
from rx.tune._bench import Bench


def product(rows=24, columns=40, depth=16, name="C"):
    A, B = te.placeholder((rows, depth)), te.placeholder((depth, columns))
    k = te.reduce_axis((0, depth))
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name=name)
    return te.create_prim_func([A, B, C])


def check_product(call, rows=24, columns=40, depth=16):
    random = np.random.default_rng(0)
    a, b = random.random((rows, depth), "float32"), random.random((depth, columns), "float32")
    call(a, b, c := np.full((rows, columns), np.nan, "float32"))
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


def two_splits(sch):
    for loop in sch.get_loops("C")[:2]:
        sch.split(loop, sch.sample_perfect_tile(loop, 2, 64))


class Pretender:
    """Stands for `Worker.call`. It asks `cost(kernel)` for times, and builds only if told to."""

    def __init__(self):
        self.cost, self.builds, self.checked, self.prepared = lambda kernel: 1.0, False, [], []

    def __call__(self, deadline, method, *args):
        if method == "prepare":
            self.prepared.append(args)
            self._bench = Bench(*args) if self.builds else None
        elif method == "check":
            self.checked.append(args[0])
            return not self.builds or self._bench.check(*args)
        elif method == "time":
            return [float(self.cost(kernel)) for kernel in args[0].values()]
        return None
