"""Ordinary Python inside a function, checked against NumPy doing the same."""

import numpy as np
import pytest
from support.scripts import MATRIX, assert_round_trips, bindings, parse

import rx
from rx.script import ir as I
from rx.script import relax as R
from rx.script import tir as T

X = np.arange(12, dtype="float32").reshape(3, 4) - 5
FLAGS = f'{MATRIX}, a: R.Tensor((), "bool"), b: R.Prim("bool")'


@pytest.mark.parametrize(
    "expression",
    [
        "2 * x - 1 + x / 4",
        "-x ** 2 // 3 % 5",
        "x @ x.T",
        "x == x[::-1]",
        "(x > 0) & (x != 3)",
        "x[1:, ::2, None]",
        "x[-1, ...]",
        "abs(x)[: x.shape[0] - 1]",
        "sum(x * k for k in range(4) if k % 2)",
        "x if x.ndim == 2 else None",
    ],
)
def test_expressions_mean_what_they_do_in_numpy(expression):
    function = parse(f"return {expression}")
    np.testing.assert_array_equal(function(X), eval(expression, {"x": X}), strict=True)
    assert_round_trips(function)


@pytest.mark.parametrize(
    "body",
    [
        "y = x\nfor k in range(3):\n    if k == 1:\n        continue\n    y = y + k\nreturn y",
        "if a:\n    return x\nelif b:\n    return x + 1\ny = x * 3\nreturn y",
        "if a:\n    if b:\n        return -x\n    x = x * 2\nreturn x + 1",
        "y = x\nif a:\n    y = y * 2\nreturn y",
        "if a:\n    p = x\n    q = x + 1\nelse:\n    q = x * 2\n    p = -x\nreturn p - q * 2",
        "for k in [1, 2]:\n    if b:\n        x = x * k\n    x = x + 1\nreturn x",
        "return x * 2 if b else x",
        "if a:\n    t = x * 2\n    y = t\nelse:\n    t = -x\n    y = t + 1\nt = y * 3\nreturn t",
        "parts = []\nfor k in range(2):\n    parts.append(x + k)\nfirst, *rest = parts\nreturn rest[0]",
    ],
)
@pytest.mark.parametrize(("a", "b"), [(False, False), (False, True), (True, False), (True, True)])
def test_control_flow_means_what_it_does_in_python(body, a, b):
    names = {}
    exec("def f(x, a, b):\n" + "".join(f"    {line}\n" for line in body.split("\n")), names)
    function = parse(body, FLAGS)
    np.testing.assert_array_equal(function(X, a, b), names["f"](X, a, b))
    assert_round_trips(function)


def test_a_shape_is_known_inside_a_nested_call():
    function = parse("return R.reshape(R.exp(x), (-1, 5))", 'x: R.Tensor((10, 2), "float32")')
    assert function.ret_struct_info == R.Tensor((4, 5), "float32")


def test_a_tuple_result_unpacks_at_once():
    function = parse("a, b = R.split(x, 2, axis=1)\na += b\nreturn a")
    assert [type(b.value) for b in bindings(function)[1:3]] == [rx.TupleGetItem] * 2
    np.testing.assert_array_equal(function(X), X[:, :2] + X[:, 2:])


def test_a_run_time_shape_may_leave_its_block():
    body = """
        with R.dataflow():
            s = R.tensor_to_shape(d)
            y = R.reshape(x, s)
            R.output({})
        return y
    """
    for outputs in ("s, y", "y"):
        function = parse(body.format(outputs), f'{MATRIX}, d: R.Tensor((2,), "int64")')
        assert function(X, np.array([2, 6])).shape == (2, 6)
        assert_round_trips(function)


def test_closures_helpers_and_docstrings():
    def factory(size, kind, scale):
        def centred(value):
            return value - R.mean(value)

        @R.function
        def f(x: R.Tensor((size,), kind)):
            """Only the annotation mentions `size` and `kind`."""
            return centred(x * scale)

        return f

    np.testing.assert_array_equal(factory(2, "float64", 2)(np.array([1.0, 3.0])), [-2, 2])


def test_macros_emit_their_statements_and_keep_their_names():
    offset = 1

    @R.macro
    def shifted(value, times=2):
        for _ in range(times):
            value = value + offset
        return value

    @R.function
    def f(x: R.Tensor(("n", 4), "float32")):
        offset = 100
        return shifted(x) + offset

    np.testing.assert_array_equal(f(X), X + 102)


def test_local_functions_capture_and_recurse():
    @R.function
    def power(x: R.Tensor((), "int64"), k: R.Tensor((), "int64")):
        @R.function
        def loop(k: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
            if k == 0:
                return R.const(1, "int64")
            return x * loop(k - 1)

        return loop(k)

    assert power(3, 4) == 81
    assert power(1, 3000) == 1
    assert_round_trips(power)


def test_a_function_from_outside_can_be_called():
    twice = parse("return x + x")
    np.testing.assert_array_equal(parse("return g(g(x))", g=twice)(X), X * 4)


def test_functions_of_a_module_call_each_other_in_any_order():
    @I.ir_module
    class Module:
        I.module_attrs({"level": 2})

        @R.function
        def main(x: R.Tensor(("n", 4), "float32")):
            cls = Module
            return cls.flat(R.call_tir(cls.double, (x,), R.Tensor(x.shape, "float32")))

        @R.function(private=True)
        def flat(v: R.Tensor(("a", "b"), "float32")):
            return R.flatten(v)

        @T.prim_func
        def double(a: T.handle, b: T.handle):
            rows = T.int64()
            A = T.match_buffer(a, (rows, 4))
            B = T.match_buffer(b, (rows, 4))
            for i, j in T.grid(rows, 4):
                with T.block("double"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    B[vi, vj] = A[vi, vj] * 2

    n = Module["main"].params[0].struct_info.shape[0]
    assert Module["main"].ret_struct_info == R.Tensor((n * 4,), "float32")
    assert Module.attrs["level"] == 2
    np.testing.assert_array_equal(rx.run(Module, X), X.ravel() * 2)
    assert_round_trips(Module)
