import pytest

import rx
from rx import analysis, tir
from rx.script import relax as R

n, m = tir.Var("n", "int64"), tir.Var("m", "int64")
L0, L1, L2, PASS = analysis.BaseCheckResult


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: rx.TensorStructInfo([1, 2], ndim=2), ValueError),
        (lambda: rx.TensorStructInfo(ndim=-2), ValueError),
        (lambda: rx.TensorStructInfo([tir.Var("i", "int32")]), TypeError),
        (lambda: rx.TensorStructInfo([-1]), ValueError),
        (lambda: rx.TensorStructInfo(rx.Var("x", R.Tensor())), TypeError),
        (lambda: rx.ShapeStructInfo([1.5]), TypeError),
        (lambda: rx.PrimStructInfo("float32", value=n), TypeError),
        (lambda: rx.FuncStructInfo.opaque_func(ret=R.Object, derive_func="f"), ValueError),
    ],
)
def test_invariants_are_kept(make, error):
    with pytest.raises(error) as caught:
        make()
    assert isinstance(caught.value, rx.Error)


def test_dimensions_may_be_unknown_one_by_one():
    sinfo = R.Tensor((4, "?"), "int32")
    assert (sinfo.shape, sinfo.ndim, sinfo.dims[0].value, sinfo.dims[1]) == (None, 2, 4, None)
    assert R.Tensor(("?", "?"), "int32") == R.Tensor(ndim=2, dtype="int32")


def test_a_shape_variable_gives_its_dimensions():
    shape = rx.Var("s", R.Shape([n, 3]))
    sinfo = rx.TensorStructInfo(shape)
    assert sinfo.shape is shape
    assert sinfo.dims == shape.struct_info.dims


@pytest.mark.parametrize(
    ("base", "derived", "result"),
    [
        (R.Object, R.Tensor((n,)), PASS),
        (R.Tensor((n * 2, "?")), R.Tensor((n + n, 3), "int8"), PASS),
        (R.Tensor((n,)), R.Tensor((m,)), L2),
        (R.Tensor((n,)), R.Tensor(ndim=1), L2),
        (R.Tensor(ndim=1), R.Tensor(), L1),
        (R.Tensor(dtype="int8"), R.Tensor(), L1),
        (R.Shape(), R.Object, L1),
        (R.Tensor((2,)), R.Tensor((3,)), L0),
        (R.Tensor(), R.Shape(), L0),
        (R.Tuple(R.Object), R.Tuple(), L0),
        (R.Prim("int64"), R.Prim(value=n), PASS),
        (R.Callable([R.Shape([n])], R.Shape([n])), R.Callable([R.Shape([m])], R.Shape([m])), PASS),
        (R.Callable([], R.Object), R.Callable([], R.Object, purity=False), L0),
    ],
)
def test_base_check(base, derived, result):
    assert analysis.struct_info_base_check(base, derived) == result


@pytest.mark.parametrize(
    ("a", "b", "ancestor"),
    [
        (R.Tensor((n, 4), "int8"), R.Tensor((m, 4), "int8"), R.Tensor(("?", 4), "int8")),
        (R.Tensor((n,), "int8"), R.Tensor((n, 1), "bool"), R.Tensor()),
        (R.Tuple(R.Shape([1])), R.Tuple(R.Tensor()), R.Tuple(R.Object)),
        (R.Prim(value=1), R.Prim(value=2), R.Prim("int64")),
    ],
)
def test_least_common_ancestor(a, b, ancestor):
    assert analysis.struct_info_lca(a, b) == analysis.struct_info_lca(b, a) == ancestor


def test_erasing_keeps_what_is_defined():
    erased = analysis.erase_to_well_defined(R.Tensor((n + 1, m, 3)), {n: 4})
    assert erased == R.Tensor((5, "?", 3))


def test_static_types_drop_dimensions():
    static = analysis.get_static_type(R.Tuple(R.Tensor((n, 2), "int8"), R.Shape([m])))
    assert static == rx.TupleType([rx.TensorType(2, "int8"), rx.ShapeType(1)])
