"""Views and in-place calls mean the same before and after every pass, on both executors."""

import os
import random
from functools import partial

import numpy as np
import pytest
from support.aliasing import arguments, random_program, transposed
from support.passes import CLEAN_UP, LOWERING, PASSES

import rx
from rx.dpl import is_op, rewrite_call, wildcard
from rx.script import R

# In 224, fusion groups a write with a result that does not come from it.
SEEDS = sorted({224, *range(30 * int(os.environ.get("RX_FUZZ", 1)))})


def outcome(run):
    """What a program returns, and what it leaves in the caller's arrays."""
    args = arguments()
    return [np.asarray(array).tolist() for array in (*run(*args), *args)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.one_in(4)
def test_passes_keep_what_is_shared(seed):
    module, expected = random_program(seed)
    assert outcome(partial(rx.run, module)) == expected
    shuffled = random.Random(seed).sample(PASSES, 12)
    for steps in (*([step] for step in PASSES), CLEAN_UP + LOWERING, LOWERING, shuffled):
        after = module
        for step in steps:
            before, after = after, step(after)
            assert outcome(partial(rx.run, after)) == expected, (step, before.script())


@pytest.mark.parametrize("pipeline", ["default", "default_build"])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.one_in(3)
def test_a_build_keeps_what_is_shared(seed, pipeline):
    module, expected = random_program(seed)
    machine = rx.VirtualMachine(rx.build(module, relax_pipeline=pipeline), rx.cpu())
    assert outcome(machine["main"]) == expected


def test_only_a_view_shares_the_callers_array():
    @R.function
    def main(x: R.Tensor((2, 2), "float32")):
        return transposed(x), R.astype(x, "float32"), R.permute_dims(x)

    x = arguments()[0]
    assert [np.shares_memory(result, x) for result in main(x)] == [False, False, True]


def test_a_rewrite_does_not_make_a_write_reach_the_operand():
    @R.function
    def main(x: R.Tensor((2, 2), "float32")):
        y = R.negative(R.negative(x))
        return R.call_inplace_packed("tests.double", y, inplace_indices=0, sinfo_args=R.Tensor())

    inner, x = wildcard(), arguments()[0]
    twice = is_op("relax.negative")(is_op("relax.negative")(inner))
    assert rewrite_call(twice, lambda _, parts: parts[inner], main)(x).tolist() == [[2, 4], [6, 8]]
    assert x.tolist() == [[1, 2], [3, 4]]


def test_a_tensor_that_a_registered_function_keeps_may_change():
    state = np.zeros((), "float32")
    rx.register_func("tests.counter", lambda: np.add(state, 1, out=state), override=True)

    @R.function(pure=False)
    def main():
        count = R.call_packed("tests.counter", sinfo_args=R.Tensor((), "float32"))
        first = R.negative(count)
        R.call_packed("tests.counter", sinfo_args=R.Tensor((), "float32"))
        return first - R.negative(count)

    module = rx.IRModule.from_expr(main)
    assert rx.run(module) == rx.run(rx.transform.EliminateCommonSubexpr()(module)) == 1
