"""The shape rules of slicing, joining and gathering, and NumPy's indexing on expressions."""

import itertools
import random

import numpy as np
import pytest
from support.operators import assert_describes

import rx
from rx.arith import evaluate
from rx.core._builder import known_struct_info as infer
from rx.script import R, T, from_source

END = 2**63 - 1
n, m = rx.tir.Var("n", "int64"), rx.tir.Var("m", "int64")


def tensor(*dims, dtype="float32"):
    return rx.Var("x", rx.TensorStructInfo(dims, dtype))


def indices(*dims):
    return tensor(*dims, dtype="int64")


def function_of(build, *params):
    builder = rx.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(build(builder, *params)))
    return builder.get()["main"]


BOUNDS = [None, 0, 2, -1, -3, END, -END, n - 2, n // 2, m, -m]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_slice_has_pythons_length_at_every_size(step):
    for begin, end in itertools.product(BOUNDS, repeat=2):
        (length,) = infer(tensor(n)[begin:end:step]).dims
        for sizes in ({n: a, m: b} for a in range(6) for b in (0, 1, 4)):
            bounds = (
                evaluate(b, sizes) if isinstance(b, rx.tir.PrimExpr) else b for b in (begin, end)
            )
            expected = len(range(sizes[n])[slice(*bounds, step)])
            assert evaluate(length, sizes) == expected, (begin, end, sizes)


@pytest.mark.parametrize(
    ("step", "repeats", "expected"),
    [
        (lambda x, y: x[1:-1], 1000, rx.tir.max(n - 2000, 0)),
        (lambda x, y: x[1:], 100, rx.tir.max(n - 100, 0)),
        (lambda x, y: x[-50:], 100, rx.tir.min(n, 50)),
        (lambda x, y: x[::2], 5, (n + 31) // 32),
        (lambda x, y: R.concat([x, y]), 1000, n + 1000 * m),
        (lambda x, y: R.concat([y, x, y])[m:], 100, n + 100 * m),
        (lambda x, y: R.concat([x[:3], x[3:]])[::-1], 100, n),
        (lambda x, y: R.concat(R.split(x, 3)), 100, n),
    ],
)
def test_dimensions_stay_short(step, repeats, expected):
    def build(builder, x, y):
        for _ in range(repeats):
            x = builder.emit(step(x, y))
        return x

    result = function_of(build, tensor(n), tensor(m)).ret_struct_info
    rx.assert_structural_equal(result, rx.TensorStructInfo([expected]))


@pytest.mark.parametrize(
    ("build", "dims"),
    [
        (lambda: R.reshape(R.exp(tensor(10, 2)), (-1, 5)), (4, 5)),
        (lambda: R.reshape(tensor(n, m, 6), (0, -1, 2)), (n, 3 * m, 2)),
        (lambda: R.reshape(tensor(0, 2, 3), (0, -1)), (0, 6)),
        (lambda: R.reshape(tensor("?", 6), (-1, 2)), ("?", 2)),
        (lambda: R.squeeze(tensor(1, 4, n), [0, 1, 2]), (4,)),
        (lambda: R.squeeze(tensor(1, n + 2)), (n + 2,)),
        (lambda: R.concat([tensor("?", 3), tensor(n, "?")], 1), (n, "?")),
        (lambda: R.split(tensor(3 * n), 3)[2], (n,)),
        (lambda: R.topk(tensor(n, 4), 9)[0], (n, 4)),
        (lambda: R.unique(tensor(n, 4), axis=0), ("?", 4)),
        (lambda: R.nonzero(tensor(n, 4)), (2, "?")),
        (lambda: R.strided_slice(tensor(n), [0], [1], [m], assume_inbound=True), (m - 1,)),
        (lambda: R.strided_slice(tensor(n), [0], [1], [3]), (T.min(n, 3) - T.min(n, 1),)),
    ],
)
def test_what_can_be_known_is(build, dims):
    rx.assert_structural_equal(rx.ShapeStructInfo(infer(build()).dims), rx.ShapeStructInfo(dims))


def test_a_formula_that_would_grow_without_end_becomes_unknown():
    x = tensor(n)
    for _ in range(20):
        x = x[:-m]
        assert len(str(infer(x))) < 2000


def test_an_unchanged_shape_stays_in_its_variable():
    x = rx.Var("x", rx.TensorStructInfo(rx.Var("s", rx.ShapeStructInfo(ndim=2))))
    calls = R.permute_dims(x, [0, 1]), R.expand_dims(x, []), R.concat([x]), R.tile(x, 1), R.sort(x)
    assert all(infer(call).shape is x.struct_info.shape for call in calls)


def test_shapes_pass_through_tensors_as_exporters_compute_them():
    @R.function
    def main(x: R.Tensor(("b", "s", 8), "float32")):
        sizes = R.shape_to_tensor(R.shape_of(x))
        lead, _ = R.split(sizes, [1])
        rows = R.expand_dims(R.take(sizes, R.const(-2, "int64")), 0)
        target = R.concat([R.stack([R.squeeze(rows)]), lead, R.const([-1, 2], "int64")])
        y = R.reshape(x, R.tensor_to_shape(target))
        ones = R.const([1, 1, 1], "int64")
        return y, R.dynamic_strided_slice(x, ones, sizes[::-1][::-1], ones)

    b, s, _ = main.params[0].struct_info.dims
    expected = (s, b, 4, 2), (T.max(b - 1, 0), T.max(s - 1, 0), 7)
    for field, dims in zip(main.ret_struct_info.fields, expected, strict=True):
        rx.assert_structural_equal(field, rx.TensorStructInfo(dims))
    assert [y.shape for y in main(np.zeros((2, 3, 8), "float32"))] == [(3, 2, 4, 2), (1, 2, 7)]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: R.reshape(tensor(4, 6), (5, -1)), ValueError, "24 elements"),
        (lambda: R.reshape(tensor(n, 4), (n, 8)), ValueError, "elements"),
        (lambda: R.reshape(tensor(4, 6), (-1, -1)), ValueError, "single -1"),
        (lambda: R.reshape(tensor(4), (4, 0)), IndexError, "to copy"),
        (lambda: R.reshape(tensor(4), 4), TypeError, "shape"),
        (lambda: R.permute_dims(tensor(2, 3), [0, -2]), ValueError, "each axis"),
        (lambda: R.expand_dims(tensor(2), [0, -3]), ValueError, "twice"),
        (lambda: R.squeeze(tensor(n + 2), 0), ValueError, "squeezed"),
        (lambda: R.broadcast_to(tensor(2), (3,)), ValueError, "does not broadcast"),
        (lambda: R.collapse_sum_to(tensor(n), (m,)), ValueError, "kept or summed"),
        (lambda: R.layout_transform(indices(2), lambda i: (i,), 0.5), TypeError, "pad_value"),
        (lambda: R.concat([]), ValueError, "empty"),
        (lambda: R.concat([tensor(n, 2), tensor(n + 1, 2)], 1), ValueError, r"n and n \+ 1"),
        (lambda: R.concat([tensor(2), indices(2)]), TypeError, "int64"),
        (lambda: R.split(tensor(4), 0), ValueError, "0 sections"),
        (lambda: R.split(tensor(4), [n]), TypeError, "strided_slice"),
        (lambda: R.tile(tensor(4), [-1]), ValueError, "negative"),
        (lambda: R.take(tensor(3, 2), indices(2)), ValueError, "axis"),
        (lambda: R.take(tensor(3), tensor(2)), TypeError, "int"),
        (lambda: R.take(tensor(3), 3), ValueError, "out of range"),
        (lambda: R.strided_slice(tensor(3), [0], [0], [1], [0]), ValueError, "step"),
        (lambda: R.strided_slice(tensor(3), [0], [0, 1], [1]), ValueError, "2 entries"),
        (lambda: R.gather_nd(tensor(3), indices(2, 2)), ValueError, "2 axes"),
        (lambda: R.scatter_nd(tensor(3, 2), indices(4, 1), tensor(4, 3)), ValueError, "2 and 3"),
        (lambda: R.argmax(tensor(0)), ValueError, "no element"),
        (lambda: tensor(3)[0, 0], IndexError, "rank 1"),
        (lambda: tensor(3)[1.5], TypeError, "cannot index"),
        (lambda: tensor(3)[tensor(2, dtype="bool")], ValueError, "mask"),
    ],
)
def test_mistakes(build, error, message):
    with pytest.raises(error, match=message) as caught:
        infer(build())
    assert isinstance(caught.value, rx.Error)


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize(
    "build",
    [
        lambda x, i: R.take(x, i, 0),
        lambda x, i: R.index_tensor(x, [i]),
        lambda x, i: R.index_put(x, [i], x[:1]),
        R.gather_elements,
        R.gather_nd,
        lambda x, i: R.scatter_elements(x, i, x[:1]),
        lambda x, i: R.scatter_nd(x, i, x[0]),
    ],
)
def test_an_index_out_of_range_is_an_error(build, index):
    main = function_of(lambda _, x, i: build(x, i), tensor(3), indices(1))
    with pytest.raises(IndexError, match=f"index {index} is out of range"):
        main(np.zeros(3, "float32"), np.array([index]))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: R.squeeze(x, 0),
        lambda x: R.topk(x, 3),
        lambda x: R.strided_slice(x, [0], [0], [3], assume_inbound=True),
    ],
)
def test_a_size_that_inference_relied_on_is_checked(build):
    with pytest.raises(rx.ShapeError):
        function_of(lambda _, x: build(x), tensor(n))(np.zeros(2, "float32"))


