"""A kernel as a step in a tensor expression."""

import numpy as np
import pytest

import rx
from rx import te
from rx.script import tir as T


@T.prim_func
def reverse(a: T.handle, b: T.handle):
    n = T.int32()
    A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
    copy = T.sblock_alloc_buffer((n,))
    for i in range(n):
        copy[i] = A[i] * 2.0
    for i in range(n):
        B[i] = copy[n - 1 - i]


def test_one_kernel_twice():
    x = te.placeholder((te.var("m"),))
    once = te.extern_primfunc([x], reverse)
    kernel = te.create_prim_func([x, once + te.extern_primfunc([once], reverse)])
    assert rx.tir.analysis.verify_well_formed(kernel)
    rx.run(kernel, np.float32([1, 2, 3]), result := np.zeros(3, "float32"))
    assert result.tolist() == [10, 12, 14]


@pytest.mark.parametrize("shapes", [[(2, 2)], [(4,), (4,)]])
def test_given_buffers_must_fit_their_tensors(shapes):
    buffers = list(map(rx.tir.Buffer, shapes))
    with pytest.raises(rx.Error, match="dtypes and ranks"):
        te.extern((4,), [te.placeholder((4,))], lambda *_: 0, in_buffers=buffers)
