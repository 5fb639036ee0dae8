"""Kernels are compared without a function that calls them."""

import numpy as np
import pytest

import rx
from rx.script import from_source
from rx.testing import assert_same_results


def kernel(body, size="T.int32()", params=""):
    return from_source(f"""
@T.prim_func
def scale(a: T.handle, b: T.handle{params}):
    n = {size}
    A = T.match_buffer(a, (n, 2), "float32")
    B = T.match_buffer(b, (n,), "float32")
    for i in range(n):
        {body}
""")


SUM = kernel("B[i] = A[i, 0] + A[i, 1]")
ROW_SUM = from_source("""
@R.function
def main(x: R.Tensor(("n", 2), "float32")):
    return R.sum(x, axis=1)
""")


@pytest.mark.parametrize(
    "reference",
    [kernel("B[i] = A[i, 1] + A[i, 0]", "T.int64()"), ROW_SUM, lambda a: a.sum(1)],
    ids=["kernel", "function", "python"],
)
def test_a_kernel_is_compared_with_each_kind_of_reference(reference):
    assert_same_results(SUM, reference, trials=8)
    assert_same_results(rx.IRModule({"scale": SUM}), reference, trials=2)
    with pytest.raises(AssertionError, match="became"):
        assert_same_results(kernel("B[i] = A[i, 0] - A[i, 1]"), reference)


def test_a_kernel_that_counts_on_zeros_in_its_output_differs():
    with pytest.raises(AssertionError, match="field 1"):
        assert_same_results(kernel("B[i] += A[i, 0] + A[i, 1]"), SUM)
    with pytest.raises(AssertionError, match="field 1"):
        assert_same_results(kernel("if i > 0: B[i] = 0.0"), kernel("B[i] = 0.0"))


def test_an_output_that_is_read_first_and_a_scalar_are_inputs():
    updating = kernel("B[i] += A[i, 0] * k", params=", k: T.float32")
    assert_same_results(updating, lambda a, b, k: b + a[:, 0] * np.float32(k), trials=8)


def test_a_schedule_is_compared_with_its_kernel():
    a, b = rx.te.placeholder((4, 6), name="A"), rx.te.placeholder((6, 8), name="B")
    product = rx.te.create_prim_func([a, b, rx.topi.matmul(a, b)])
    schedule = rx.tir.Schedule(product)
    (block,) = schedule.get_child_blocks(schedule.get_sblock("root"))
    schedule.reorder(*schedule.get_loops(block)[::-1])
    assert_same_results(schedule.mod, product, trials=4)
    assert_same_results(schedule.mod, np.matmul, trials=4)


def test_a_scalar_may_be_a_size_and_a_kernel_may_return_one():
    counting = from_source("""
@T.prim_func
def count(a: T.handle, n: T.int32) -> T.int32:
    A = T.match_buffer(a, (n,), "int32")
    for i in range(n):
        A[i] = i
    return n * 2
""")
    assert_same_results(counting, lambda n: (np.arange(n, dtype="int32"), 2 * n), trials=6)


def test_the_verifying_mode_checks_a_kernel_that_nothing_calls(tmp_path):
    def replaced_by(body):
        step = rx.tir.transform.prim_func_pass(lambda *_: kernel(body), 0, "replace")
        with rx.transform.verifying(directory=tmp_path, trials=4) as report:
            step(rx.IRModule({"scale": SUM}))
        return report.checked

    assert replaced_by("B[i] = A[i, 1] + A[i, 0]") == [("replace", "scale")]
    with pytest.raises(rx.transform.VerificationError, match="what `scale` computes"):
        replaced_by("B[i] = A[i, 1]")


def test_two_kernels_can_be_refuted():
    pytest.importorskip("z3")
    assert rx.prove(SUM, kernel("B[i] = A[i, 1]")).kind == "refuted"
