"""Kernels written for a GPU's threads: they print, parse back, and run as a GPU runs them."""

import numpy as np
import pytest

import rx
from rx.script import tir as T

RANDOM = np.random.default_rng(0)


def check(kernel, inputs, *expected):
    rx.assert_structural_equal(rx.script.from_source(kernel.script()), kernel)
    for run in (lambda *args: rx.run(kernel, *args), rx.build(kernel)):
        outputs = [np.zeros_like(array) for array in expected]
        run(*inputs, *outputs)
        for output, array in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(output, array, rtol=1e-4, atol=1e-5)


def floats(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def test_threads_see_what_later_threads_share():
    @T.prim_func
    def reverse(A: T.Buffer((2, 8), "float32"), B: T.Buffer((2, 8), "float32")):
        for bx in T.thread_binding(2, thread="blockIdx.x"):
            for tx in T.thread_binding(8, thread="threadIdx.x"):
                row = T.alloc_buffer((8,), "float32", scope="shared")
                own = A[bx, tx]
                row[tx] = own
                T.tvm_storage_sync("shared")
                B[bx, tx] = row[7 - tx] - own

    a = floats(2, 8)
    check(reverse, [a], a[:, ::-1] - a)


def test_a_barrier_orders_global_memory_too():
    @T.prim_func
    def rotate(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
        for tx in T.thread_binding(8, thread="threadIdx.x"):
            B[tx] = A[tx]
            T.tvm_storage_sync("shared")
            following = B[(tx + 1) % 8]
            T.tvm_storage_sync("shared")
            B[tx] = following

    a = floats(8)
    check(rotate, [a], np.roll(a, -1))


def test_a_scan_with_branches_and_a_scalar_for_each_thread():
    @T.prim_func
    def scan(a: T.handle, b: T.handle):
        n = T.int32(is_size_var=True)
        A, B = T.match_buffer(a, (n,), "int32"), T.match_buffer(b, (n,), "int32")
        sums = T.alloc_buffer((n,), "int32", scope="shared")
        tx = T.launch_thread("threadIdx.x", n)
        total = A[tx]
        step = 1
        while step < n:
            sums[tx] = total
            T.tvm_storage_sync("shared")
            if tx >= step:
                total += sums[tx - step]
            T.tvm_storage_sync("shared")
            step *= 2
        B[tx] = total

    a = RANDOM.integers(0, 9, 13).astype("int32")
    check(scan, [a], a.cumsum(dtype="int32"))


def test_threads_that_leave_loops_at_different_times():
    @T.prim_func
    def count(A: T.Buffer((6,), "int32"), B: T.Buffer((6,), "int32")):
        for tx in T.thread_binding(6, thread="threadIdx.x"):
            steps = T.alloc_buffer((6,), "int32", scope="shared")
            steps[tx] = 0
            for i in range(A[tx]):
                steps[tx] += i
            for j in range(100):
                if j == tx:
                    break
                steps[tx] += 100
            if tx % 2 == 0:
                steps[tx] += 1000
            else:
                steps[tx] -= 1000
            T.tvm_storage_sync("shared")
            B[tx] = steps[5 - tx]

    a, ids = np.int32([3, 0, 5, 1, 9, 2]), np.arange(6)
    expected = a * (a - 1) // 2 + 100 * ids + np.where(ids % 2, -1000, 1000)
    check(count, [a], expected[::-1].astype("int32"))


def test_a_local_buffer_belongs_to_its_thread_from_one_loop_to_the_next():
    @T.prim_func
    def sums(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4,), "float32")):
        total = T.alloc_buffer((1,), "float32", scope="local")
        T.launch_thread("blockIdx.x", 1)
        tx = T.env_thread("threadIdx.x")
        total[0] = 1.0
        for k in range(3):
            with T.launch_thread(tx, 4):
                total[0] += A[k, tx]
        with T.launch_thread(tx, 3):
            B[tx] = total[0]

    a = floats(3, 4)
    check(sums, [a], (a.sum(0) + 1) * np.float32([1, 1, 1, 0]))


