from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support.kernels import kernel, on_both, run_reference
from support.schedules import KERNELS, assert_same_results, blur, matmul

import rx
from rx import te, topi
from rx.script import from_source
from rx.tir import Schedule, ScheduleError


def recorded_cases():
    """Each file has kernels, and then steps with what TVM 0.25 printed after them."""
    for path in sorted(Path(__file__).parent.glob("recorded_*.txt")):
        parts = dict(part.split("\n", 1) for part in path.read_text().split("=== ")[1:])
        for title, case in parts.items():
            if ": " in title:
                before = parts[title.partition(":")[0]]
                yield pytest.param(before, *case.split("--- gives\n"), id=title)


@pytest.mark.parametrize(("before", "steps", "expected"), list(recorded_cases()))
def test_steps_give_the_structure_that_tvm_gives(before, steps, expected):
    sch = Schedule(func := from_source(before))
    exec(steps, {"sch": sch})
    rx.assert_structural_equal(sch.mod["main"], from_source(expected))
    assert_same_results(func, sch.mod["main"], 0)


class Handles:
    """`h.Y` is a block, and `h.Y0` its outermost loop."""

    def __init__(self, sch):
        self.sch = sch

    def __getattr__(self, name):
        if name[-1].isdigit():
            return self.sch.get_loops(name[:-1])[int(name[-1])]
        return self.sch.get_block(name)


