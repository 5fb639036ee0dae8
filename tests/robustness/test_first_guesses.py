"""What a new user tries first either works, or says what to write."""

import numpy as np
import pytest

import rx
from rx.dpl import is_op
from rx.script import R, from_source


def kernel(line, loop="range(4)"):
    head = '@T.prim_func\ndef shift(A: T.Buffer((5,), "int32")):\n'
    return from_source(f"{head} for i in {loop}:\n  {line}")


def schedule():
    sch = rx.tir.Schedule(kernel("A[i] = i"))
    sch.prepare_stages()
    return sch


def race():
    racing = kernel("A[i] = A[i + 1]", 'T.thread_binding(4, thread="threadIdx.x")')
    rx.run(racing, np.arange(5, dtype="int32"))


@pytest.mark.parametrize(
    ("guess", "advice"),
    [
        (lambda: is_op(R.add), '"relax.add"'),
        (lambda: rx.tir.Schedule(kernel("A[i] = i")).get_loops("A"), "prepare_stages"),
        (lambda: (sch := schedule()).split(*sch.get_loops("A"), factor=2), "are loop, factors"),
        (lambda: rx.build(schedule()), r"its `\.mod`"),
        (lambda: rx.build(kernel("A[i] = i"))["main"], "only kernel is 'shift'"),
        (lambda: kernel("A[i] = 2**i"), "1 << i"),
        (lambda: kernel("T.syncthreads()"), "tvm_storage_sync"),
        (lambda: kernel("T.atomic_add(A[0], 1)"), "no atomics"),
        (race, "after reading into a variable"),
    ],
)
def test_a_wrong_guess_gets_advice(guess, advice):
    with pytest.raises(rx.Error, match=advice):
        guess()


def test_a_modules_only_function_is_compared_whatever_its_name():
    pytest.importorskip("z3")
    text = '@R.function\ndef double(x: R.Tensor((2,), "int32")):\n return '
    before, right, wrong = (
        rx.IRModule.from_expr(from_source(text + result)) for result in ("x + x", "x * 2", "x * x")
    )
    assert [rx.prove(before, after).kind for after in (right, wrong)] == ["proved", "refuted"]
    with pytest.raises(rx.UnknownNameError, match="no function 'doubel'"):
        rx.testing.assert_same_results(right, before, entry="doubel")
