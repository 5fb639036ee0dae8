from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np
import pytest
from support.kernels import kernel, run_native, run_reference
from support.schedules import KERNELS, arguments, blur, matmul, random_step

import rx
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


def assert_same_results(before, after, seed, runners=(run_reference,)):
    expected = arguments(before, seed)
    run_reference(before, *expected)
    for run in runners:
        actual = arguments(before, seed)
        run(after, *actual)
        np.testing.assert_equal(actual, expected, after.script())


@pytest.mark.parametrize(("before", "steps", "expected"), list(recorded_cases()))
def test_steps_give_the_structure_that_tvm_gives(before, steps, expected):
    sch = Schedule(func := from_source(before))
    exec(steps, {"sch": sch})
    rx.assert_structural_equal(sch.mod["main"], from_source(expected))
    assert_same_results(func, sch.mod["main"], 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", KERNELS)
def test_random_legal_schedules_keep_the_results(name, seed):
    func, random = KERNELS[name](), Random(f"{name}{seed}")
    sch, taken = Schedule(func), 0
    while taken < 7:
        before = sch.mod["main"]
        try:
            random_step(sch, random)
            taken += 1
        except ScheduleError:
            assert sch.mod["main"] is before
    after = sch.mod["main"]
    rx.assert_structural_equal(from_source(after.script()), after)
    assert_same_results(func, after, seed, (run_reference, run_native))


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
