"""Random schedules for a GPU agree between NumPy, `rx.run`, emulation and the devices."""

import os
import random

import numpy as np
import pytest
from support.gpus import build, call
from support.sweep import SWEEP

import rx
from rx import te, tir


def product(pick):
    n, m, depth = (pick([5, 8, 12, 16]) for _ in "nmk")
    a, b, k = (
        te.placeholder((n, depth), name="A"),
        te.placeholder((depth, m), name="B"),
        te.reduce_axis((0, depth)),
    )
    return [
        a,
        b,
        te.compute((n, m), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C"),
    ], np.matmul


def window(pick):
    n, m, width = pick([6, 8]), pick([9, 16]), pick([3, 4])
    a, b, k = (
        te.placeholder((n, m + width - 1), name="A"),
        te.placeholder((width,), name="B"),
        te.reduce_axis((0, width)),
    )
    c = te.compute((n, m), lambda i, j: te.sum(a[i, j + k] * b[k], k), name="C")
    return [a, b, c], lambda a, b: np.lib.stride_tricks.sliding_window_view(a, width, 1) @ b


def tile(sch, pick):
    block, (ty, tx) = sch.get_sblock("C"), (pick([1, 2, 4]), pick([2, 3, 4]))
    total = sch.cache_write(block, 0, "local") if pick([True, False]) else None
    i, j, k = sch.get_loops(block)
    i, j = (sch.split(x, [None, pick([1, 2]), n, pick([1, 2])]) for x, n in ((i, ty), (j, tx)))
    k0, k1 = sch.split(k, [None, pick([2, 4])])
    sch.reorder(i[0], j[0], i[1], j[1], i[2], j[2], k0, k1, i[3], j[3])
    if total:
        sch.reverse_compute_at(total, j[2])
    for loops, axis in (i, "y"), (j, "x"):
        for loop, tag in zip(loops, ("blockIdx", "vthread", "threadIdx"), strict=False):
            sch.bind(loop, f"{tag}.{axis}")
    for operand in pick([[], [0], [1], [0, 1], [0, 1]]):
        fetch = sch.cache_read(block, operand, "shared")
        sch.compute_at(fetch, k0)
        fused = sch.fuse(*sch.get_loops(fetch)[7:])
        _, y, x, lanes = sch.split(fused, [None, ty, tx, pick([1, 2, 4])])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
        sch.vectorize(lanes)
    if pick([True, False]):
        sch.unroll(k1)
    if pick([True, False]):
        sch.decompose_reduction(block, k0)


def across_threads(sch, pick):
    i, j, k = sch.get_loops(sch.get_sblock("C"))
    blocks, rows = sch.split(sch.fuse(i, j), [None, pick([1, 3])])
    steps, threads = sch.split(k, [None, pick([2, 3, 8])])
    sch.reorder(threads, steps)
    for loop, tag in (blocks, "blockIdx.x"), (rows, "threadIdx.y"), (threads, "threadIdx.x"):
        sch.bind(loop, tag)


def case(seed):
    pick = random.Random(seed).choice
    tensors, oracle = pick([product, window])(pick)
    sch = tir.Schedule(te.create_prim_func(tensors))
    pick([tile, tile, tile, across_threads])(sch, pick)
    draw = np.random.default_rng(seed).integers
    inputs = [draw(-9, 9, list(map(int, x.shape))).astype("float32") for x in tensors[:2]]
    return sch.mod["main"], inputs, oracle(*inputs)


@pytest.fixture(scope="module")
def cases():
    return {
        f"seed{n}": case(n) for n in range((6 if SWEEP else 1) * int(os.environ.get("RX_FUZZ", 1)))
    }


@pytest.mark.parametrize("by_steps", [False, True])
def test_a_batch_of_any_size_can_be_spread(by_steps):
    shape = [tir.Var("n", "int64"), *(tir.const(n, "int64") for n in (4, 8, 2))]
    a = te.placeholder(shape)
    sch = tir.Schedule(te.create_prim_func([a, te.compute(shape, lambda *i: a[i] + 1, name="B")]))
    if by_steps:
        blocks, threads = sch.split(sch.fuse(*sch.get_loops("B")), [None, 32])
        sch.bind(blocks, "blockIdx.x")
        sch.bind(threads, "threadIdx.x")
    else:
        sch.spread(*sch.get_loops("B"), threads=48)
    x = np.arange(192, dtype="float32").reshape(3, 4, 8, 2)
    rx.run(sch.mod, x, y := np.zeros_like(x))
    np.testing.assert_array_equal(y, x + 1)


def test_a_reduction_cannot_be_spread():
    sch = tir.Schedule(te.create_prim_func(product(min)[0]))
    with pytest.raises(tir.ScheduleError, match="may depend on each other"):
        sch.spread(*sch.get_loops("C"))


def test_on_the_reference_executor(cases):
    for name, (func, inputs, expected) in cases.items():
        rx.run(func, *inputs, result := np.full_like(expected, 7))
        np.testing.assert_array_equal(result, expected, name)


def test_on_a_device(cases, gpu):
    if gpu.type == "opencl" and not SWEEP:
        pytest.skip("PoCL is slow to compile barriers: set RX_SWEEP=1")
    kernels = {name: func.with_attr("global_symbol", name) for name, (func, *_) in cases.items()}
    lib = build(rx.IRModule(kernels), gpu)
    for name, (_, inputs, expected) in cases.items():
        call(lib[name], gpu, *inputs, result := np.full_like(expected, 7))
        np.testing.assert_array_equal(result, expected, name)
