"""`PrimFunc.specialize`."""

import numpy as np
import pytest

import rx
from rx import tir
from rx.ir import assert_structural_equal
from rx.script import tir as T


@T.prim_func(private=True)
def scale(a: T.handle, b: T.handle, n: T.int32, factor: T.float32):
    m = T.int32()
    A, B = T.match_buffer(a, (m, n * 2)), T.match_buffer(b, (m, n))
    for i, j in T.grid(m, n):
        with T.sblock("scale"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj + (n - 1)] * factor


a, b, n, factor = scale.params


def test_sizes_and_scalars_become_constants():
    @T.prim_func(private=True)
    def expected(A: T.Buffer((3, 8)), B: T.Buffer((3, 4))):
        for i, j in T.grid(3, 4):
            with T.sblock("scale"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj + 3] * T.float32(2)

    assert len(scale.struct_info.params) == 4
    given = {a: tir.decl_buffer((3, 8)), b: tir.decl_buffer((3, 4)), factor: 2}
    special = scale.specialize(given)
    assert_structural_equal(special, expected)
    assert len(special.struct_info.params) == 2
    x, y = np.arange(24, dtype="float32").reshape(3, 8), np.zeros((3, 4), "float32")
    rx.run(special, x, y)
    np.testing.assert_array_equal(y, x[:, 3:7] * 2)
    assert scale.specialize({}) is scale


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({n: 2.5}, "int32, so it cannot be"),
        ({n: 2**40}, "does not fit"),
        ({n: 5, b: tir.decl_buffer((3, 4))}, "cannot be `4`, since it is `5`"),
        ({n: 5, a: tir.decl_buffer((3, 8))}, "cannot be `8`, since it is `10`"),
        ({b: tir.decl_buffer((3,))}, "rank 2"),
        ({b: tir.decl_buffer((3, 4), "int8")}, "not int8"),
        ({b: tir.decl_buffer((3, 4), strides=(8, 1))}, "cannot be `8`"),
        ({b: 3}, "takes a buffer"),
        ({tir.Var("k", "int32"): 3}, "no parameter"),
    ],
)
def test_values_that_do_not_fit_are_refused(given, message):
    with pytest.raises(rx.Error, match=message):
        scale.specialize(given)
