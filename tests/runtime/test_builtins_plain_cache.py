"""The cache behind `nn.KVCache`, the debugging calls, and how builtins are found."""

import numpy as np
import pytest

import rx
from rx.runtime import ShapeTuple
from rx.script import R


def call(name, *args):
    return rx.get_global_func(f"vm.builtin.attention_kv_cache_{name}")(*args)


def rows(*values):
    return rx.runtime.tensor(np.array(values, "int32").reshape(-1, 1))


def held(cache):
    return call("view", cache).numpy()[:, 0].tolist()


def cache_of(*values):
    return call("create", rows(*values), ShapeTuple([1, 1]), -1)


def test_a_cache_grows_and_its_views_never_change():
    cache = call("create", rows(1, 2), ShapeTuple([2, 1]), 1)
    first = call("view", call("append", cache, rows(3, 4)), ShapeTuple([3, 1]))
    call("array_popn", [cache], 2)
    assert held(call("append", cache, rows(5))) == [1, 5]
    assert held(call("update", cache, rows(6, 7))) == [6, 7]
    call("array_clear", [cache])
    assert held(cache) == []
    assert first.numpy().tolist() == [[1], [3], [4]]


def test_a_window_overwrites_its_oldest_rows_but_the_sinks():
    cache = cache_of()
    steps = [(1, 2, 3), (4, 5), (6, 7, 8)]
    found = [held(call("window_override", cache, rows(*new), 4)) for new in steps]
    assert found == [[1, 2, 3], [5, 2, 3, 4], [5, 6, 7, 8]]
    cache = cache_of()
    steps += [(9,), (10,), (11, 12, 13)]
    found = [held(call("window_override_with_sinks", cache, rows(*new), 5, 2)) for new in steps]
    assert found[2:] == [[1, 2, 6, 7, 8], [1, 2, 9, 7, 8], [1, 2, 9, 10, 8], [1, 2, 12, 13, 11]]
    with pytest.raises(rx.Error, match="wrapped around"):
        call("array_popn", [cache], 1)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: call("view", c, ShapeTuple([3, 1])), r"holds the shape \(2, 1\), not \(3, 1\)"),
        (lambda c: call("append", c, np.zeros((1, 1))), "must be int32, but is float64"),
        (lambda c: call("append", c, np.zeros(1, "int32")), r"shape \(\?, 1\)"),
        (lambda c: call("update", c, rows(1)), r"shape \(2, 1\)"),
        (lambda c: call("array_popn", [c, cache_of(1)], 2), "at most 1, but is 2"),
        (lambda c: call("window_override", c, rows(1, 2, 3), 2), "at most 2, but is 3"),
        (lambda c: call("append", None, rows(1)), "expected a RowCache"),
    ],
)
def test_misuse_is_refused_and_loses_nothing(misuse, message):
    cache = cache_of(1, 2)
    with pytest.raises(rx.Error, match=message):
        misuse(cache)
    assert held(cache) == [1, 2]


def test_a_program_prints_through_the_debug_effect(capsys):
    @R.function
    def main(x: R.Tensor((2,), "int32"), io: R.Object):
        return R.call_pure_packed(
            "vm.builtin.invoke_debug_func",
            io,
            R.str("vm.builtin.debug_print"),
            R.str("model.py:3"),
            x,
            sinfo_args=R.Object,
        )

    assert rx.run(main, np.array([1, 2], "int32"), None) is None
    assert capsys.readouterr().out == "model.py:3: shape = (2,), dtype = int32, data =\n[1 2]\n"


def test_a_registered_function_takes_the_place_of_a_builtin():
    @R.function
    def main(x: R.Object):
        return R.call_pure_packed("vm.builtin.copy", x, sinfo_args=R.Object)

    rx.register_func("vm.builtin.copy", lambda x: x + 1)
    replaced = rx.run(main, 1)
    rx.ir.remove_global_func("vm.builtin.copy")
    assert (replaced, rx.run(main, 1)) == (2, 1)
    with pytest.raises(rx.Error, match="comes with rx"):
        rx.ir.remove_global_func("vm.builtin.copy")
    with pytest.raises(rx.Error, match="did you mean `vm.builtin.shape_of`"):
        rx.get_global_func("vm.builtin.shape_off")


def test_two_caches_that_start_alike_stay_apart():
    create, first = "vm.builtin.attention_kv_cache_create", rx.const(np.zeros((0, 1), "int32"))

    @R.function
    def main():
        keys = R.call_pure_packed(create, first, R.shape([4, 1]), 0, sinfo_args=R.Object)
        values = R.call_pure_packed(create, first, R.shape([4, 1]), 0, sinfo_args=R.Object)
        return keys, values

    mod = rx.IRModule({"main": main})
    keys, values = rx.run(rx.transform.EliminateCommonSubexpr()(rx.transform.FoldConstant()(mod)))
    assert (held(call("append", keys, rows(1))), held(values)) == ([1], [])
