import threading

import pytest
from support.scripts import bindings, parse

import rx
from rx import tir
from rx.script import relax as R


@pytest.fixture
def x():
    return rx.Var("x", R.Tensor((tir.Var("n", "int64"), 4), "float32"))


def test_nested_calls_are_bound_in_order(x):
    bb = rx.BlockBuilder()
    with bb.function("f", [x]):
        with bb.dataflow():
            shared = R.exp(x)
            out = bb.emit_output(R.add(R.abs(shared), shared))
        bb.emit_func_output(R.tanh(out))
    expected = """
        with R.dataflow():
            a = R.exp(x)
            b = R.abs(a)
            c = R.add(b, a)
            R.output(c)
        d = R.tanh(c)
        return d
    """
    rx.assert_structural_equal(bb.finalize()["f"], parse(expected))
    assert [b.var.name_hint for b in bindings(bb.get()["f"])] == ["lv", "lv1", "gv", "gv1"]


def test_parameters_may_come_last(x):
    bb = rx.BlockBuilder()
    with bb.function("f"):
        bb.emit_func_output(bb.match_cast(x, x.struct_info), params=[x])
    assert bb.get()["f"].ret_struct_info == x.struct_info


def test_functions_nest_and_equal_private_ones_are_stored_once(x):
    bb = rx.BlockBuilder()
    with bb.function("main", [x]):
        for _ in range(2):
            y = rx.Var("y", R.Tensor((tir.Var("k", "int64"), 4), "float32"))
            with bb.function("inner", [y], private=True):
                inner = bb.emit_func_output(R.concat([y, y]))
        bb.emit_func_output(inner(x))
    n = x.struct_info.shape[0]
    assert [var.name_hint for var in bb.get().get_global_vars()] == ["inner", "main"]
    assert bb.get()["main"].ret_struct_info == R.Tensor((n * 2, 4), "float32")


def test_finalize_gives_public_functions_their_symbols():
    bb = rx.BlockBuilder()
    bb.add_func(parse("return x", decorator="@R.function(private=True)"), "f")
    bb.add_func(parse("return R.exp(x)"), "f")
    module = bb.finalize()
    assert module["f"].attrs["global_symbol"] == "f"
    assert len(module.functions) == 2


def test_a_cast_defines_sizes_only_inside_the_function():
    function = parse(
        """
        k, m = T.int64(), T.int64()
        a = R.match_cast(R.unique(x), R.Tensor((k,), "float32"))
        b = R.match_cast(x, R.Tensor((m, 4), "float32"))
        return a, R.concat([b, x])
        """
    )
    n = function.params[0].struct_info.shape[0]
    unique, joined = function.ret_struct_info.fields
    assert (unique, joined) == (R.Tensor(("?",), "float32"), R.Tensor((n * 2, 4), "float32"))


def test_misuse_is_explained_and_leaves_nothing_behind(x):
    bb = rx.BlockBuilder()
    with pytest.raises(RuntimeError, match="emit_func_output"), bb.function("f", [x]):
        bb.emit(x)
    with pytest.raises(RuntimeError, match="given twice"), bb.function("f", [x]):
        bb.emit_func_output(x, [x])
    with pytest.raises(rx.Error, match="no function is being built"):
        bb.emit(x)
    assert rx.BlockBuilder.current() is None


def test_each_thread_has_its_own_current_builder(x):
    seen, bb = [], rx.BlockBuilder()
    with bb.function("f", [x]):
        thread = threading.Thread(target=lambda: seen.append(rx.BlockBuilder.current()))
        thread.start()
        thread.join()
        seen.append(rx.BlockBuilder.current())
        bb.emit_func_output(x)
    assert seen == [None, bb]


def test_calls_outside_a_function_do_not_constrain_each_other():
    c, k = tir.Var("c", "int64"), tir.Var("k", "int64")
    bb, left = rx.BlockBuilder(), rx.Var("left", R.Tensor((2, c), "float32"))
    for rows in (k, k + 1):
        product = bb.normalize(R.matmul(left, rx.Var("right", R.Tensor((rows, 3), "float32"))))
        assert product.struct_info == R.Tensor((2, 3), "float32")


def test_dimensions_stay_short_when_symbolic_sizes_broadcast_again():
    params = 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")'
    once = parse("return x + y", params)
    often = parse("for _ in range(50):\n    x = x + y\nreturn x", params)
    rx.assert_structural_equal(once.struct_info, often.struct_info)
    assert often([1], []).shape == (0,)