@pytest.mark.parametrize(
    ("name", "step", "reason"),
    [
        ("matmul", lambda s, h: s.get_block("Z"), "0 blocks named 'Z'.*its blocks are root, Y, C"),
        ("matmul", lambda s, h: s.split(h.Y0, [2, 3]), "multiply to 6, but loop `i` has 8 steps"),
        ("matmul", lambda s, h: s.split(h.Y0, [None, None]), "at most one as None"),
        ("matmul", lambda s, h: s.split(h.Y0, [None, 0]), "must be positive"),
        ("matmul", lambda s, h: s.split(h.Y0, [None, 3], disable_predication=True), "9 steps"),
        ("matmul", lambda s, h: s.fuse(h.Y0, h.Y2), "`k` is not the whole body of loop `i`"),
        ("matmul", lambda s, h: s.reorder(h.Y0, h.C1), "not nested directly"),
        ("matmul", lambda s, h: s.parallel(h.Y2), "parallel: loop `k` is a reduction"),
        ("matmul", lambda s, h: s.vectorize(h.Y2), "vectorize: loop `k` is a reduction"),
        ("matmul", lambda s, h: s.compute_inline(h.Y), "`Y` is a reduction"),
        ("matmul", lambda s, h: s.compute_inline(h.C), "an output of the kernel"),
        ("matmul", lambda s, h: s.compute_at(h.C, h.Y0), "an output of the kernel"),
        ("matmul", lambda s, h: s.reverse_compute_at(h.C, h.Y2), "before block `Y` has finished"),
        ("matmul", lambda s, h: s.decompose_reduction(h.C, h.C0), "has no `T.init`"),
        ("matmul", lambda s, h: s.decompose_reduction(h.Y, h.C0), "not one of the loops"),
        ("matmul", lambda s, h: s.cache_read(h.Y, 2, "local"), "choose from 0: A, 1: B"),
        ("matmul", lambda s, h: s.bind(h.Y2, "blockIdx.x"), "bind: loop `k` is a reduction"),
        ("matmul", lambda s, h: s.rfactor(h.Y1, 0), "`j` is no loop of the reduction"),
        ("matmul", lambda s, h: s.rfactor(h.Y2, 3), "from -3 to 2, not 3"),
        ("matmul", lambda s, h: s.merge(h.Y0, h.C1), "not equally deep"),
        ("matmul", lambda s, h: s.merge(h.C0, h.Y0), "would move past another use of `Y`"),
        ("matmul", lambda s, h: s.loop_partition(h.Y0, [4, 4]), "leave no rest"),
        ("matmul", lambda s, h: s.set_scope(h.C, 0, "local"), "`C` is no temporary"),
        ("matmul", lambda s, h: s.set_scope(h.Y, 0, "sharde"), "no scope.*shared"),
        ("matmul", lambda s, h: s.storage_align(h.C, 0, 0, 8, 1), "`C` is no temporary"),
        ("matmul", lambda s, h: s.reorder_block_iter_var(h.Y, [0, 0, 1]), "no order for the 3"),
        ("matmul", lambda s, h: s.add_unit_loop(h.root), "outermost block"),
        ("matmul", lambda s, h: s.cache_read(h.Y, 0, "sharde"), "no scope.*shared"),
        ("matmul", lambda s, h: s.fuse_reduction_epilogue(h.Y, h.C), "more than add a bias"),
        ("blur", lambda s, h: s.fuse_reduction_epilogue(h.across, h.down), "has no `T.init`"),
        ("blur", lambda s, h: s.merge(h.twice0, h.down0), "have other bounds"),
        ("centred", lambda s, h: s.merge(h.T_subtract0, h.T_multiply0), "would move past"),
        ("oddities", lambda s, h: s.merge(h.regrouped1, h.short1, h.short1), "different loops"),
        ("recurrences", lambda s, h: s.rfactor(h.horner1, 0), "no sum, product"),
        ("recurrences", lambda s, h: s.bind(h.horner1, "threadIdx.x"), "no sum, product"),
        ("recurrences", lambda s, h: s.cache_read(h.wave, "A", "local"), "among the loops"),
        ("symbolic", lambda s, h: s.fuse(h.Y1, h.Y2), "a reduction that may be empty"),
        ("blur", lambda s, h: s.compute_at(h.twice, h.down0), "`across` reads `twice` outside"),
        ("blur", lambda s, h: s.reverse_compute_at(h.down, h.across0), "has finished it"),
        ("blur", lambda s, h: s.reverse_compute_inline(h.down), "does not read one element"),
        ("recurrences", lambda s, h: s.reorder(h.wave1, h.wave0), "in another order"),
        ("recurrences", lambda s, h: s.parallel(h.wave0), "`A` that another one writes"),
        ("recurrences", lambda s, h: s.compute_inline(h.copy), "block `wave` has finished it"),
    ],
)
def test_a_refused_step_gives_its_reason_and_changes_nothing(name, step, reason):
    sch = Schedule(func := KERNELS[name]())
    with pytest.raises(ScheduleError, match=f"(?s){reason}"):
        step(sch, Handles(sch))
    assert sch.mod["main"] is func
    assert all(inst.kind.name.startswith("Get") for inst in sch.trace.insts)


def test_only_a_sum_or_the_like_may_take_its_terms_in_another_order():
    for name, block, is_free in (("matmul", "Y", True), ("recurrences", "horner", False)):
        sch = Schedule(KERNELS[name]())
        outer, inner = sch.split(sch.get_loops(block)[-1], [None, 2])
        before = sch.mod["main"]
        with suppress(ScheduleError):
            sch.reorder(inner, outer)
        assert (sch.mod["main"] is not before) == is_free


