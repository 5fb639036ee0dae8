"""Barriers, added or written, where the threads of a block differ on a condition or a loop."""

import numpy as np
import pytest
from support.faulty_threads import CASES, INPUT, LAUNCH, NUMBERING, kernel_for
from support.gpus import build, call
from support.sweep import SWEEP
from support.threads import fault_in, in_python, kernel_of

import rx
from rx.tir import transform

# Each lacks barriers. Beside it is the same kernel, with barriers that all threads reach.
FORGETFUL = {
    "guard": (
        "if t < 6:\n S[t] = A[g]; B[g] = S[5 - t]",
        "if t < 6: S[t] = A[g]\nsync()\nif t < 6: B[g] = S[5 - t]",
    ),
    "condition that the body changes": (
        "if B[g] + t < 6:\n B[g] = A[g]; x = B[bx * 8 + 5 - t]; B[g] = x",
        "if t < 6: B[g] = A[bx * 8 + 5 - t]",
    ),
    "arms": (
        "if t < 4:\n S[t] = A[g]\nelse:\n B[g] = S[t - 4]",
        "if t >= 4: B[g] = A[g - 4]",
    ),
    "stride": (
        "for i in range(t, 16, 8):\n S[t] = A[i]; B[g] += i * S[7 - t]",
        "for i in range(t, 16, 8): B[g] += i * A[i - t + 7 - t]",
    ),
    "steps by the data": (
        "S[t] = 0\nfor i in range(A[g] % 4):\n S[t] += 1; B[g] += S[7 - t]",
        "for i in range(A[g] % 4): B[g] += min(i + 1, A[bx * 8 + 7 - t] % 4)",
    ),
    "while, with a break, in a guard": (
        "if t < 6:\n n = t\n while n < 9:\n  S[t] = n; B[g] += S[5 - t]; n += 2\n  if n == 4: break",
        "last = [2, 7, 2, 7, 8, 7]\nif t < 6:\n"
        " for n in range(t, last[t] + 1, 2): B[g] += min(n - t + 5 - t, last[5 - t])",
    ),
    "bounds that idle threads cannot compute": (
        "if g < 4:\n for i in range(A[bx * 16] // (1 - bx)):\n  S[t] = i + t; B[g] += S[3 - t]",
        "if g < 4: B[g] = 10 + 5 * (3 - t)",
    ),
}
# These are right as they are, though the text does not show that the threads agree.
RIGHT = {
    "flag": "S[0] = 0; sync()\nif t == 3: S[0] = 1\nsync(); B[g] = S[0]",
    "whole blocks": "if g < 8:\n S[t] = A[g]; sync(); B[g] = S[7 - t]",
    "equal steps": "i = t\nwhile i < 16:\n S[t] = A[i]; sync(); B[g] += S[7 - t]; sync(); i += 8",
    "common steps": "for i in range(t + 1):\n B[g] += i\n if i == 0:\n  sync()",
}
RIGHT_OR_MENDED = FORGETFUL | {name: (body, body) for name, body in RIGHT.items()}
DIVERGENT = [name for name, (_, fault) in CASES.items() if fault == "barrier"]


def some(names):
    """PoCL is slow to compile barriers."""
    return list(names) if SWEEP else list(names)[:1]


def arrays():
    return np.int32(INPUT), np.zeros(16, "int32")


def case(name):
    body, same = (NUMBERING + text for text in RIGHT_OR_MENDED[name])
    expected, faults = in_python(same, np.int32(INPUT), **LAUNCH)
    assert not faults
    return kernel_of(body, (16,), **LAUNCH), expected.tolist()


@pytest.mark.parametrize("name", RIGHT_OR_MENDED)
def test_threads_keep_the_order_of_the_text(name):
    kernel, expected = case(name)
    assert fault_in(kernel, *arrays()) == ("race" if name in FORGETFUL else None)
    mended = rx.script.from_source(transform.ThreadSync()(rx.IRModule({"f": kernel})).script())
    for run in (rx.build(kernel), lambda *args: rx.run(mended["f"], *args)):
        run(*(args := arrays()))
        assert args[1].tolist() == expected


@pytest.mark.parametrize("name", [*some(FORGETFUL), *some(RIGHT)])
def test_on_a_device_too(real, name):
    kernel, expected = case(name)
    call(build(kernel, real), real, *(args := arrays()))
    assert args[1].tolist() == expected


@pytest.mark.parametrize("name", some(DIVERGENT))
def test_a_barrier_that_only_some_reach_is_an_error(gpu, name):
    with pytest.raises(rx.Error, match="only some of a block's threads") as caught:
        call(build(kernel_for(name), gpu, checked=False), gpu, *arrays())
    assert "^" in str(caught.value) and "tvm_storage_sync" in str(caught.value)


def test_threads_that_keep_apart_get_no_barrier():
    body = "if g < 13:\n B[g] = 0\n for i in range(A[g]):\n  B[g] += i"
    assert (
        "__syncthreads"
        not in rx.build(kernel_of(NUMBERING + body, (16,), **LAUNCH), "cuda").source()
    )
