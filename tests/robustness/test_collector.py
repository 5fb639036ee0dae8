"""Python's cycle collector works wherever a user's code runs, and keeps the user's settings."""

import ast
import gc
import subprocess
import sys
import weakref
from pathlib import Path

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


def in_a_long_text(users_code):
    from_source(TEXT + "\n# ..." * 10_000, {"helper": lambda x: users_code() or x})


def in_a_standard_pass(users_code):
    mod = rx.IRModule({"main": from_source(TEXT, {"helper": lambda x: x})})
    rx.transform.LegalizeOps({"relax.add": lambda bb, call: users_code() or call})(mod)


PLACES = [in_a_builder, in_a_helper, in_a_long_text, in_a_standard_pass]


@pytest.mark.parametrize("place", PLACES)
def test_cycles_that_a_user_drops_are_collected(place):
    seen, settings = [], gc.get_threshold()

    def users_code():
        dropped = [weakref.ref(Cycle()) for _ in range(10_000)]
        seen.append(sum(ref() is None for ref in dropped) > 5_000)

    place(users_code)
    assert (seen, gc.get_threshold()) == ([True], settings)


@pytest.mark.parametrize("place", PLACES)
def test_a_user_may_turn_the_collector_off(place):
    try:
        place(gc.disable)
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("chosen", [(900,), (900, 7)])
def test_a_user_may_set_thresholds(place, chosen):
    settings = gc.get_threshold()
    try:
        place(lambda: gc.set_threshold(*chosen))
        assert gc.get_threshold() == chosen + settings[len(chosen) :]
    finally:
        gc.set_threshold(*settings)


def test_garbage_that_counts_as_old_is_still_collected():
    program = """
import gc, weakref
class Circle: pass
settings, circle = gc.get_threshold(), Circle()
circle.me, alive = circle, weakref.ref(circle)
import rx.script
del circle
gc.collect()
assert alive() is None and gc.get_threshold() == settings and gc.isenabled()
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(rx.__file__).parents[1])


def test_a_syntax_tree_is_freed_without_the_collector():
    def trees():
        return sum(type(value) is ast.FunctionDef for value in gc.get_objects())

    text = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        return x if 1 < 2 < 3 else x + x
"""
    gc.disable()
    try:
        before = trees()
        from_source(text)
        assert trees() <= before
    finally:
        gc.enable()


def test_a_long_job_leaves_no_scan_to_the_next():
    kept = []
    in_a_builder(lambda: kept.extend([] for _ in range(30 * gc.get_threshold()[0])))
    assert gc.get_count()[1] <= gc.get_threshold()[1]
