import numpy as np
import pytest
from support.lowering import check_te, floats

import rx
from rx import te, tir
from rx.script import tir as T


def test_stages_become_blocks():
    n = te.var("n")
    a, k = te.placeholder((n, 8), name="a"), te.reduce_axis((2, 8), "k")
    total = te.compute((n,), lambda i: te.sum(a[i][k], axis=k), name="total")
    plus, twice = te.compute((n,), lambda i: (total[i] + 1, total[i] * 2), name="out")

    @T.prim_func
    def main(var_a: T.handle, var_plus: T.handle, var_twice: T.handle):
        T.func_attr({"tirx.noalias": True})
        n = T.int32()
        a = T.match_buffer(var_a, (n, 8))
        plus = T.match_buffer(var_plus, (n,))
        twice = T.match_buffer(var_twice, (n,))
        total = T.sblock_alloc_buffer((n,))
        for i in range(n):
            for k in range(2, 8):
                with T.sblock("total"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        total[vi] = 0.0
                    total[vi] = total[vi] + a[vi, vk]
        for i in range(n):
            with T.sblock("out_v0"):
                vi = T.axis.spatial(n, i)
                plus[vi] = total[vi] + 1
            with T.sblock("out_v1"):
                vi = T.axis.spatial(n, i)
                twice[vi] = total[vi] * 2

    rx.assert_structural_equal(te.create_prim_func([a, plus, twice]), main)
    rx.assert_structural_equal(te.create_prim_func([a, plus, twice]).body, main.body)


def test_index_dtype_override():
    def kernel(size, **options):
        a = te.placeholder((size,))
        b = te.compute((size,), lambda i: te.if_then_else(i > 0, a[i - 1], a[0]))
        return te.create_prim_func([a, b], **options)

    wide = kernel(tir.IntImm("int64", 4), index_dtype_override="int64")
    rx.assert_structural_equal(kernel(4, index_dtype_override="int64"), wide)
    assert not rx.structural_equal(kernel(4), wide)


def test_a_reducer_of_two_values():
    extremes = te.comm_reducer(
        lambda x, y: (te.min(x[0], y[0]), te.max(x[1], y[1])),
        lambda low, high: (te.max_value(low), te.min_value(high)),
    )

    def spread(a):
        k = te.reduce_axis((0, a.shape[1]))
        return te.compute(a.shape[:1], lambda i: extremes((a[i, k], a[i, k]), axis=k))

    data = floats(3, 5)
    check_te(spread, (data.min(1), data.max(1)), data)


def test_where_and_init():
    def upper_sums(a):
        k = te.reduce_axis((0, a.shape[1]))
        return te.compute(a.shape[:1], lambda i: te.sum(a[i, k], k, where=k > i, init=a[i, 0]))

    data = floats(3, 5)
    check_te(upper_sums, np.triu(data, 1).sum(1) + data[:, 0], data)


def test_a_reduction_whose_extent_varies():
    def running_sum(a):
        def element(i):
            k = te.reduce_axis((0, i + 1))
            return te.sum(a[k], k)

        return te.compute(a.shape, element)

    check_te(running_sum, floats(5).cumsum(), floats(5))


def test_extern_calls_a_registered_function():
    @rx.register_global_func("test.te.double", override=True)
    def double(source, target):
        np.asarray(target)[...] = np.asarray(source) * 2

    def doubled(a):
        return te.extern(a.shape, [a], lambda i, o: tir.call_packed("test.te.double", i[0], o[0]))

    check_te(lambda a: doubled(a + 1) - 1, floats(2, 3) * 2 + 1, floats(2, 3))


def test_mistakes():
    a, k = te.placeholder((4, 4), name="a"), te.reduce_axis((0, 4))
    with pytest.raises(rx.Error, match="2 dimensions, but the formula takes 1"):
        te.compute((4, 4), lambda i: a[i, i])
    with pytest.raises(rx.Error, match="whole formula"):
        te.compute((4,), lambda i: te.sum(a[i, k], k) + 1)
    with pytest.raises(rx.Error, match="`a` is read, but is not listed"):
        te.create_prim_func([a + 1])
    with pytest.raises(rx.Error, match="is indexed with 1"):
        te.compute((4,), lambda i: a[i])
    with pytest.raises(rx.Error, match="reduce_axis"):
        te.compute((4,), lambda i: te.sum(a[i, i], [i]))
