"""`break` and `continue` in kernels, against the same text run as Python."""

import textwrap

import numpy as np
import pytest
from support.kernels import kernel, on_both

import rx
from rx.script import from_source

BODIES = [
    """
    for i in range(1, n):
        if A[i] < 0:
            continue
        if A[i] > 6:
            B[0] = i
            break
        B[i] = A[i]
    """,
    """
    for i in range(n):
        for j in range(i, n):
            if A[j] < A[i]:
                if j % 2 == 0:
                    break
                B[i] += 100
            else:
                continue
            B[i] += 1
        if B[i] == 0:
            continue
        B[i] *= 2
    """,
    """
    for i in range(n):
        while B[i] < 9:
            B[i] += 1
            if B[i] < A[i]:
                continue
            break
    """,
    """
    for i in range(2000000000):
        if i == n:
            break
        B[i] = 1
    """,
]


@on_both
@pytest.mark.parametrize("body", BODIES, ids=["search", "nested", "while", "endless"])
def test_jumps_do_what_they_do_in_python(run, body):
    func = kernel(body, A="int64[n]", B="int64[n]")
    rx.assert_structural_equal(from_source(func.script()), func)
    for size in (0, 5, 12):
        a = np.random.default_rng(size).integers(-4, 9, size)
        actual, expected = np.zeros((2, size), "int64")
        exec(textwrap.dedent(body), {"A": a, "B": expected, "n": size})
        run(func, a, actual)
        np.testing.assert_array_equal(actual, expected)


@on_both
def test_a_jump_out_of_a_block_in_a_parallel_loop(run):
    body = """
    for i in T.parallel(6):
        with T.sblock("b"):
            v = T.axis.spatial(6, i)
            if A[v] > 0:
                break
        A[i] = 7
    """
    func, a = kernel(body, A="int32[6]"), np.int32([0, 0, 1, 0, 0, 0])
    run(func, a)
    assert a.tolist() == [7, 7, 1, 0, 0, 0]
    with pytest.raises(rx.tir.ScheduleError, match="has a `break`"):
        rx.tir.Schedule(func).get_block("b")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("T.break_loop()", "not directly in a loop"),
        ("for i in range(2):\n  for j in [0, 1]:\n    if A[j] > 0:\n      break", "Python list"),
        ("for i in range(2):\n  break\nelse:\n  A[0] = 1", "cannot have an `else`"),
    ],
)
def test_misplaced_jumps(body, message):
    with pytest.raises(rx.ScriptError, match=message):
        kernel(body, A="int32[2]")
