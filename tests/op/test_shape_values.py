import numpy as np
import pytest
from support.scripts import parse

import rx
from rx.core._builder import known_struct_info
from rx.script import R, T

n = rx.tir.Var("n", "int64")


def infer(expr):
    return known_struct_info(expr)


def tensor(*dims, dtype="int32"):
    return rx.Var("x", rx.TensorStructInfo(dims, dtype))


def shape(*dims):
    return rx.Var("s", rx.ShapeStructInfo(dims))


def test_tile_by_a_partly_unknown_constant():
    @R.function(private=True)
    def before(x: R.Tensor((2, 3, "?"), "int32")):
        multiples = R.const_shape([2, -1, 5])
        y = R.tile(x, multiples)
        return y

    @R.function(private=True)
    def expected(x: R.Tensor((2, 3, "?"), "int32")) -> R.Tensor((4, "?", "?"), "int32"):
        multiples: R.Shape([2, "?", 5]) = R.const_shape([2, -1, 5])
        y: R.Tensor((4, "?", "?"), "int32") = R.tile(x, multiples)
        return y

    rx.assert_structural_equal(before, expected)
    rx.assert_structural_equal(rx.script.from_source(before.script()), before)
    with pytest.raises(rx.RunError, match=r"extent 1 of \[2, -1, 5\] is still unknown"):
        before(np.zeros((2, 3, 1), "int32"))


def test_tile_by_computed_multiples():
    @R.function(private=True)
    def before(x: R.Tensor((1, 2, 3), "float32")):
        size = R.mul_shape(R.mul_shape(R.dim(x, 0), R.dim(x, 1)), R.dim(x, 2))
        multiples = R.concat_shape(size, R.const_shape([1, 1]))
        y = R.tile(R.const([[[0.5]]]), multiples)
        return y

    @R.function(private=True)
    def expected(x: R.Tensor((1, 2, 3), "float32")) -> R.Tensor((6, 1, 1), "float32"):
        size: R.Shape([6]) = R.mul_shape(R.mul_shape(R.dim(x, 0), R.dim(x, 1)), R.dim(x, 2))
        multiples: R.Shape([6, 1, 1]) = R.concat_shape(size, R.const_shape([1, 1]))
        y: R.Tensor((6, 1, 1), "float32") = R.tile(R.const([[[0.5]]]), multiples)
        return y

    rx.assert_structural_equal(before, expected)
    np.testing.assert_equal(before(np.zeros((1, 2, 3), "float32")), np.full((6, 1, 1), 0.5))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: R.tile(tensor(2, 3), shape("?", "?")), R.Tensor(None, "int32", ndim=2)),
        (
            lambda: R.tile(rx.Var("x", R.Tensor(None, "int8")), shape(2, 3)),
            R.Tensor(None, "int8", ndim=2),
        ),
        (lambda: R.tile(tensor(n, 3), R.shape([n, 2])), R.Tensor((n * n, 6), "int32")),
        (lambda: R.add_shape(shape(n, "?"), (1, 2)), R.Shape([n + 1, "?"])),
        (lambda: R.sub_shape(shape(n + 3, 4), shape(n, 4)), R.Shape([3, 0])),
        (lambda: R.mul_shape(shape("?", "?"), (0, 2)), R.Shape([0, "?"])),
        (lambda: R.div_floor_shape(shape(4 * n + 1, 7), (2, 2)), R.Shape([2 * n, 3])),
        (lambda: R.div_ceil_shape(shape(4 * n + 1, 7), (2, 2)), R.Shape([2 * n + 1, 4])),
        (lambda: R.add_shape(rx.Var("s", R.Shape()), (1, 2)), R.Shape(ndim=2)),
        (lambda: R.concat_shape(shape(n), shape(), shape("?", 2)), R.Shape([n, "?", 2])),
        (lambda: R.get_extent(shape(2, n), -1), R.Prim(value=n)),
        (lambda: R.get_extent(shape(2, "?"), 1), R.Prim("int64")),
        (lambda: R.from_extents(rx.Var("k", R.Prim("int64")), n, 4), R.Shape(["?", n, 4])),
        (
            lambda: R.value_of(R.with_shape(tensor("?", 4), shape(n, "?"))),
            R.Tensor((n, 4), "int32"),
        ),
        (lambda: R.shape_of(R.with_shape(tensor("?", 4), shape(n, "?"))), R.Shape([n, 4])),
        (lambda: R.zeros(R.const_shape([2, -1]), "int32"), R.Tensor((2, "?"), "int32")),
        (lambda: R.reshape(tensor(n, 4), R.const_shape([2, -1])), R.Tensor((2, "?"), "int32")),
        (lambda: R.broadcast_to(tensor(1), R.dim(tensor(3, n), 1)), R.Tensor((n,), "int32")),
    ],
)
def test_known_extents_flow(build, expected):
    rx.assert_structural_equal(infer(build()), expected.asobject())


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: R.tile(tensor(2, 3), shape(1, 2, 3)), ValueError, "rank 2.*rank 3"),
        (lambda: R.add_shape(shape(1), shape(1, 2)), ValueError, "rank 1.*rank 2"),
        (lambda: R.sub_shape(shape(n), shape(n + 1)), ValueError, "negative"),
        (lambda: R.div_floor_shape(shape(n), (0,)), ValueError, "cannot divide"),
        (lambda: R.const_shape([-2]), ValueError, "negative"),
        (lambda: R.dim(tensor(2), 1), ValueError, "axis 1"),
        (lambda: R.get_extent(shape(2), 1), ValueError, "no extent 1"),
        (lambda: R.from_extents(1.5), TypeError, "must be int"),
        (lambda: R.with_shape(tensor(n, 4), (n + 1, 4)), ValueError, r"n and n \+ 1"),
        (lambda: R.with_shape(tensor(n, 4), (n,)), ValueError, "rank 2.*rank 1"),
        (lambda: R.value_of(tensor(2)), TypeError, "pair"),
        (lambda: R.value_of((tensor(2), tensor(2))), TypeError, "paired"),
    ],
)
def test_mistakes(build, error, message):
    with pytest.raises(error, match=message):
        infer(build())


