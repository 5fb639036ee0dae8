"""What the elementwise, creation, statistics, product and memory operators infer and reject."""

import numpy as np
import pytest

import rx
from rx import op
from rx.op import inspect, memory, vm
from rx.script import R, from_source

n, m = rx.tir.Var("n", "int64"), rx.tir.Var("m", "int64")
CPU, GPU = rx.VDevice("llvm"), rx.VDevice("cuda")
S = rx.Var("s", rx.ShapeStructInfo(ndim=2))
ONE, ZERO_POINT = rx.const(1.0), rx.const(0, "int8")
Tensor = rx.TensorStructInfo


def t(shape, dtype="float32", vdevice=None):
    return rx.Var("x", Tensor(shape, dtype, vdevice))


X, INTS, MASK = t((2, 3)), t((2, 3), "int32"), t((2, 3), "bool")
INFERRED = [
    (op.add(t((m, 3)), t((8, 3))), Tensor((8, 3))),
    (op.add(t(("?", 3)), t((4, 1, 1))), Tensor((4, "?", 3))),
    (op.add(X, t((3,), "")), Tensor((2, 3), "")),
    (op.add(X, t(None)), Tensor(None)),
    (op.add(X, t((3,), vdevice=CPU)), Tensor((2, 3), vdevice=CPU)),
    (op.less(t(S), t(S)), Tensor(S, "bool")),
    (op.isnan(t(S)), Tensor(S, "bool")),
    (op.where(t(S, "bool"), t(S), t(S)), Tensor(S)),
    (op.ewise_fma(t((n, "?")), t(None), t(("?", 3))), Tensor((n, 3))),
    (op.full(S, ONE), Tensor(S)),
    (op.zeros_like(t(S, vdevice=CPU), "int8"), Tensor(S, "int8", CPU)),
    (op.arange(1, n, 2), Tensor((n // 2,), "int64")),
    (op.arange(0, n - 9), Tensor((rx.tir.max(n - 9, 0),), "int64")),
    (op.arange(5, 1), Tensor((0,), "int64")),
    (op.eye_like(t(None)), Tensor(ndim=2)),
    (op.eye_like(t(S), dtype="int8"), Tensor(S, "int8")),
    (op.gather_elements(t((4, 3), vdevice=CPU), INTS), Tensor((2, 3), vdevice=CPU)),
    (op.sum(t(None)), Tensor(())),
    (op.mean(t(("?", 3, "?")), -1, keepdims=True), Tensor(("?", 3, 1))),
    (op.median(t((n, 3)), 1), rx.TupleStructInfo([Tensor((n,)), Tensor((n,), "int64")])),
    (op.cumsum(t((n, 3))), Tensor((n * 3,))),
    (op.cumsum(t(None), dtype="int32"), Tensor(None, "int32", ndim=1)),
    (op.matmul(t(("?", 1, n, "?")), t((5, 3, m))), Tensor(("?", 5, n, m))),
    (op.einsum([t(None), t((3, m))], "ij,jk"), Tensor(("?", m))),
    (op.einsum([t(None)], "...i->"), Tensor(())),
    (op.shape_of(t((n, "?"))), rx.ShapeStructInfo((n, "?"))),
    (op.tensor_to_shape(rx.const([4, -1], "int64")), rx.ShapeStructInfo((4, -1))),
    (op.to_vdevice(t(S, vdevice=CPU), GPU), Tensor(S, vdevice=GPU)),
    (inspect.tensor_stride_i(t((2, n, 4)), 0), rx.PrimStructInfo(value=n * 4)),
    (vm.alloc_tensor(X, 0, S, "int8"), Tensor(None, "int8", ndim=2)),
    (memory.view(X, dtype=rx.Var("dtype", rx.ObjectStructInfo())), Tensor((2, 3), "")),
]
# The built-in classes are those that TVM 0.25 raises, where it raises one.
REJECTED = [
    (op.exp(INTS), TypeError, "must be float, not int32"),
    (op.exp(S), TypeError, "must be a tensor"),
    (op.call_op("relax.exp", X, X), ValueError, "takes 1 operand"),
    (op.add(X, INTS), TypeError, "is float32, but .* is int32"),
    (op.add(X, t((2, 4))), ValueError, "3 against 4"),
    (op.add(t((2,), vdevice=CPU), t((2,), vdevice=GPU)), ValueError, "to_vdevice"),
    (op.clip(X, ONE, ONE), TypeError, "`min` must be a scalar"),
    (op.ewise_fma(X, X, t((1, 3))), ValueError, "2 and 1"),
    (op.where(X, X, X), TypeError, "must be bool"),
    (op.where(MASK, X, INTS), TypeError, "int32"),
    (op.full((2,), X), ValueError, "rank 0"),
    (op.full((2,), S), ValueError, "one number"),
    (op.eye(-1), ValueError, "at least 0"),
    (op.eye_like(t((2,))), ValueError, "rank 2"),
    (op.arange(0, 5, 0), ValueError, "cannot be 0"),
    (op.arange(float("inf")), ValueError, "finite"),
    (op.hamming_window(5, True, 0.5, 0.5, "int32"), TypeError, "floats"),
    (op.tril(t((2,))), ValueError, "rank 2 or more"),
    (op.tril(X, 0.5), TypeError, "must be int"),
    (op.quantize(X, t((3,)), ZERO_POINT, axis=0), ValueError, "has 3 elements"),
    (op.quantize(X, ONE, ZERO_POINT, out_dtype="float32"), TypeError, "out_dtype"),
    (op.dequantize(INTS, ONE, ONE), TypeError, "zero_point"),
    (op.sum(X, 2), ValueError, "out of range"),
    (op.sum(X, [1, -1]), ValueError, "twice"),
    (op.median(t((0, 3)), 0), ValueError, "is empty"),
    (op.cumsum(X, 2), ValueError, "out of range"),
    (op.matmul(X, X), ValueError, "3 and 2"),
    (op.matmul(ONE, X), ValueError, "rank 0"),
    (op.matmul(t((2, 2, 3)), t((3, 3, 4))), ValueError, "batches"),
    (op.outer(X, X), ValueError, "rank 1"),
    (op.einsum(X, "ij"), TypeError, "tuple"),
    (op.einsum([X], "ijk"), ValueError, "does not fit"),
    (op.einsum([X], "ii"), ValueError, "2 and 3"),
    (op.einsum([X], "ij->k"), ValueError, "in no input"),
    (op.einsum([X, X], "ij"), ValueError, "is for 1 operand"),
    (op.einsum([X, X], "ij,jk"), ValueError, "axis 'j'"),
    (op.assert_op(MASK), TypeError, "one boolean"),
    (op.tensor_to_shape(INTS), ValueError, "rank 1"),
    (inspect.tensor_shape_i(X, 2), ValueError, "out of range"),
    (memory.view(X, (7,)), ValueError, "ends at byte 28"),
    (memory.view(X, dtype=X), TypeError, "must be a dtype"),
    (memory.view(X, dtype="int4"), TypeError, "each int4 a byte"),
]


def ids(table):
    return [row[0].op.name for row in table]


@pytest.mark.parametrize(("call", "expected"), INFERRED, ids=ids(INFERRED))
def test_keeps_what_is_known(call, expected):
    rx.assert_structural_equal(rx.BlockBuilder().normalize(call).struct_info, expected)


@pytest.mark.parametrize(("call", "builtin", "message"), REJECTED, ids=ids(REJECTED))
def test_rejects_a_mistake_under_the_operators_name(call, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        rx.BlockBuilder().normalize(call)
    assert str(caught.value).startswith(call.op.name.replace("relax.", "R."))


def test_a_fraction_does_not_silently_become_an_integer():
    with pytest.raises(rx.KindError, match="astype"):
        op.multiply(INTS, 0.5)


@pytest.mark.parametrize("lower", [False, True])
def test_a_broadcast_left_open_is_checked_when_it_runs(lower):
    @R.function
    def main(x: R.Tensor(("m", 3), "float32"), y: R.Tensor((8, 3), "float32")):
        return R.add(x, y)

    module = rx.IRModule({"main": main})
    module = rx.transform.LegalizeOps()(module) if lower else module
    y = np.ones((8, 3), "float32")
    np.testing.assert_array_equal(rx.run(module, y[:1], y), y * 2)
    with pytest.raises(rx.Error, match="R.add"):
        rx.run(module, y[:2], y)


def test_print_and_assert_fill_in_their_format(capsys):
    @R.function(pure=False)
    def main(x: R.Tensor((), "int32")):
        R.print(x, (x, R.shape([2])), format="{} in {}")
        R.assert_op(x > 0, x, format="{} is not positive")
        return x

    assert rx.run(main, np.array(4, "int32")) == 4
    assert capsys.readouterr().out == "4 in (4, (2,))\n"
    with pytest.raises(AssertionError, match="-1 is not positive"):
        rx.run(main, np.array(-1, "int32"))


def test_a_write_to_a_view_reaches_its_tensor_or_is_an_error():
    rx.register_func("rules.fill", lambda x: (np.asarray(x).fill(7), x)[1], override=True)

    @R.function
    def main(x: R.Tensor((2, 2), "float32")):
        first = R.memory.view(x, R.shape([1]))
        filled = R.call_inplace_packed(
            "rules.fill", first, inplace_indices=0, sinfo_args=R.Tensor((1,), "float32")
        )
        return x

    assert rx.run(main, np.zeros((2, 2), "float32")).tolist() == [[7, 0], [0, 0]]
    with pytest.raises(rx.RunError, match="needs a contiguous array"):
        rx.run(main, np.zeros((2, 2), "float32").T)


def test_a_view_cannot_read_past_its_tensor():
    @R.function
    def main(x: R.Tensor(dtype="float32"), offset: R.Prim("int64")):
        return R.memory.view(x, R.shape([2]), None, offset)

    x = np.arange(4, dtype="float32")
    np.testing.assert_array_equal(rx.run(main, x, 8), x[2:])
    with pytest.raises(rx.RunError, match="does not fit in 16 bytes"):
        rx.run(main, x, 12)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("R.tril(x, R.prim_value(1))", "R.tril(x, 1)"),
        ('R.zeros_like(x, dtype="void")', "R.zeros_like(x, dtype=None)"),
        ('R.matmul(x, x, out_dtype="void")', "R.matmul(x, x, out_dtype=None)"),
        ("R.clip(x, R.prim_value(0), R.prim_value(T.float64(6)))", "R.clip(x, 0, T.float64(6))"),
    ],
)
def test_the_spellings_of_tvm_0_25_and_0_27_are_one_call(older, newer):
    source = '@R.function\ndef f(x: R.Tensor((3, 3), "float32")):\n    return {}\n'
    rx.assert_structural_equal(from_source(source.format(older)), from_source(source.format(newer)))


def test_attributes_compare_with_lists_and_tuples():
    attrs = op.nn.conv1d(t((1, 2, 5)), t((3, 2, 1)), padding=1).attrs
    assert attrs.padding == [1, 1]
    assert attrs.padding == (1, 1)
    assert attrs.padding != [1, 2]
    assert attrs.out_dtype == ""