def test_merged_loops_must_meet_in_the_same_iteration():
    a = te.placeholder((4, 4), "int32", "A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="B")
    c = te.compute(a.shape, lambda i, j: b[i, 3 - j], name="C")
    sch = Schedule(func := te.create_prim_func([a, c]))
    with pytest.raises(ScheduleError, match="`B` in different iterations"):
        sch.merge(sch.get_loops("B")[1], sch.get_loops("C")[1])
    sch.merge(sch.get_loops("B")[0], sch.get_loops("C")[0])
    assert_same_results(func, sch.mod["main"], 0)


def test_the_position_of_a_maximum_is_not_regrouped():
    a = te.placeholder((8,), "float32", "A")
    sch = Schedule(te.create_prim_func([a, topi.argmax(a, 0)]))
    with pytest.raises(ScheduleError, match="ties or NaN"):
        sch.rfactor(sch.get_loops("A_red_temp")[-1], 0)


def position_of_maximum(dtype, keeps):
    a, k = te.placeholder((3, 12), dtype, "A"), te.reduce_axis((0, 12), "k")
    reducer = te.comm_reducer(
        lambda x, y: [rx.tir.Select(keeps(*x, *y), *pair) for pair in zip(x, y, strict=True)],
        lambda *dtypes: (rx.tir.const(99, dtypes[0]), rx.tir.min_value(dtypes[1])),
    )
    best = te.compute((3,), lambda i: reducer((k.var, a[i, k]), axis=k), name="best")
    return te.create_prim_func([a, *best])


def first_of_greatest(i, x, j, y):
    return rx.tir.any(x > y, rx.tir.all(x == y, i < j))


@pytest.mark.parametrize("seed", range(3))
def test_a_choice_that_settles_its_ties_is_regrouped(seed):
    sch = Schedule(func := position_of_maximum("int32", first_of_greatest))
    sch.rfactor(sch.split(sch.get_loops("best")[1], [None, 5])[1], 0)
    assert_same_results(func, sch.mod["main"], seed)
    sch.bind(sch.get_loops("best")[1], "threadIdx.x")
    assert_same_results(func, sch.mod["main"], seed)


@pytest.mark.parametrize(
    ("dtype", "keeps"), [("float32", first_of_greatest), ("int32", lambda i, x, j, y: x >= y)]
)
def test_a_choice_that_ties_or_nan_make_depend_on_its_order_is_not(dtype, keeps):
    sch = Schedule(position_of_maximum(dtype, keeps))
    with pytest.raises(ScheduleError, match="ties or NaN"):
        sch.rfactor(sch.get_loops("best")[1], 0)


@pytest.mark.parametrize("seed", [0, 1, 23])  # The last draws an empty sum.
def test_a_sum_starts_from_its_bias(seed):
    sch = Schedule(func := KERNELS["biased"]())
    sch.fuse_reduction_epilogue("sum", "biased")
    assert "C[vj, vi] = 2 + B[vj]" in sch.mod.script()
    assert_same_results(func, sch.mod["main"], seed)


def test_inlining_backwards_into_tiles_that_overhang():
    a = te.placeholder((3, 4), "int32", "A")
    tiles = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="tiles")
    flat = te.compute((10,), lambda i: tiles[i // 4, i % 4] + i, name="flat")
    sch = Schedule(func := te.create_prim_func([a, flat]))
    sch.reverse_compute_inline("flat")
    assert "T.where(i * 4 + j < 10)" in sch.mod.script()
    assert_same_results(func, sch.mod["main"], 0)


def test_a_buffer_that_was_read_before_is_written_through_a_cache():
    sch = Schedule(func := KERNELS["oddities"]())
    _, last = sch.cache_inplace("in_place", "C", "local")
    with pytest.raises(ScheduleError, match=r"reads `C` before"):  # Its loop comes round again.
        sch.cache_write(last, 0, "global")
    sch = Schedule(func)
    sch.cache_read("in_place", "C", "local")
    sch.cache_write("in_place", 0, "global")
    assert_same_results(func, sch.mod["main"], 0)


_VIEW_OF_A_VIEW = """
B = T.alloc_buffer((4, 4), "int32")
for i in range(4):
    with T.sblock("rows"):
        vi = T.axis.spatial(4, i)
        row = T.match_buffer(B[vi, 0:4], (4,), "int32")
        for j in range(4):
            with T.sblock("cells"):
                vj = T.axis.spatial(4, j)
                cell = T.match_buffer(row[vj], (), "int32")
                cell[()] = A[vi, vj] - 9
for i, j in T.grid(4, 4):
    with T.sblock("out"):
        vi, vj = T.axis.remap("SS", [i, j])
        C[vi, vj] = B[vi, vj]
"""


def test_a_view_of_a_view_follows_its_buffer():
    func = kernel(_VIEW_OF_A_VIEW, A="int32[4, 4]", C="int32[4, 4]")
    sch = Schedule(func)
    sch.unsafe_set_dtype("rows", 0, "int64")
    sch.set_axis_separator("rows", "B", [2])
    (view,) = sch.get(sch.get_block("cells")).match_buffers
    assert (view.buffer.dtype, view.buffer.axis_separators) == ("int64", (0,))
    assert_same_results(func, sch.mod["main"], 0)


def test_a_region_that_a_pointer_reaches_outlives_inlining():
    body = """
    B = T.alloc_buffer((1,), "int32")
    with T.sblock("first"):
        B[0] = A[0]
    with T.sblock("second"):
        T.evaluate(P.access_ptr("r"))
        C[0] = B[0]
    """
    sch = Schedule(kernel(body, A="int32[1]", P="int32[2]", C="int32[1]"))
    sch.compute_inline("first")
    assert [region.buffer.name for region in sch.get(sch.get_block("second")).reads] == ["P", "A"]


@pytest.mark.parametrize("block", ["started", "regrouped"])
def test_inlining_backwards_through_an_init_and_other_axes(block):
    sch = Schedule(func := KERNELS["oddities"]())
    sch.reverse_compute_inline(block)
    assert f'"{block}"' not in sch.mod.script()
    assert_same_results(func, sch.mod["main"], 0)


@on_both
@pytest.mark.parametrize("depth", [0, 2, 5])
def test_an_init_runs_even_if_the_first_step_does_not(run, depth):
    sch = Schedule(matmul(2, 3, te.var("m")))
    partial = sch.rfactor(sch.split(sch.get_loops("Y")[2], [None, 4])[1], 0)
    sch.compute_at(sch.cache_read(partial, 0, "global"), sch.get_loops(partial)[2])
    a, b, result = (
        np.ones((2, depth), "int32"),
        np.ones((depth, 3), "int32"),
        np.ones((2, 3), "int32"),
    )
    run(sch.mod["main"], a, b, result)
    assert (result == depth).all()
    sch = Schedule(matmul(2, 3, te.var("m")))
    sch.compute_at(sch.cache_read("Y", 0, "global"), sch.get_loops("Y")[2])
    run(sch.mod["main"], a, b, result := result + 1)
    assert (result == depth).all()


@pytest.mark.parametrize("size", [3, te.var("n")])
def test_a_partial_result_without_terms_is_neutral(size):
    a = te.placeholder((size,), "int32", "A")
    sch = Schedule(te.create_prim_func([a, topi.max(a, keepdims=True)]))
    partial = sch.rfactor(sch.split(sch.get_loops("A_red")[-1], [None, 4])[1], 0)
    if isinstance(size, int):
        sch.fuse(*sch.get_loops(partial))
    run_reference(sch.mod["main"], np.int32([-7, -5, -6]), result := np.zeros(1, "int32"))
    assert result == -5


def test_a_cache_is_not_copied_back_for_just_one_branch():
    body = """
    for i in range(4):
        with T.sblock("b"):
            v = T.axis.spatial(4, i)
            if v < 2:
                A[v] = 1
            else:
                A[v] = 2
    """
    with pytest.raises(ScheduleError, match="under several conditions"):
        Schedule(kernel(body, A="int32[4]")).cache_write("b", 0, "local")


def tiled_for_a_gpu(sch):
    block = sch.get_sblock("Y")
    i, j, k = sch.get_loops(block)
    (by, vy, ty, i), (bx, tx, j) = sch.split(i, [None, 2, 2, 2]), sch.split(j, [None, 3, 2])
    ko, ki = sch.split(k, [None, 4])
    sch.reorder(by, bx, vy, ty, tx, ko, ki, i, j)
    tags = "blockIdx.y blockIdx.x vthread.y threadIdx.y threadIdx.x".split()
    for loop, tag in zip((by, bx, vy, ty, tx), tags, strict=True):
        sch.bind(loop, tag)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), tx, preserve_unit_loops=True)
    for operand in (0, 1):
        sch.compute_at(fetch := sch.cache_read(block, operand, "shared"), ko)
        _, y, x, lanes = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 2, 3, 2])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
        sch.vectorize(lanes)
        sch.storage_align(fetch, 0, -2, 8, 1)
    sch.compute_at(sch.cache_read(block, 0, "local"), ki)
    yield
    sch.decompose_reduction(block, ko)
    yield


