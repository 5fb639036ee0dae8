"""Random walks through the built-in space, and the check that judges them."""

import os
from random import Random

import numpy as np
import pytest
from support.tuning import product

import rx
from rx import te
from rx.script import I, R, T
from rx.tir import Schedule
from rx.tune import Machine, tasks_of
from rx.tune._bench import Bench, agree
from rx.tune._space import Choices, schedule_at

SWEEP = bool(os.environ.get("RX_SWEEP"))


@T.prim_func
def without_blocks(x: T.Buffer((9, 70), "float32"), out: T.Buffer((9,), "float32")):
    squares = T.alloc_buffer((9, 70), "float32")
    for i, k in T.grid(9, 70):
        squares[i, k] = x[i, k] * x[i, k]
    for i in range(9):
        out[i] = 0.0
        for k in range(70):
            out[i] += squares[i, k]


@I.ir_module
class Model:
    @R.function
    def main(
        x: R.Tensor(("n", 40), "float32"),
        w: R.Tensor((40, 70), "float32"),
        rows: R.Tensor((50,), "int64"),
    ):
        return R.take(R.nn.softmax(R.nn.relu(R.matmul(x, w))), rows, axis=0)


def kernels(target):
    yield without_blocks, {}
    for task in tasks_of(rx.build(Model, target).ir_module, {"n": 21}) if SWEEP else ():
        yield task.kernel, task.sizes


def at(kernel, choices, machine):
    return schedule_at(kernel, choices, machine.processor, machine.is_gpu and machine.target)


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_every_point_is_right_and_replays_on_the_kernel_as_given(target):
    machine, random = Machine(target), Random(0)
    for kernel, sizes in kernels(target):
        bench, choices = Bench(kernel, sizes, None, machine, "numpy"), Choices({})
        for _ in range(8 if SWEEP else 3):
            sch = at(kernel, choices, machine)
            sch.trace.simplified().apply_to_schedule(again := Schedule(kernel))
            rx.assert_structural_equal(again.mod, sch.mod)
            assert bench.check(str(sch.trace), sch.mod["main"]), choices.made
            choices = Choices(random.choice(list(choices.neighbours()))[1])


def test_a_tuned_kernel_keeps_its_temporaries_inlined():
    assert "squares" not in at(without_blocks, Choices({}), Machine()).mod.script()


def test_an_index_past_a_temporary_is_not_inlined_away():
    @T.prim_func
    def kernel(x: T.Buffer((9,), "float32"), out: T.Buffer((8,), "float32")):
        held = T.alloc_buffer((8,), "float32")
        for i in range(8):
            held[i] = x[i]
        for i in range(8):
            out[i] = held[i + 1]

    (sch := Schedule(kernel)).prepare_stages()
    with pytest.raises(rx.BoundsError, match="held"):
        rx.run(sch.mod["main"], np.ones(9, "float32"), np.ones(8, "float32"))


def test_tiles_of_threads_go_through_shared_and_local_memory():
    kernel, machine = product(), Machine("cuda")
    tiled = at(kernel, Choices({"0.kind": "tiles"}), machine).mod
    assert tiled.script().count('"shared"') == 2 and '"local"' in tiled.script()
    assert Bench(kernel, {}, None, machine, "numpy").check("", tiled["main"])


def mapped(formula):
    x, rows = te.placeholder((7, 30)), te.placeholder((40,), "int32")
    return te.create_prim_func([x, rows, te.compute((40, 30), lambda i, j: formula(x, rows[i], j))])


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x, row, j: te.log(x[0, j]),
        lambda x, row, j: te.log(x[row, j]) * 1.01,
        lambda x, row, j: te.log(x[row, te.min(j, 28)]),
    ],
)
def test_the_check_has_valid_indices_and_sees_small_faults(wrong):
    kernel = mapped(lambda x, row, j: te.log(x[row, j]))
    bench = Bench(kernel, {}, None, Machine(), "numpy")
    assert bench.check("right", kernel) and not bench.check("wrong", mapped(wrong))


def test_arguments_are_made_up_for_vectors_but_not_for_a_kernel_that_always_fails():
    @T.prim_func
    def doubled(x: T.Buffer((4,), "float32x4"), out: T.Buffer((4,), "float32x4"), shift: T.int32):
        for i in range(4):
            out[i] = x[i + shift] + x[i]

    assert Bench(doubled, {"shift": 0}, None, Machine(), "numpy").check("", doubled)
    with pytest.raises(rx.ArgumentError, match="made-up arguments: index 4"):
        Bench(doubled, {"shift": 1}, None, Machine(), "numpy")


def test_integers_must_be_equal_unless_floats_made_them():
    exact = np.arange(10_000) + 2**60
    assert not agree(exact + (exact == exact[0]), exact, 0)
    small = np.arange(10_000)
    assert agree(small + (small == 0), small, 1e-3)
    assert not agree(small + 2 * (small == 0), small, 1e-3) and not agree(small + 1, small, 1e-3)
