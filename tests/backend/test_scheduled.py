"""Native code does what a schedule says."""

import numpy as np
import pytest
from support.kernels import kernel
from support.schedules import matmul

import rx
from rx import te

pytest.importorskip("llvmlite")


def run(sch, rows, columns, depth):
    """Check a scheduled product, and give the kernel that was compiled."""
    random = np.random.default_rng(0)
    a, b = (random.random(shape, "float32") for shape in ((rows, depth), (depth, columns)))
    lib, out = rx.build(sch.mod), np.full((rows, columns), np.nan, "float32")
    lib(a, b, out)
    np.testing.assert_allclose(out, a @ b, rtol=1e-5)
    return lib.source("kernel")


def tiled(*sizes):
    sch = rx.tir.Schedule(matmul(*sizes, "float32"))
    i, j, k = sch.get_loops(block := sch.get_block("Y"))
    (i0, i1), (j0, j1) = sch.split(i, [None, 4]), sch.split(j, [None, 16])
    sch.reorder(i0, j0, k, i1, j1)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), j0)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.decompose_reduction(block, k)
    return sch, i0, j0


@pytest.mark.parametrize("rows_first", [True, False])
def test_the_order_shows_in_what_is_written_before_an_error(rows_first):
    body = """
    for i, j in T.grid(3, 3):
        with T.sblock("b"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = 6 // A[vi, vj]
    """
    sch = rx.tir.Schedule(kernel(body, A="int32[3, 3]", B="int32[3, 3]"))
    sch.reorder(*sch.get_loops("b")[:: 1 if rows_first else -1])
    a, b = np.int32([[1, 1, 1], [1, 0, 1], [1, 1, 1]]), np.zeros((3, 3), "int32")
    with pytest.raises(rx.Error, match="zero"):
        rx.build(sch.mod)(a, b)
    assert (b if rows_first else b.T).tolist() == [[6, 6, 6], [6, 0, 0], [0, 0, 0]]


def test_only_an_unscheduled_product_is_tiled_by_rx():
    func = matmul(32, 32, 32, "float32")
    for given, is_tiled in ((func, True), (func.with_attr("tirx.is_scheduled", True), False)):
        assert ("T.vectorized" in run(rx.tir.Schedule(given), 32, 32, 32)) == is_tiled
    sch = rx.tir.Schedule(func)
    sch.reorder(*sch.get_loops("Y"))  # It looks the same, but was asked for.
    assert "T.vectorized" not in run(sch, 32, 32, 32)


def test_marks_reach_llvm_and_a_cache_shrinks_to_its_tile(compiled):
    run(tiled(8, 32, 5)[0], 8, 32, 5)
    for text in ("llvm.loop.unroll.full", "fmul contract <16 x float>", "alloca [256 x i8]"):
        assert text in compiled[0]
    assert "icmp uge" not in compiled[0] and "malloc" not in compiled[0]


def test_only_a_parallel_loop_is_shared(monkeypatch):
    monkeypatch.setenv("RX_NUM_THREADS", "3")
    sch, i0, j0 = tiled(96, 96, 64)
    assert "T.parallel" not in run(sch, 96, 96, 64)
    sch.parallel(sch.fuse(i0, j0))
    assert "T.parallel(144)" in run(sch, 96, 96, 64)


def test_tiles_at_the_edge():
    run(tiled(9, 37, 5)[0], 9, 37, 5)
    sch = tiled(te.var("n"), te.var("m"), te.var("p"))[0]
    for sizes in ((9, 37, 5), (4, 16, 0), (0, 3, 2), (1, 1, 1)):
        run(sch, *sizes)


def test_a_guard_that_divides_by_an_empty_extent():
    sch = rx.tir.Schedule(matmul(te.var("n"), 3, 2, "float32"))
    i, j, _ = sch.get_loops("Y")
    sch.decompose_reduction("Y", i)
    sch.reorder(j, sch.fuse(*sch.split(i, [2, None])))
    for rows in (0, 5):
        run(sch, rows, 3, 2)


def test_a_loop_marked_parallel_by_mistake_stays_in_order(monkeypatch):
    monkeypatch.setenv("RX_NUM_THREADS", "3")
    a = np.ones(1 << 16, "int32")
    rx.build(kernel("for i in T.parallel(n - 1):\n  A[i + 1] += A[i]", A="int32[n]"))(a)
    np.testing.assert_array_equal(a, np.arange(1, len(a) + 1))