def summed_by_threads(sch):
    i, j, k = sch.get_loops("Y")
    partial = sch.rfactor(sch.split(k, [None, 4])[1], 0)
    i, j, ko, tx = sch.get_loops(partial)
    sch.reorder(tx, ko)
    sch.bind(bx := sch.fuse(i, j), "blockIdx.x")
    sch.bind(tx, "threadIdx.x")
    sch.set_scope(partial, 0, "local")
    sch.decompose_reduction(partial, ko)
    sch.reverse_compute_at("Y", bx)
    yield
    sch.bind(sch.get_loops("Y")[1], "threadIdx.x")
    yield


@pytest.mark.parametrize("steps", [tiled_for_a_gpu, summed_by_threads])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_schedules_for_a_gpu(steps, is_symbolic):
    sizes = (te.var("n"), 7, te.var("m")) if is_symbolic else (10, 7, 6)
    sch = Schedule(func := matmul(*sizes))
    for _ in steps(sch):
        assert_same_results(func, sch.mod["main"], 1)
    assert 'scope="local"' in rx.tir.transform.LowerForGpu()(sch.mod).script()


@pytest.mark.parametrize("shape", ["n, 5", "5, n"])
def test_a_loop_that_is_fused_from_two_dtypes_can_be_bound(shape):
    body = f"""
    for i, j in T.grid({shape}):
        with T.sblock("b"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi, vj] = A[vi, vj] * 2 + vj
    """
    sch = Schedule(func := kernel(body, A=f"int32[{shape}]"))
    blocks, threads = sch.split(sch.fuse(*sch.get_loops("b")), [None, 4])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    assert_same_results(func, sch.mod["main"], 0)


