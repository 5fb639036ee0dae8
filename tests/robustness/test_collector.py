"""rx leaves Python's cycle collector as the user set it, wherever the user's code runs."""

import gc
import weakref

import pytest

import rx
from rx.script import R, from_source

TEXT = '@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return helper(x) + x'


class Cycle:
    def __init__(self):
        self.itself = self


def in_a_builder(users_code):
    bb, x = rx.BlockBuilder(), rx.Var("x", R.Tensor((2,), "float32"))
    with bb.function("main", [x]):
        users_code()
        bb.emit_func_output(x)


def in_a_helper(users_code):
    from_source(TEXT, {"helper": lambda x: users_code() or x})


def in_a_standard_pass(users_code):
    mod = rx.IRModule({"main": from_source(TEXT, {"helper": lambda x: x})})
    rx.transform.LegalizeOps({"relax.add": lambda bb, call: users_code() or call})(mod)


@pytest.mark.parametrize("place", [in_a_builder, in_a_helper, in_a_standard_pass])
def test_cycles_that_a_user_drops_are_collected(place):
    seen = []

    def users_code():
        dropped = [weakref.ref(Cycle()) for _ in range(10_000)]
        seen.append((gc.get_threshold(), sum(ref() is None for ref in dropped) > 5_000))

    place(users_code)
    assert seen == [(gc.get_threshold(), True)]


@pytest.mark.parametrize("place", [in_a_builder, in_a_helper, in_a_standard_pass])
def test_a_user_may_turn_the_collector_off(place):
    try:
        place(gc.disable)
        assert not gc.isenabled()
    finally:
        gc.enable()