def test_scalar_arithmetic_keeps_values_and_runs():
    @R.function
    def main(x: R.Tensor(("n", 6), "float32"), axis: R.Prim("int64")):
        n = T.int64()
        s = R.shape_of(x)
        a, b = R.get_extent(s, 0), R.get_extent(s, 1)
        known = R.from_extents(a + 1, 2 * a * b, (a * b + 1) // 2, (2 * a + 1) % 2, b - 2, n + a)
        return known, R.zeros((R.get_extent(s, axis) % 4, a), "int8")

    size = main.params[0].struct_info.dims[0]
    expected = (
        R.Shape([size + 1, 12 * size, 3 * size, 1, 4, 2 * size]),
        R.Tensor(("?", size), "int8"),
    )
    rx.assert_structural_equal(main.ret_struct_info, R.Tuple(*expected).asobject())
    rx.assert_structural_equal(rx.script.from_source(main.script()), main)
    known, zeros = main(np.zeros((5, 6), "float32"), 1)
    assert (known, zeros.shape) == ((6, 60, 15, 1, 4, 10), (2, 5))
    with pytest.raises(ValueError, match="no extent 2"):
        main(np.zeros((5, 6), "float32"), 2)


def test_a_false_shape_is_an_error_at_its_line_when_it_runs():
    @R.function
    def main(x: R.Tensor(("?",), "float32"), s: R.Shape(ndim=1)):
        paired = R.with_shape(x, s)
        return R.value_of(paired), R.shape_of(paired)

    assert main(np.zeros(3, "float32"), (3,))[1] == (3,)
    with pytest.raises(ValueError, match=r"(?s)3 and 4.*paired = R.with_shape"):
        main(np.zeros(3, "float32"), (4,))


@pytest.mark.parametrize(("compared", "is_known"), [(-1, True), (3, False)])
def test_a_choice_between_sizes_is_followed_if_it_is_certain(compared, is_known):
    body = f"""
        sizes = R.concat([R.shape_to_tensor(R.shape_of(x)), R.const([-1], "int64")])
        chosen = R.where(R.equal(sizes, {compared}), R.const(1, "int64"), sizes)
        return R.ones(R.tensor_to_shape(chosen), "int8")
    """
    function = parse(body)
    n = function.params[0].struct_info.dims[0]
    assert function.ret_struct_info == R.Tensor((n, 4, 1) if is_known else ["?"] * 3, "int8")