def test_a_cast_that_wraps_around_ties_iterations_together():
    body = """
    for i in range(300):
        with T.sblock("b"):
            v = T.axis.spatial(T.int8(127), T.Cast("int8", i))
            A[T.Cast("int32", v) + 128] = A[T.Cast("int32", v) + 128] + 1
    """
    sch = Schedule(kernel(body, A="int32[256]"))
    with pytest.raises(ScheduleError, match="that another one writes"):
        sch.parallel(*sch.get_loops("b"))


@pytest.mark.parametrize(
    ("extent", "where", "index"), [(6, "i < 4", "v"), (4, "True", "v + 1"), (6, "i % 2 == 0", "v")]
)
def test_a_temporary_keeps_the_zeros_that_its_block_leaves(extent, where, index):
    body = f"""
    P = T.alloc_buffer((6,), "int32")
    for i in range({extent}):
        with T.sblock("part"):
            v = T.axis.spatial({extent}, i)
            T.where({where})
            P[{index}] = v + 7
    for i in range(6):
        with T.sblock("whole"):
            v = T.axis.spatial(6, i)
            B[v] = P[v]
    """
    sch = Schedule(func := kernel(body, B="int32[6]"))
    with pytest.raises(ScheduleError, match="block `part`"):
        sch.compute_inline("part")
    with suppress(ScheduleError):
        sch.compute_at("part", *sch.get_loops("whole"))
    assert_same_results(func, sch.mod["main"], 0)


@pytest.mark.parametrize("target", ["B[v, 0]", "W[1]"])
def test_an_input_is_cached_for_its_views_too_unless_they_write(target):
    body = f"""
    for i in range(3):
        with T.sblock("rows"):
            v = T.axis.spatial(3, i)
            W = T.match_buffer(A[v, 1:3], (2,), "int32")
            {target} = W[0] * W[1] + A[v, 0]
    """
    sch = Schedule(func := kernel(body, A="int32[3, 4]", B="int32[3, 1]"))
    with pytest.raises(AssertionError, match="reads no buffer 5"):  # As in TVM.
        sch.cache_read("rows", 5, "global")
    with suppress(ScheduleError):
        sch.cache_read("rows", "A", "global")
    assert ("match_buffer(A_global[" in sch.mod.script()) == (target != "W[1]")
    assert_same_results(func, sch.mod["main"], 0)


