import numpy as np
import pytest
from support.scripts import MATRIX, assert_round_trips, parse

import rx

X = np.arange(12, dtype="float32").reshape(3, 4)
IMPURE = "@R.function(pure=False)"
SAME = 'R.Tensor((n, 4), "float32")'


@rx.register_func("tests.negate")
def negate(x):
    return -x


@rx.register_func("tests.negate_into")
def negate_into(x, out):
    out.copyfrom(-x.numpy())
    return out


rx.register_func("tests.negate_with_context", lambda context, x: -x)


def test_results_are_arrays_tuples_and_shapes():
    array, (shape, scalar) = parse("return R.const([1, 2]), (R.shape_of(x), n + 1)")(X)
    assert type(array) is np.ndarray
    assert array.flags.writeable
    assert (shape, scalar) == ((3, 4), 4)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((X, X[:2]), r"dimension 0 of `y` is 2, but must be n = 3\nnote: .*dimension 0 of `x`"),
        ((X[:, :3], X), "dimension 1 of `x` is 3, but must be 4"),
        ((X.astype("float64"), X), "`x` is float64, but must be float32"),
        ((X[0], X), "rank of `x` is 1"),
        (("text", X), "`x` must be a tensor"),
        ((X,), r"takes 2 arguments \(x, y\)"),
    ],
)
def test_arguments_are_checked(args, message):
    with pytest.raises(rx.Error, match=message):
        parse("return x + y", f"{MATRIX}, {MATRIX.replace('x:', 'y:')}")(*args)


@pytest.mark.parametrize(
    "body",
    [
        'y = R.match_cast(u, R.Tensor((n, 4), "float32"))\nreturn y',
        'y: R.Tensor((n, 4), "float32") = R.exp(u)\nreturn y',
        "y = R.concat([x, u], axis=1)\nreturn y",
    ],
)
def test_what_inference_left_open_is_checked_at_its_line(body):
    function = parse(body, f'{MATRIX}, u: R.Tensor(ndim=2, dtype="float32")')
    assert len(function(X, X)) == 3
    with pytest.raises(ValueError, match=r"(?s)2.*3|3.*2") as caught:
        function(X, X[:2])
    assert caught.value.span.line == 3


@pytest.mark.parametrize(
    "call",
    [
        f'R.call_packed("tests.negate", x, sinfo_args={SAME})',
        f'R.call_pure_packed("tests.negate", x, sinfo_args={SAME})',
        f'R.call_dps_packed("tests.negate_into", x, {SAME})',
        f'R.call_py_func("tests.negate", x, {SAME})',
        f'R.call_builtin_with_ctx("tests.negate_with_context", x, sinfo_args={SAME})',
        f'R.call_inplace_packed("tests.negate_into", x, x + 1, inplace_indices=1, sinfo_args={SAME})',
    ],
)
def test_registered_functions_are_reached(call):
    function = parse(f"return {call}", decorator=IMPURE)
    np.testing.assert_array_equal(function(X), -X)
    assert_round_trips(function)


def test_a_registered_function_must_keep_its_promise():
    function = parse('return R.call_pure_packed("tests.negate", x, sinfo_args=R.Tensor((2, 4)))')
    with pytest.raises(rx.RunError, match="is 3, but must be 2"):
        function(X)
    with pytest.raises(rx.Error, match="did you mean `tests.negate`"):
        parse('return R.call_pure_packed("tests.negat", x)')(X)


KERNELS = """
@I.ir_module
class Module:
    @T.prim_func
    def add_size(a: T.handle, b: T.handle, size: T.int64):
        n = T.int64()
        A = T.match_buffer(a, (n, 4))
        B = T.match_buffer(b, (n, 4))
        for i, j in T.grid(n, 4):
            B[i, j] = A[i, j] + T.Cast("float32", size)

    @R.function
    def plus(a: R.Tensor, b: R.Tensor):
        return a + b

    @R.function(pure=False)
    def main(x: R.Tensor(("n", 4), "float32")):
        out = R.Tensor((n, 4), "float32")
        three = R.make_closure(Module.plus, (R.const(3.0),))
        return {}
"""


@pytest.mark.parametrize(
    "call",
    [
        "R.call_tir(Module.add_size, x, out, tir_vars=[n])",
        "R.call_tir_inplace(Module.add_size, (x, x * 2), 1, out, tir_vars=[n])",
        'R.call_tir_with_grad(Module.add_size, x, out, "gradient", tir_vars=[n])',
        "R.invoke_closure(three, (x,), out)",
        "R.invoke_pure_closure(three, (x,), out)",
    ],
)
def test_kernels_and_closures_are_called(call):
    module = rx.script.from_source(KERNELS.format(call))
    np.testing.assert_array_equal(rx.run(module, X), X + 3)
    np.testing.assert_array_equal(rx.run(module, X, X, entry="plus"), X * 2)
    assert_round_trips(module)