def test_an_inner_loop_of_the_same_tag_stands_for_the_same_threads():
    @T.prim_func
    def once(B: T.Buffer((4,), "int32"), C: T.Buffer((2, 4), "int32")):
        for tx in T.thread_binding(4, thread="threadIdx.x"):
            for same in T.thread_binding(4, thread="threadIdx.x"):
                B[same] += tx
        for ty in T.thread_binding(2, thread="threadIdx.y"):
            with T.launch_thread("threadIdx.x", 4) as column:
                C[ty, column] += 1

    check(once, [], np.arange(4, dtype="int32"), np.ones((2, 4), "int32"))


def local(dtype):
    return T.sblock_alloc_buffer((1,), dtype, scope="local")


def test_all_reduce_of_two_values_along_one_direction():
    @T.prim_func
    def spread(A: T.Buffer((3, 8), "float32"), B: T.Buffer((3, 8), "float32")):
        total, most = local("float32"), local("float32")
        for ty in T.thread_binding(3, thread="threadIdx.y"):
            for tx in T.thread_binding(8, thread="threadIdx.x"):
                reducer = T.comm_reducer(
                    lambda a, b, c, d: (a + c, T.max(b, d)), [T.float32(0), T.min_value("float32")]
                )
                with T.attr(reducer, "reduce_scope", T.reinterpret("handle", T.uint64(0))):
                    x = A[ty, tx]
                    T.tvm_thread_allreduce(T.uint32(2), x, x, tx < 6, total[0], most[0], tx)
                B[ty, tx] = A[ty, tx] + total[0] * most[0]

    a = floats(3, 8)
    check(spread, [a], a + (a[:, :6].sum(1) * a[:, :6].max(1))[:, None])


def test_a_reduction_axis_that_is_bound_to_threads():
    @T.prim_func
    def centred(A: T.Buffer((2, 8), "float32"), B: T.Buffer((2, 8), "float32")):
        total = T.sblock_alloc_buffer((2,), "float32", scope="local")
        for bx in T.thread_binding(2, thread="blockIdx.x"):
            for tx in T.thread_binding(8, thread="threadIdx.x"):
                with T.sblock("sum"):
                    i, k = T.axis.remap("SR", [bx, tx])
                    with T.init():
                        total[i] = 0.0
                    total[i] += A[i, k]
                B[bx, tx] = A[bx, tx] - total[bx]

    a = floats(2, 8)
    check(centred, [a], a - a.sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("A[tx] = T.tvm_warp_shuffle_down(T.uint32(1), A[tx], 1, 32, 32)", "cannot run on the CPU"),
        ('T.tvm_storage_sync("global")', "barrier across blocks"),
        ('T.tvm_storage_sync("banana")', 'barrier for the scope "banana"'),
        ('S = T.alloc_buffer(4, "int32", scope="shard")', "did you mean `shared`"),
        ('S = T.alloc_buffer(4, "int32", scope="Shared")', "did you mean `shared`"),
        ('S = T.alloc_buffer(4, "int32", scope="banana")', 'use "shared", "local" or'),
        ("if tx == 2: return 0", "ends only one thread"),
        ("T.tvm_thread_allreduce(1, A[tx], True, A[tx], tx)", "reduce_scope"),
    ],
)
def test_what_cannot_run_is_refused(statements, message):
    kernel = rx.script.from_source(f"""
@T.prim_func
def f(A: T.Buffer((4,), "int32")):
    for tx in T.thread_binding(4, thread="threadIdx.x"):
        {statements}
""")
    rx.assert_structural_equal(rx.script.from_source(kernel.script()), kernel)
    for run in (lambda array: rx.run(kernel, array), lambda array: rx.build(kernel)(array)):
        with pytest.raises(rx.UnsupportedError, match=message) as caught:
            run(np.zeros(4, "int32"))
        assert caught.value.span.line == 5


def test_a_barrier_needs_a_launch_and_a_call():
    text = """
@T.prim_func
def f(A: T.Buffer((4,), "int32")):
    for tx in T.thread_binding(4, thread="threadIdx.x"):
        A[tx] = tx
    T.tvm_storage_sync("shared")
"""
    for source in (text, text.replace('T.thread_binding(4, thread="threadIdx.x")', "range(4)")):
        with pytest.raises(rx.UnsupportedError, match="outside any launch") as caught:
            rx.run(rx.script.from_source(source), np.zeros(4, "int32"))
        assert caught.value.span.line == 6
    with pytest.raises(rx.ScriptError, match="`T.tvm_storage_sync` is not called"):
        rx.script.from_source(text.replace('("shared")', ""))