def test_an_empty_temporary_may_get_a_layout_with_gaps():
    a = te.placeholder((te.var("n"),), "int32")
    b = te.compute(a.shape, lambda i: a[i] + 1, name="B")
    sch = Schedule(te.create_prim_func([a, te.compute(a.shape, lambda i: b[i] * 2)]))
    sch.transform_layout("B", "B", lambda i: i * 8, pad_value=0)
    for size in (0, 3):
        rx.run(sch.mod, np.ones(size, "int32"), out := np.zeros(size, "int32"))
        assert out.tolist() == [4] * size


def test_blocks_cannot_wait_for_each_other():
    sch = Schedule(matmul(relu=True))
    i, j = sch.get_loops("C")
    sch.compute_at("Y", i)
    sch.bind(i, "threadIdx.x")
    with pytest.raises(ScheduleError, match="would race on `Y`"):
        sch.bind(j, "blockIdx.x")


def test_a_reduction_is_not_restarted():
    sch = Schedule(matmul())
    _, j, k = sch.get_loops("Y")
    sch.reorder(k, j)
    with pytest.raises(ScheduleError, match="would be reset"):
        sch.decompose_reduction("Y", j)


def test_a_loop_with_an_assertion_keeps_its_order():
    body = 'for i in range(4):\n  with T.sblock("b"):\n    v = T.axis.spatial(4, i)\n    assert A[v] > 0'
    sch = Schedule(kernel(body, A="int32[4]"))
    with pytest.raises(ScheduleError, match="whose order matters"):
        sch.parallel(*sch.get_loops("b"))


def test_handles_follow_the_kernel_until_they_are_replaced():
    sch = Schedule(matmul())
    i, j, k = sch.get_loops(block := sch.get_sblock("Y"))
    sch.split(j, [3, None])
    sch.decompose_reduction(block, k)
    assert (sch.get(i).extent.value, sch.get(block).name_hint) == (8, "Y_update")
    with pytest.raises(ScheduleError, match="an earlier step replaced this loop"):
        sch.unroll(j)
    with pytest.raises(TypeError, match="expected a loop"):
        sch.unroll(block)


def test_one_kernel_of_a_module():
    module = rx.IRModule({"first": matmul(), "second": blur()})
    sch = Schedule(module)
    with pytest.raises(ScheduleError, match="work_on"):
        sch.get_block("Y")
    sch.compute_inline(sch.get_block("twice", func_name="second"))
    assert sch.mod["first"] is module["first"]
    assert ["twice" in m["second"].script() for m in (module, sch.mod)] == [True, False]
    sch.work_on("second")
    assert [sch.get(b).name_hint for b in sch.get_consumers("across")] == ["down"]
    assert [sch.get(b).name_hint for b in sch.get_output_blocks("root")] == ["down"]


def random_tiles(seed):
    sch = Schedule(matmul(24, 36, 6), seed=seed)
    i, j, k = sch.get_loops(sch.get_block("Y"))
    factors = sch.sample_perfect_tile(j, 3, max_innermost_factor=4)
    sch.reorder(k, sch.split(j, factors)[-1])
    sch.split(i, [None, sch.sample_categorical([2, 5, 7], [0.5, 0.5, 0])])
    return sch, [sch.get(factor) for factor in factors]


def test_samples_are_perfect_tiles_and_follow_the_seed():
    tiles = [random_tiles(seed)[1] for seed in range(12)]
    assert {(np.prod(tile), tile[-1] <= 4) for tile in tiles} == {(36, True)}
    assert len(set(map(tuple, tiles))) > 4
    assert random_tiles(3)[1] == tiles[3]


