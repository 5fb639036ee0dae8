"""What `lower_for_gpu` makes of schedules, and that it keeps their results."""

import os
from functools import cache
from random import Random

import numpy as np
import pytest

import rx
from rx import te
from rx.script import tir as T
from rx.tir import statements_in, transform
from rx.tir.threads import BARRIER, called_by
from rx.tir.transform import Launch, LaunchLimits, check_launch, launches_in, lower_for_gpu

SCALE, IS_SWEEP = int(os.environ.get("RX_FUZZ", "1")), bool(os.environ.get("RX_SWEEP"))
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.integers(-4, 5, shape).astype("float32")  # Any order of sums gives the same.


def agrees(func, inputs, expected, native=False):
    for run in (lambda *args: rx.run(func, *args), *([rx.build(func)] if native else ())):
        run(*inputs, result := np.full_like(expected, 99))
        np.testing.assert_array_equal(result, expected)


lowered_once = cache(lower_for_gpu)


@cache
def small_product():
    return tiled(product(8, 8, 8), rows=(2, 2, 2))


@cache
def larger_product():
    return tiled(product(32, 32, 16), rows=(2, 4, 2))


def shapes_of(func, scope):
    (root,) = launches_in(lowered_once(func).body)
    return {b.name: [n.value for n in b.shape] for b in Launch.at(root).buffers(scope)}


def barriers_in(func):
    return sum(called_by(stmt) == BARRIER for stmt in statements_in(func.body))