def insert(value, best, place):
    """Keep the greatest values, in order."""
    with T.If(value > best[place]):
        with T.Then():
            for later in range(best.shape[0].value - 1, place, -1):
                T.buffer_store(best, best[later - 1], [later])
            T.buffer_store(best, value, [place])
        if place + 1 < best.shape[0].value:
            with T.Else():
                insert(value, best, place + 1)


def clear(best):
    for place in range(3):
        T.buffer_store(best, T.min_value("float32"), indices=[place])


def test_plain_functions_add_statements():
    @T.prim_func
    def top(a: T.handle, b: T.handle):
        n = T.SizeVar("n", "int32")
        A, B = T.match_buffer(a, (n, 7), "float32"), T.match_buffer(b, (n, 3), "float32")
        best = T.sblock_alloc_buffer((3,), "float32", scope="local")
        for bx in T.thread_binding(0, T.ceildiv(n, 4), "blockIdx.x"):
            for tx in T.thread_binding(0, 4, "threadIdx.x"):
                with T.sblock("row"):
                    row = T.axis.spatial(n, bx * 4 + tx)
                    T.where(bx * 4 + tx < n)
                    clear(best)
                    for k in range(7):
                        insert(A[row, k], best, 0)
                    for k in T.unroll(3):
                        B[row, k] = T.BufferLoad(best, [k])

    a = floats(6, 7)
    check(top, [a], -np.sort(-a)[:, :3].copy())


def leave_open(A):
    T.If(A[0] > 0).__enter__()


def else_first(A):
    with T.If(A[0] > 0), T.Else():
        pass


def outside_an_arm(A):
    with T.If(A[0] > 0):
        T.buffer_store(A, 1, [0])


@pytest.mark.parametrize(
    ("helper", "message"),
    [(leave_open, "must end in"), (else_first, "out of place"), (outside_an_arm, "holds one")],
)
def test_misplaced_frames_are_errors(helper, message):
    with pytest.raises(rx.Error, match=message):

        @T.prim_func
        def f(A: T.Buffer((1,), "int32")):
            helper(A)


def grouped_product():
    """Each block walks through the groups of rows, and multiplies tiles of 4 by 8."""

    @T.prim_func
    def product(
        X: T.Buffer((9, 8), "float32"),
        W: T.Buffer((3, 8, 8), "float32"),
        ends: T.Buffer((4,), "int32"),
        Y: T.Buffer((9, 8), "float32"),
    ):
        for bx in T.thread_binding(3, thread="blockIdx.x"):
            with T.sblock("group"):
                e = T.axis.spatial(3, bx)
                row = local("int32")
                row[0] = ends[e]
                while T.tvm_thread_invariant(row[0] < ends[e + 1]):
                    T.tvm_storage_sync("shared")
                    first: T.int32 = row[0]
                    with T.sblock("tile"):
                        Xs = T.sblock_alloc_buffer((4, 8), "float32", scope="shared")
                        Ys = T.sblock_alloc_buffer((4, 8), "float32", scope="local")
                        for a, b in T.grid(4, 8):
                            with T.sblock("fetch"):
                                i, k = T.axis.remap("SS", [a, b])
                                Xs[i, k] = X[first + i, k] if first + i < ends[e + 1] else 0.0
                        for a, b, c in T.grid(4, 8, 8):
                            with T.sblock("sum"):
                                i, j, k = T.axis.remap("SSR", [a, b, c])
                                with T.init():
                                    Ys[i, j] = 0.0
                                Ys[i, j] += Xs[i, k] * W[e, j, k]
                        for a, b in T.grid(4, 8):
                            with T.sblock("store"):
                                i, j = T.axis.remap("SS", [a, b])
                                if first + i < ends[e + 1]:
                                    Y[first + i, j] = Ys[i, j]
                    row[0] += 4

    return product