def test_a_trace_replays_as_an_object_and_as_text():
    sch, _ = random_tiles(0)
    names = {}
    exec(str(sch.trace), names)
    for replay in (sch.trace.apply_to_schedule, names["apply_trace"]):
        replay(other := Schedule(matmul(24, 36, 6), seed=99))
        rx.assert_structural_equal(other.mod, sch.mod)
    sample = next(iter(sch.trace.decisions))
    other = Schedule(matmul(24, 36, 6))
    sch.trace.with_decision(sample, [1, 1, 36]).apply_to_schedule(other)
    assert other.get(other.get_loops("Y")[-1]).extent.value == 36


def test_a_copy_goes_on_by_itself():
    sch = Schedule(func := matmul())
    i, _, _ = sch.get_loops("Y")
    sch.copy().parallel(i)
    assert (sch.mod["main"], len(sch.trace.insts)) == (func, 2)


def test_a_total_is_not_cached_in_a_block_that_ends_before_its_sum():
    a, k = te.placeholder((4, 5), "int32", "A"), te.reduce_axis((0, 5), "k")
    sums = te.compute((4,), lambda i: te.sum(a[i, k], k), name="sums")
    sch = Schedule(te.create_prim_func([a, sums]))
    rows, terms = sch.get_loops("sums")
    sch.reorder(terms, rows)
    first, _ = sch.loop_partition(rows, [1, None])
    with pytest.raises(ScheduleError, match="reads `sums` before"):
        sch.cache_write(sch.get_child_blocks(first)[0], 0, "local")


def test_totals_around_the_outermost_loop_print_as_they_are():
    sch = Schedule(func := matmul())
    sch.cache_totals("Y", sch.get_loops("Y")[0])
    rx.assert_structural_equal(from_source(sch.mod["main"].script()), sch.mod["main"])
    assert_same_results(func, sch.mod["main"], 0)


def test_a_copy_is_not_put_inside_a_block_that_writes_and_reads_its_buffer():
    body = """
    for x in range(2):
        with T.sblock("tile"):
            t = T.axis.spatial(2, x)
            for y in range(3):
                with T.sblock("A"):
                    i = T.axis.spatial(6, t * 3 + y)
                    A[i] = i
            for y in range(3):
                with T.sblock("B"):
                    i = T.axis.spatial(6, t * 3 + y)
                    B[i] = A[i] + 1
    for x in range(6):
        with T.sblock("C"):
            i = T.axis.spatial(6, x)
            C[i] = A[5 - i]
    """
    sch = Schedule(func := kernel(body, A="int32[6]", B="int32[6]", C="int32[6]"))
    sch.cache_read("C", 0, "local")
    names = [sch.get(block).name_hint for block in sch.get_child_blocks("root")]
    assert names == ["tile", "A_local", "C"]
    assert_same_results(func, sch.mod["main"], 0)


def test_a_piece_of_a_piece_declares_only_its_own_region():
    sch = Schedule(func := matmul())
    first, _ = sch.loop_partition(sch.get_loops("Y")[0], [2])
    (piece,) = sch.get_child_blocks(first)
    sch.loop_partition(sch.get_loops(piece)[1], [5])
    assert "T.writes(Y[0:2, 5:12])" in sch.mod.script()
    assert_same_results(func, sch.mod["main"], 0)


@pytest.mark.parametrize(("keeps", "element"), [(True, "A[i_o, j_i]"), (False, "A[0, j_i]")])
def test_blockize_keeps_a_unit_axis_only_if_asked(keeps, element):
    body = """
    for x, y in T.grid(1, 4):
        with T.sblock("A"):
            i, j = T.axis.remap("SS", [x, y])
            A[i, j] = j
    """
    sch = Schedule(func := kernel(body, A="int32[1, 4]"))
    sch.blockize(sch.get_loops("A")[0], preserve_unit_iters=keeps)
    assert f"{element} = " in sch.mod.script()
    assert_same_results(func, sch.mod["main"], 0)