def test_subscripts_mean_what_they_do_in_numpy():
    rng = random.Random(0)
    array = np.arange(81, dtype="float32").reshape(3, 3, 3, 3)
    items = [0, -1, None, ..., np.s_[:], np.s_[1:], np.s_[::-2], np.s_[-2:9], [2, -3]]
    items += [np.array([[1], [0]]), np.array([True, False, True]), array[0, 0] % 5 == 0]
    compared = 0
    for _ in range(200):
        index = tuple(rng.choices(items, k=rng.randint(0, 4)))
        try:
            expected = array[index]
        except IndexError:
            continue
        main = function_of(lambda _, x, index=index: x[index], tensor(n, 3, m, "?"))
        np.testing.assert_array_equal(main(array), expected, str(index), strict=True)
        assert_describes(main.ret_struct_info, expected, {n: 3, m: 3})
        rx.assert_structural_equal(from_source(main.script()), main)
        compared += 1
    assert compared > 150


def test_attributes_are_python_values_where_they_are_known():
    x = tensor(2, n, 3)
    assert (x.shape[::2], x.ndim, x.dtype, x.strides[1:]) == ((2, 3), 3, "float32", (3, 1))
    assert x.shape[1] is n

    @R.function
    def main(x: R.Tensor(("?", 4)), y: R.Tensor, axis: R.Prim("int64")):
        rows, columns = x.shape
        flipped = R.reshape(x, (columns, rows))
        return flipped, R.zeros(x.shape, "int8"), y.ndim, y.shape[axis], y.dtype.bits, y.strides[0]

    flipped, zeros, *scalars = main(np.zeros((3, 4), "float32"), np.zeros((5, 6), "int16"), 1)
    assert (flipped.shape, zeros.shape, scalars) == ((4, 3), (3, 4), [2, 6, 16, 6])
