"""No sequence of steps that a schedule accepts changes what a kernel computes."""

import os
from functools import cache
from random import Random

import pytest
from support.kernels import run_native, run_reference
from support.schedules import KERNELS, assert_same_results, random_step, steps_at_random

import rx
from rx.script import from_source
from rx.tir import Schedule, ScheduleError
from rx.tir.schedule._instruction import KINDS
from rx.tir.schedule.testing import verify_trace_roundtrip

ROUNDS = 6 if os.environ.get("RX_SWEEP") else 1
CHANGING = [name for name, kind in KINDS.items() if not kind.is_pure]

# Steps that chance seldom makes legal, with a kernel and a first step that help.
SETTINGS = {
    "RollingBuffer": ("blur", lambda sch: sch.compute_at("across", sch.get_loops("down")[0])),
    "Tensorize": ("matmul", lambda sch: sch.decompose_reduction("Y", sch.get_loops("Y")[0])),
    "FuseReductionEpilogue": ("biased", lambda sch: None),
    "DecomposePadding": ("convolution", lambda sch: None),
}


@cache
def kernel_named(name):
    return KERNELS[name]()


def takes(sch, random, kinds=None):
    """Try a step. One that is refused must change nothing."""
    before, length = sch.mod["main"], len(sch.trace.insts)
    try:
        random_step(sch, random, kinds)
    except ScheduleError:
        assert sch.mod["main"] is before
        return False
    return any(not inst.kind.is_pure for inst in sch.trace.insts[length:])


def check(func, sch, seed):
    after = sch.mod["main"]
    rx.assert_structural_equal(from_source(after.script()), after)
    assert_same_results(func, after, seed, (run_reference, run_native))


def test_the_table_has_a_row_for_each_step():
    assert set(steps_at_random(Schedule(KERNELS["blur"]()), Random(0))) == set(CHANGING)


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
@pytest.mark.parametrize("name", KERNELS)
def test_sequences_of_steps(name, seed):
    func, random = kernel_named(name), Random(f"{name}{seed}")
    sch, taken = Schedule(func), 0
    for _ in range(200):
        if (taken := taken + takes(sch, random)) == 7:
            break
    assert taken >= 2
    check(func, sch, seed)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("kind", CHANGING)
@pytest.mark.one_in(2)
def test_each_step_with_others_and_in_a_trace(kind, seed):
    random = Random(f"{kind}{seed}")
    for _ in range(60):
        name, prepare = SETTINGS.get(kind, (random.choice(list(KERNELS)), lambda sch: None))
        prepare(sch := Schedule(func := kernel_named(name)))
        for _ in range(random.randrange(3)):
            takes(sch, random)
        if any(takes(sch, random, [kind]) for _ in range(6)):
            break
    assert kind in [inst.kind.name for inst in sch.trace.insts]
    takes(sch, random)
    check(func, sch, seed)
    verify_trace_roundtrip(sch, func, text_format=random.choice(["python", "json"]))