def test_scheduling_a_block_in_a_while_loop_with_a_cooperative_fetch():
    sch = rx.tir.Schedule(grouped_product())
    i, j, k = sch.get_loops("sum")
    (tx, i), (ty, j), (ko, ki) = (sch.split(loop, [2, None]) for loop in (i, j, k))
    sch.reorder(ty, tx, ko, ki, j, i)
    sch.bind(ty, "threadIdx.y")
    sch.bind(tx, "threadIdx.x")
    with pytest.raises(rx.tir.ScheduleError, match="is a reduction"):
        sch.bind(ko, "blockIdx.y")
    with pytest.raises(rx.tir.ScheduleError, match="is no thread"):
        sch.bind(i, "threadIdx")
    sch.reverse_compute_at("store", tx, preserve_unit_loops=True)
    sch.compute_at("fetch", ko, preserve_unit_loops=True)
    y, x, _ = sch.split(sch.fuse(*sch.get_loops("fetch")[-2:]), [2, 2, None])
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
    sch.storage_align("fetch", 0, axis=1, factor=8, offset=1)
    sch.decompose_reduction("sum", ko)
    assert '"buffer_dim_align": [[0, 1, 8, 1]]' in sch.mod.script()

    x, w, ends = floats(9, 8), floats(3, 8, 8), np.int32([0, 6, 6, 9])
    expected = np.concatenate([x[:6] @ w[0].T, x[6:] @ w[2].T])
    check(grouped_product(), [x, w, ends], expected)
    check(sch.mod["main"], [x, w, ends], expected)


def test_two_loops_of_one_tag_cannot_both_matter():
    sch = rx.tir.Schedule(grouped_product())
    i, j, _ = sch.get_loops("sum")
    sch.bind(i, "threadIdx.x")
    with pytest.raises(rx.tir.ScheduleError, match="both are threadIdx.x"):
        sch.bind(j, "threadIdx.x")


def test_a_block_that_writes_at_an_offset_is_inlined_with_it():
    @T.prim_func
    def f(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        moved = T.sblock_alloc_buffer((6,), "float32")
        for a in range(4):
            with T.sblock("move"):
                i = T.axis.remap("S", [a])
                moved[i + 2] = A[i]
        for a in range(4):
            with T.sblock("use"):
                i = T.axis.remap("S", [a])
                B[i] = moved[5 - i]

    sch = rx.tir.Schedule(f)
    sch.compute_inline("move")
    a = floats(4)
    check(sch.mod["main"], [a], a[::-1].copy())


def test_a_table_of_constants_does_not_tie_iterations_together():
    def shifted(is_constant):
        @T.prim_func
        def f(A: T.Buffer((2, 4), "float32"), B: T.Buffer((2, 4), "float32")):
            means = T.sblock_alloc_buffer((2,), "float32")
            for c, x in T.grid(2, 4):
                with T.sblock("shift"):
                    with T.init():
                        means[0] = 1.0
                        means[1] = 2.0 if is_constant else means[1] + 1.0
                    B[c, x] = A[c, x] - means[c]

        sch = rx.tir.Schedule(f)
        sch.bind(sch.get_loops("shift")[1], "threadIdx.x")
        return sch.mod["main"]

    a = floats(2, 4)
    check(shifted(True), [a], a - np.float32([[1], [2]]))
    with pytest.raises(rx.tir.ScheduleError, match="`means`"):
        shifted(False)


def test_a_comparison_with_a_size_variable_keeps_its_order():
    @T.prim_func
    def f(A: T.Buffer((4,), "bool"), n: T.int32(is_size_var=True)):
        for i in range(4):
            A[i] = i < n or i == n

    assert "i < n or i == n" in f.script()


def test_a_launch_is_an_attribute_as_in_tvm():
    @T.prim_func
    def kernel(A: T.Buffer((2, 4), "int32")):
        bx = T.launch_thread("blockIdx.x", 2)
        with T.launch_thread("threadIdx.x", 4) as tx:
            A[bx, tx] = tx
        for ty in T.thread_binding(4, thread="threadIdx.x"):
            A[bx, ty] += bx

    launch = kernel.body
    assert (launch.attr_key, launch.node.thread_tag) == ("thread_extent", "blockIdx.x")
    assert launch.body[1].thread_binding.thread_tag == "threadIdx.x"
    assert 'bx = T.launch_thread("blockIdx.x", 2)' in kernel.script()
    for copy in (rx.script.from_source(kernel.script()), rx.ir.load_json(rx.ir.save_json(kernel))):
        rx.ir.assert_structural_equal(copy, kernel)
        assert rx.ir.structural_hash(copy) == rx.ir.structural_hash(kernel)
    for runnable in (kernel, rx.tir.transform.LowerBlocks()(rx.IRModule({"f": kernel}))["f"]):
        rx.run(runnable, result := np.zeros((2, 4), "int32"))
        assert result.tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]
