"""A float32 matrix product on a GPU, under three schedules and beside cuBLAS.

python benchmarks/gpu.py [cuda | opencl] [SIZE]
"""

import sys
import time
from importlib.util import find_spec

import common  # noqa: F401
import numpy as np

import rx
from rx import te, tir


def product(size):
    a, b = (te.placeholder((size, size), name=name) for name in "AB")
    k = te.reduce_axis((0, size))
    c = te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")
    return tir.Schedule(te.create_prim_func([a, b, c]))


def default(sch):
    """Leave it to `rx.build`."""


def naive(sch):
    i, j, _ = sch.get_loops(sch.get_sblock("C"))
    blocks, threads = sch.split(j, [None, 128])
    for loop, tag in (i, "blockIdx.y"), (blocks, "blockIdx.x"), (threads, "threadIdx.x"):
        sch.bind(loop, tag)


def tiled(sch):
    """Blocks of 8 by 8 threads, each with 8 by 8 totals, that fetch the factors together."""
    block = sch.get_sblock("C")
    totals = sch.cache_write(block, 0, "local")
    i, j, k = sch.get_loops(block)
    (by, ty, i), (bx, tx, j) = (sch.split(loop, [None, 8, 8]) for loop in (i, j))
    slab, k = sch.split(k, [None, 8])
    sch.reorder(by, bx, ty, tx, slab, k, i, j)
    sch.reverse_compute_at(totals, tx)
    sch.bind(by, "blockIdx.y")
    sch.bind(bx, "blockIdx.x")
    sch.bind(sch.fuse(ty, tx), "threadIdx.x")
    for operand in 0, 1:
        fetch = sch.cache_read(block, operand, "shared")
        sch.compute_at(fetch, slab)
        _, thread, lanes = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 64, 4])
        sch.bind(thread, "threadIdx.x")
        sch.vectorize(lanes)
    sch.decompose_reduction(block, slab)


def cublas(device, a, b):
    """The seconds that it takes through PyTorch, or why it cannot run."""
    if device.type != "cuda" or device.is_emulated:
        return "it needs a real NVIDIA GPU"
    if not find_spec("torch") or not (torch := __import__("torch")).cuda.is_available():
        return "it needs a PyTorch with CUDA"
    torch.set_float32_matmul_precision("highest")
    a, b, times = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda(), []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(20):
            torch.mm(a, b)
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / 20)
    return min(times)


def main(kind="cuda", size=1024):
    device, size = rx.device(kind), int(size)
    try:
        print(f"{size} by {size} by {size} on {device}, which is {device.device_name}")
    except rx.Error as error:
        sys.exit(f"Nothing was measured: {error}")

    def report(name, seconds):
        print(f"{name:8} {seconds * 1e3:10.3f} ms {2 * size**3 / seconds / 1e9:10.1f} GFLOP/s")

    a, b = np.random.default_rng(0).standard_normal((2, size, size), "float32")
    for schedule in default, naive, tiled:
        schedule(sch := product(size))
        lib = rx.build(sch.mod, rx.Target.from_device(device))
        args = [rx.runtime.tensor(x, device) for x in (a, b, np.zeros_like(a))]
        number = 20 if kind == "cuda" and not device.is_emulated else 1
        report(schedule.__name__, lib.time_evaluator("main", device, number, 2)(*args).min)
        np.testing.assert_allclose(args[2].numpy(), a @ b, atol=size * 1e-5)
    result = cublas(device, a, b)
    if isinstance(result, str):
        print(f"cuBLAS was not measured: {result}")
    else:
        report("cuBLAS", result)


if __name__ == "__main__":
    main(*sys.argv[1:])