def product(n, m, depth):
    a, b = te.placeholder((n, depth), name="A"), te.placeholder((depth, m), name="B")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((n, m), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")
    return rx.tir.Schedule(te.create_prim_func([a, b, c]))


def tiled(sch, rows=(1, 4, 2), columns=(1, 4, 2), step=4, fetch="yx", vector=2, decompose=True):
    """`rows` and `columns` give the numbers of virtual threads, threads and elements."""
    local = sch.cache_write("C", 0, "local")
    i, j, k = sch.get_loops("C")
    ys, xs = sch.split(i, [None, *rows]), sch.split(j, [None, *columns])
    outer, inner = sch.split(k, [None, step])
    sch.reorder(
        *(loop for pair in zip(ys[:3], xs[:3], strict=True) for loop in pair),
        outer,
        inner,
        ys[3],
        xs[3],
    )
    sch.reverse_compute_at(local, xs[2])
    for kind, y, x in zip(("blockIdx", "vthread", "threadIdx"), ys, xs, strict=False):
        sch.bind(y, f"{kind}.y")
        sch.bind(x, f"{kind}.x")
    for operand in range(2):
        cache = sch.cache_read("C", operand, "shared")
        sch.compute_at(cache, outer, preserve_unit_loops=True)
        counts = [{"y": rows[1], "x": columns[1]}[axis] for axis in fetch]
        _, *threads, lanes = sch.split(
            sch.fuse(*sch.get_loops(cache)[-2:]), [None, *counts, vector]
        )
        for loop, axis in zip(threads, fetch, strict=True):
            sch.bind(loop, f"threadIdx.{axis}")
        sch.vectorize(lanes)
    if decompose:
        sch.decompose_reduction("C", outer)
    return sch.mod["main"]


def test_a_tiled_product_gets_tiles_and_two_barriers():
    func = larger_product()
    assert shapes_of(func, "shared") == {"A_shared": [16, 4], "B_shared": [4, 8]}
    assert [np.prod(shape) for shape in shapes_of(func, "local").values()] == [2 * 2 * 2]
    lowered = lowered_once(func)
    assert barriers_in(lowered) == 2
    extents = {tag: loop.extent.value for tag, loop in Launch.at(lowered.body).loops.items()}
    assert [*extents.items()] == [
        ("blockIdx.y", 2),
        ("blockIdx.x", 4),
        ("threadIdx.y", 4),
        ("threadIdx.x", 4),
    ]
    a, b = floats(32, 16), floats(16, 32)
    agrees(func, [a, b], a @ b, native=True)
    with pytest.raises(rx.RunError, match="race on `._shared"):
        agrees(lower_for_gpu(func, add_barriers=False), [a, b], a @ b)


@pytest.mark.parametrize("seed", range(1, 1 + SCALE * (8 if IS_SWEEP else 1)))
def test_tiles_of_any_size(seed):
    random = Random(seed)
    n, m, depth = (random.choice([6, 8, 13, 16]) for _ in range(3))
    rows, columns = ([random.randint(1, most) for most in (2, 4, 3)] for _ in range(2))
    fetch, step = random.choice(["yx", "yx", "x", "y", ""]), random.randint(1, 5)
    options = rows, columns, step, fetch, random.randint(1, 3), random.random() < 0.5
    func = tiled(product(n, m, depth), *options)
    a, b = floats(n, depth), floats(depth, m)
    agrees(func, [a, b], a @ b, native=seed % 4 == 0)
    shared, local = shapes_of(func, "shared"), shapes_of(func, "local")
    assert np.prod(shared["A_shared"]) <= 4 * np.prod(rows) * step, options
    assert np.prod(local["C_local"]) <= 4 * rows[0] * rows[2] * columns[0] * columns[2], options


PASSES = [
    transform.LowerCrossThreadReduction,
    transform.UnifyThreadBinding,
    transform.CompactBuffers,
    transform.InjectVirtualThread,
    transform.LowerThreadAllreduce,
    transform.ThreadSync,
]


def test_each_pass_prints_and_together_they_are_the_lowering():
    func = small_product()
    mod, texts = rx.IRModule({"main": func}), set()
    for make in PASSES:
        mod = make()(mod)
        rx.assert_structural_equal(rx.script.from_source(mod.script()), mod)
        texts.add(mod.script())
    assert len(texts) == 5  # There is no reduction across threads.
    assert shapes_of(mod["main"], "shared") == shapes_of(func, "shared")
    assert barriers_in(mod["main"]) == 2


@pytest.mark.parametrize("make", [transform.LowerBlocks, *PASSES[1:4]])
def test_the_result_of_each_pass_runs(make):
    mod = make()(rx.IRModule({"main": small_product()}))
    a, b = floats(8, 8), floats(8, 8)
    agrees(mod["main"], [a, b], a @ b)


def test_storage_align_pads_the_rows_of_a_tile():
    sch = product(32, 32, 16)
    tiled(sch)
    sch.storage_align("A_shared", 0, axis=0, factor=8, offset=5)
    assert shapes_of(sch.mod["main"], "shared")["A_shared"] == [8, 5]
    a, b = floats(32, 16), floats(16, 32)
    agrees(sch.mod["main"], [a, b], a @ b)


def window_sum(scope, threads=8):
    """Neighbouring threads and blocks need the same doubled elements."""

    @T.prim_func
    def window(A: T.Buffer((34,), "float32"), B: T.Buffer((32,), "float32")):
        D = T.sblock_alloc_buffer((34,), "float32", scope=scope)
        for a in range(34):
            with T.sblock("D"):
                i = T.axis.remap("S", [a])
                D[i] = A[i] * 2.0
        for a in range(32):
            with T.sblock("B"):
                i = T.axis.remap("S", [a])
                B[i] = D[i] + D[i + 1] + D[i + 2]

    sch = rx.tir.Schedule(window)
    block, thread = sch.split(sch.get_loops("B")[0], [None, 8])
    sch.compute_at("D", block if threads else thread)
    sch.bind(block, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    if threads:
        sch.bind(sch.split(sch.get_loops("D")[-1], [None, threads])[1], "threadIdx.x")
    return sch.mod["main"]


@pytest.mark.parametrize(
    ("scope", "threads", "shared", "local"),
    [
        ("shared", 8, [10], None),
        ("shared", 4, [10], None),
        ("shared", 16, [10], None),
        ("shared", 0, [10], None),
        ("global", 8, [10], None),
        ("global", 0, None, [3]),
        ("local", 0, None, [3]),
    ],
)
def test_overlapping_windows_get_copies_of_their_own(scope, threads, shared, local):
    func, a = window_sum(scope, threads), floats(34)
    assert (shapes_of(func, "shared").get("D"), shapes_of(func, "local").get("D")) == (
        shared,
        local,
    )
    agrees(func, [a], 2 * (a[:-2] + a[1:-1] + a[2:]))


def test_values_that_outlast_a_step_are_not_cut_away():
    @T.prim_func
    def lagged(A: T.Buffer((6, 4), "float32"), B: T.Buffer((6, 4), "float32")):
        S = T.sblock_alloc_buffer((6, 4), "float32", scope="shared")
        for tx in T.thread_binding(4, thread="threadIdx.x"):
            for step in range(6):
                with T.sblock("keep"):
                    i, j = T.axis.remap("SS", [step, tx])
                    S[i, j] = A[i, j]
                with T.sblock("use"):
                    i, j = T.axis.remap("SS", [step, tx])
                    B[i, j] = S[i // 2, 3 - j]

    a = floats(6, 4)
    assert shapes_of(lagged, "shared") == {"S": [6, 4]}
    agrees(lagged, [a], a[np.arange(6) // 2, ::-1], native=True)


def test_what_is_in_no_loop_over_threads_is_done_once():
    @T.prim_func
    def once(B: T.Buffer((2, 5), "float32")):
        for bx in T.thread_binding(2, thread="blockIdx.x"):
            B[bx, 4] += 1.0
            for tx in T.thread_binding(4, thread="threadIdx.x"):
                B[bx, tx] += 2.0

    agrees(once, [], 99 + np.float32([[2, 2, 2, 2, 1]] * 2), native=True)


def test_virtual_threads_meet_at_barriers_and_keep_their_own_values():
    @T.prim_func
    def reverse(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
        S = T.alloc_buffer((8,), "float32", scope="shared")
        L = T.alloc_buffer((1,), "float32", scope="local")
        for v in T.thread_binding(2, thread="vthread.x"):
            for tx in T.thread_binding(4, thread="threadIdx.x"):
                own = A[v * 4 + tx]
                L[0] = own * 10.0
                S[v * 4 + tx] = own
                T.tvm_storage_sync("shared")
                B[v * 4 + tx] = S[7 - v * 4 - tx] + L[0] + own * 100.0

    a = floats(8)
    agrees(reverse, [a], a[::-1] + 110 * a, native=True)


ROWS = """
@T.prim_func
def f(a: T.handle, B: T.Buffer((3,), "float32")):
    n = T.int32(is_size_var=True)
    A = T.match_buffer(a, (3, n), "float32")
    {}:
     {}:
      {}:
       with T.sblock("fold"):
        vi, vk = T.axis.spatial(3, i), T.axis.reduce(n, k * 5 + tx)
        T.where(k * 5 + tx < n)
        with T.init():
            B[vi] = {start}
        B[vi] = {step}
"""
LOOPS = {
    "i": "for i in range(3)",
    "I": 'for i in T.thread_binding(3, thread="blockIdx.x")',
    "Y": 'for i in T.thread_binding(3, thread="threadIdx.y")',
    "k": "for k in range((n + 4) // 5)",
    "t": 'for tx in T.thread_binding(5, thread="threadIdx.x")',
}


@pytest.mark.parametrize("order", ["Itk", "Ikt", "Ykt", "tki", "tkY", "ikt", "kIt"])
def test_a_reduction_across_threads_in_any_order_of_loops(order):
    a = floats(3, 13)
    for start, step, expected in [
        ("7.0", "B[vi] + A[vi, vk]", 7 + a.sum(1)),
        ("-9.0", "T.max(B[vi], A[vi, vk] - 5.0)", a.max(1) - 5),
    ]:
        text = ROWS.format(*map(LOOPS.get, order), start=start, step=step)
        agrees(rx.script.from_source(text), [a], expected)


def test_a_step_that_is_no_reducer_cannot_cross_threads():
    text = ROWS.format(*map(LOOPS.get, "Itk"), start="0.0", step="B[vi] * 2.0 + A[vi, vk]")
    with pytest.raises(rx.UnsupportedError, match="cannot reduce across threads"):
        lower_for_gpu(rx.script.from_source(text))


def test_an_index_of_the_maximum_across_threads():
    @T.prim_func
    def argmax(A: T.Buffer((6,), "float32"), B: T.Buffer((1,), "int32")):
        most = T.sblock_alloc_buffer((1,), "float32")
        for tx in T.thread_binding(6, thread="threadIdx.x"):
            with T.sblock("argmax"):
                k = T.axis.reduce(6, tx)
                with T.init():
                    B[0] = -1
                    most[0] = T.min_value("float32")
                place: T.int32 = T.Select(most[0] >= A[k], B[0], k)
                value: T.float32 = T.Select(most[0] >= A[k], most[0], A[k])
                B[0] = place
                most[0] = value

    agrees(argmax, [np.float32([1, 5, 2, 0, 9, 3])], np.int32([4]), native=True)


def two_launches(scope):
    @T.prim_func
    def f(a: T.handle, b: T.handle):
        n = T.int32(is_size_var=True)
        A, B = T.match_buffer(a, (n, 4), "float32"), T.match_buffer(b, (n, 4), "float32")
        between = T.alloc_buffer((4,), "float32", scope=scope)
        for row in range(n):
            for tx in T.thread_binding(4, thread="threadIdx.x"):
                between[tx] = A[row, tx]
            for tx in T.thread_binding(4, thread="threadIdx.x"):
                B[row, tx] = between[3 - tx]

    return f


def test_host_and_device_are_split_into_kernels_that_run():
    mod = transform.SplitHostDevice()(rx.IRModule({"main": two_launches("global")}))
    assert sorted(mod.by_name) == ["main", "main_kernel", "main_kernel_1"]
    assert "thread_binding" not in mod["main"].script()
    rx.assert_structural_equal(rx.script.from_source(mod.script()), mod)
    rx.assert_structural_equal(transform.SplitHostDevice()(mod), mod)
    a = floats(3, 4)
    agrees(mod, [a], a[:, ::-1], native=True)


def test_shared_memory_does_not_outlast_a_launch():
    with pytest.raises(rx.RunError, match=r"reads `between\[3\]`, which no thread of its block"):
        rx.run(two_launches("shared"), floats(1, 4), floats(1, 4))
    with pytest.raises(rx.UnsupportedError, match="reads `between` but never writes it"):
        check_launch(lower_for_gpu(two_launches("shared")), LaunchLimits())


def test_a_cache_that_is_not_placed_yet_runs_but_cannot_be_launched():
    sch = product(4, 4, 4)
    sch.cache_read("C", 0, "shared")
    sch.bind(sch.get_loops("C")[0], "threadIdx.x")
    a, b = floats(4, 4), floats(4, 4)
    agrees(sch.mod["main"], [a, b], a @ b)
    with pytest.raises(rx.UnsupportedError, match="`A_shared` has the scope"):
        check_launch(lower_for_gpu(sch.mod["main"]), LaunchLimits())


@pytest.mark.parametrize(
    ("limit", "enough", "message"),
    [
        ("threads", 16, "16 threads in a block, but the target allows 15"),
        ("shared_bytes", 384, "384 bytes of shared memory for a block, but the target has 383"),
        ("threads_along", 4, "4 steps of threadIdx.y, but the target allows 3"),
        ("blocks_along", 2, "2 steps of blockIdx.y, but the target allows 1"),
    ],
)
def test_a_launch_beyond_a_limit_is_refused(limit, enough, message):
    lowered = lowered_once(larger_product())

    def limits(most):
        return LaunchLimits(**{limit: (9, most, 1) if "along" in limit else most})

    check_launch(lowered, limits(enough))
    with pytest.raises(rx.UnsupportedError, match=message):
        check_launch(lowered, limits(enough - 1))


def filling(line):
    text = f'@T.prim_func\ndef f(A: T.Buffer(4, "int32")):\n {line}\n  A[i] = 0'
    return rx.script.from_source(text)


def test_launching_an_unknown_thread_is_an_error_at_its_line():
    with pytest.raises(rx.Error, match="is no thread") as caught:
        filling('with T.launch_thread("threadIdx.w", 4) as i:')
    assert caught.value.span.line == 3


@pytest.mark.parametrize(
    "use",
    [
        rx.run,
        lambda func, array: rx.build(func)(array),
        lambda func, array: lower_for_gpu(func),
        lambda func, array: rx.gpu_cost(func, array),
    ],
)
def test_a_loop_over_an_unknown_thread_opens_and_is_refused_when_it_is_used(use, tmp_path):
    func = filling('for i in T.thread_binding(4, thread="threadidx.x"):')
    rx.save(rx.IRModule({"f": func}), tmp_path / "f.rx")
    rx.assert_structural_equal(rx.load(tmp_path / "f.rx")["f"], func)
    rx.assert_structural_equal(rx.ir.load_json(rx.ir.save_json(func)), func)
    with pytest.raises(rx.Error, match="is no thread") as caught:
        use(func, np.zeros(4, "int32"))
    assert caught.value.span.line == 3


@pytest.mark.parametrize("scope", ["global", "shared", "local"])
@pytest.mark.parametrize("level", [0, 1])
def test_sums_that_neighbours_both_compute_are_kept_apart(scope, level):
    a, k = te.placeholder((10, 3), name="A"), te.reduce_axis((0, 3), "k")
    sums = te.compute((10,), lambda i: te.sum(a[i, k], k), name="S")
    b = te.compute((8,), lambda i: sums[i] + sums[i + 2], name="B")
    sch = rx.tir.Schedule(te.create_prim_func([a, b]))
    loops = sch.split(sch.get_loops("B")[0], [2, 4])
    sch.compute_at("S", loops[level])
    sch.bind(loops[0], "blockIdx.x")
    sch.bind(loops[1], "threadIdx.x")
    sch.set_scope("S", 0, scope)
    sch.compute_at(sch.cache_read("S", 0, "local"), sch.get_loops("S")[-1])
    x = floats(10, 3)
    agrees(sch.mod["main"], [x], x.sum(1)[:8] + x.sum(1)[2:])


def test_the_threads_of_a_longer_loop_inside_one_of_one_step_see_its_zero():
    @T.prim_func
    def f(B: T.Buffer((2, 4), "float32")):
        for outer in T.thread_binding(1, thread="threadIdx.x"):
            for row in range(outer + 2):
                for tx in T.thread_binding(4, thread="threadIdx.x"):
                    B[row, tx] = 1.0

    agrees(f, [], np.ones((2, 4), "float32"))


@pytest.mark.parametrize("rows", [None, "blockIdx.x", "threadIdx.y"])
@pytest.mark.parametrize("steps", ["none", "inside", "outside"])
def test_a_reduction_across_threads_starts_even_without_terms(rows, steps):
    terms = rx.te.placeholder((3, rx.te.var("n")), name="terms")
    k = rx.te.reduce_axis((0, terms.shape[1]), "k")
    total = rx.te.compute((3,), lambda i: rx.te.sum(terms[i, k], k), name="total")
    sch = rx.tir.Schedule(rx.te.create_prim_func([terms, total]))
    i, threads = sch.get_loops("total")
    if steps != "none":
        step, threads = sch.split(threads, [None, 4])
        sch.reorder(*((step, i) if steps == "outside" else (i, step)))
    if rows:
        sch.bind(i, rows)
    sch.bind(threads, "threadIdx.x")
    lowered = rx.tir.transform.LowerCrossThreadReduction()(sch.mod)
    for mod in (sch.mod, rx.script.from_source(lowered.script())):
        for n in (0, 6):
            result = np.ones(3, "float32")
            rx.run(mod, np.ones((3, n), "float32"), result)
            assert result.tolist() == [n] * 3


@pytest.mark.parametrize(
    ("dtypes", "margin"), [(("int32", "int64"), 0), (("int64", "int32"), 0), (("int64",) * 2, 6)]
)
def test_any_fused_and_split_loops_can_be_bound(dtypes, margin):
    x = rx.te.placeholder(
        [rx.te.var(name, dtype) for name, dtype in zip("mp", dtypes, strict=True)]
    )
    shape = (3, *(n + margin for n in x.shape))
    y = rx.te.compute(shape, lambda c, i, j: (c * 100 + i * 10 + j).astype("int64"), name="y")
    sch = rx.tir.Schedule(rx.te.create_prim_func([x, y]))
    blocks, threads = sch.split(sch.fuse(*sch.get_loops("y")), [None, 32])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    c, i, j = np.indices((3, 2 + margin, 7 + margin))
    rx.run(sch.mod, np.zeros((2, 7), "float32"), result := np.zeros_like(c))
    np.testing.assert_array_equal(result, c * 100 + i * 10 + j)


def test_a_block_moves_into_a_loop_whose_length_varies():
    @T.prim_func
    def kernel(A: T.Buffer((4,), "int32"), B: T.Buffer((4, 4), "int32")):
        doubled = T.alloc_buffer((4,), "int32")
        for i in range(4):
            with T.sblock("doubled"):
                vi = T.axis.spatial(4, i)
                doubled[vi] = A[vi] * 2
        for _ in T.thread_binding(1, thread="blockIdx.x"):
            for i in range(1):
                for j in range(i + 3):
                    with T.sblock("B"):
                        vi = T.axis.spatial(4, i)
                        vj = T.axis.spatial(4, j)
                        B[vi, vj] = doubled[vj]

    sch = rx.tir.Schedule(kernel)
    sch.compute_at("doubled", sch.get_loops("B")[0])
    rx.run(sch.mod, np.int32([1, 2, 3, 4]), result := np.zeros((4, 4), "int32"))
    assert result[0].tolist() == [2, 4, 6, 0] and not result[1:].any()


def test_the_threads_of_no_blocks_are_counted_without_dividing_by_zero():
    x = rx.te.placeholder((rx.te.var("m"), rx.te.var("n")), name="x")
    doubled = rx.te.compute(x.shape, lambda i, j: x[i, j] * 2, name="doubled")
    y = rx.te.compute(x.shape, lambda i, j: doubled[i, j] + 1, name="y")
    sch = rx.tir.Schedule(rx.te.create_prim_func([x, y]))
    blocks, _ = sch.split(sch.fuse(*sch.get_loops("y")), [None, 4])
    sch.bind(blocks, "blockIdx.x")
    sch.compute_at("doubled", blocks)
    sch.bind(sch.get_loops("doubled")[1], "threadIdx.x")
    for n in (0, 3):
        rx.run(sch.mod, np.ones((3, n), "float32"), result := np.zeros((3, n), "float32"))
        assert result.tolist() == [[3] * n] * 3
