"""`rx.run` finds the faults of threads, says where they are, and raises no false alarm."""

import numpy as np
import pytest
from support.faulty_threads import CASES, INPUT, LAUNCH, NUMBERING, kernel_for
from support.threads import fault_in, in_python, kernel_of

import rx
from rx.runtime._threads import _executor, _races
from rx.script import tir as T


def arrays():
    return np.int32(INPUT), np.zeros(16, "int32")


@pytest.mark.parametrize("name", CASES)
def test_planted_faults_are_found_and_right_kernels_run(name):
    (body, fault), (a, b) = CASES[name], arrays()
    expected, faults = in_python(body, a, **LAUNCH)
    assert fault in faults if fault else not faults
    assert fault_in(kernel_for(name), a, b) == fault
    assert fault or b.tolist() == expected.tolist()


@pytest.mark.parametrize("name", [name for name in CASES if "block" in name or "tiles" in name])
def test_nothing_changes_if_blocks_run_one_by_one_and_no_read_is_deferred(name, monkeypatch):
    monkeypatch.setattr(_executor, "_MOST_LANES", 1)
    monkeypatch.setattr(_races, "_MOST_DEFERRED", 0)
    assert fault_in(kernel_for(name), *arrays()) == CASES[name][1]


def thread(block, y, x):
    return f"thread (blockIdx.x={block}, threadIdx.y={y}, threadIdx.x={x})"


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        (
            "S[t] = A[g]\nif g == 9:\n    B[g] = S[6]",
            12,
            f"two threads race on `S[6]`: {thread(1, 0, 1)} reads it on line 12, "
            f"and {thread(1, 1, 2)} writes it on line 10",
        ),
        (
            "if g == 2:\n    B[0] = B[5]\nsync()\nif g == 15:\n    B[5] = 1",
            14,
            f"two threads race on `B[5]`: {thread(1, 1, 3)} writes it on line 14, "
            f"and {thread(0, 0, 2)} reads it on line 11",
        ),
        (
            "if g == 3 or g == 4:\n    B[9] = g",
            11,
            f"two threads race on `B[9]`: {thread(0, 0, 3)} writes it on line 11, "
            f"and {thread(0, 1, 0)} writes another value to it on line 11",
        ),
        (
            "S[t] = A[g]\nv = S[6] if g == 9 else 0\nB[g] = v",
            11,
            f"two threads race on `S[6]`: {thread(1, 0, 1)} reads it on line 11, "
            f"and {thread(1, 1, 2)} writes it on line 10",
        ),
        (
            "if g != 13:\n    sync()",
            11,
            f"only 7 of a block's 8 threads reach this barrier: {thread(1, 0, 0)} does, "
            f"and {thread(1, 1, 1)} does not",
        ),
        (
            "if g != 10:\n    S[t] = 1\nsync()\nB[g] = S[7 - t]",
            13,
            f"{thread(1, 1, 1)} reads `S[2]`, which no thread of its block has written",
        ),
        (
            "if g != 1:\n    L[1] = 1\nB[g] = L[1]",
            12,
            f"{thread(0, 0, 1)} reads `L[1]`, which it has not written",
        ),
    ],
)
def test_an_error_names_the_line_the_element_and_the_threads(body, line, message):
    with pytest.raises(rx.RunError) as caught:
        rx.run(kernel_of(NUMBERING + body, (16,), **LAUNCH), *arrays())
    assert (caught.value.message, caught.value.span.line) == (message, line)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("v = B[bx]\nB[bx] = v + 1", "let one thread write each element"),
        ("v = B[bx * 8 + 7 - t]\nB[g] = v + 1", "put `T.tvm_storage_sync"),
        ('U = T.alloc_buffer(8, "int32"); U[t] = 1; sync(); B[g] = U[7 - t]', 'scope="shared"'),
    ],
)
def test_the_help_is_what_would_mend_the_kernel(body, advice):
    with pytest.raises(rx.RunError) as caught:
        rx.run(small(body), *arrays())
    assert advice in caught.value.remedy


def test_threads_race_through_arrays_that_overlap():
    kernel, memory = kernel_for("right: copy"), np.arange(34, dtype="int32")
    assert fault_in(kernel, memory[:16], memory[:16]) is None
    assert fault_in(kernel, memory[:32:2], memory[1:33:2]) is None
    assert memory[:4].tolist() == [1, 2, 3, 4]
    for other in (memory[1:17], memory[15::-1]):
        with pytest.raises(rx.RunError, match="race on `B.* reads it through `A`"):
            rx.run(kernel, memory[:16], other)


def test_a_built_kernel_gets_the_barriers_that_its_author_forgot():
    a, b = arrays()
    rx.build(kernel_for("race: reverse"))(a, b)
    assert b.tolist() == a.reshape(2, 8)[:, ::-1].ravel().tolist()
    with pytest.raises(rx.Error, match="only some of a block's threads reach a barrier"):
        rx.build(kernel_for("barrier: in a guard"))(a, b)


def test_blocks_with_a_barrier_of_their_own_are_checked_as_written():
    def reverse(has_barrier):
        @T.prim_func
        def f(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
            S = T.sblock_alloc_buffer((4,), "int32", scope="shared")
            for tx in T.thread_binding(4, thread="threadIdx.x"):
                if has_barrier:
                    T.tvm_storage_sync("shared")
                with T.sblock("S"):
                    i = T.axis.remap("S", [tx])
                    S[i] = A[i]
                with T.sblock("B"):
                    i = T.axis.remap("S", [tx])
                    B[i] = S[3 - i]

        return f

    a, b = np.int32([1, 2, 3, 4]), np.zeros(4, "int32")
    assert fault_in(reverse(True), a, b) == "race"
    assert fault_in(reverse(False), a, b) is None
    assert b.tolist() == [4, 3, 2, 1]


def test_a_scalar_from_outside_the_threads_is_one_variable():
    @T.prim_func
    def f(B: T.Buffer((1,), "int32")):
        total = 0
        for tx in T.thread_binding(4, thread="threadIdx.x"):
            total += tx
        B[0] = total

    with pytest.raises(rx.RunError, match="race on `total`"):
        rx.run(f, np.zeros(1, "int32"))


def test_a_block_too_large_to_follow_is_refused():
    kernel = kernel_of("B[0] += 1", (16,), blocks=1, rows=1 << 15, columns=1 << 15, shared=(1,))
    with pytest.raises(rx.UnsupportedError, match="1,073,741,824 threads"):
        rx.run(kernel, *arrays())


def with_virtual_threads(body):
    lines = body.replace("sync()", 'T.tvm_storage_sync("shared")').replace("\n", "\n" + " " * 12)
    return rx.script.from_source(f"""
@T.prim_func
def kernel(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
    for v in T.thread_binding(2, thread="vthread.x"):
        for t in T.thread_binding(8, thread="threadIdx.x"):
            {lines}
""")


@pytest.mark.parametrize(
    "body",
    [
        "B[t] = v",
        "B[t] += A[v * 8 + t]",
        "sync()\nB[t] += 1",
        "B[v * 8 + t] = B[(1 - v) * 8 + t] + 1",
        'S = T.alloc_buffer((8,), "int32", scope="shared")\nS[t] = v\nsync()\nB[v * 8 + t] = S[t]',
    ],
)
def test_virtual_threads_of_one_real_thread_race(body):
    own, other = (rf"thread \(threadIdx.x=0, vthread.x={v}\)" for v in (1, 0))
    with pytest.raises(rx.RunError, match=rf"race on `[BS]\[0\]`: {own} .* and {other} "):
        rx.run(with_virtual_threads(body), *arrays())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("B[t] = 7", [7] * 8 + [0] * 8),
        ("B[A[v * 8 + t]] += v + 1", [2] * 8 + [1] * 8),
        (
            "B[v * 8 + t] = v\nsync()\nx = B[A[v * 8 + t]]\nsync()\nB[v * 8 + t] = x",
            [1] * 8 + [0] * 8,
        ),
    ],
)
def test_virtual_threads_that_keep_apart_raise_no_alarm(body, expected):
    a, b = np.arange(16, dtype="int32")[::-1], np.zeros(16, "int32")
    rx.run(with_virtual_threads(body), a, b)
    assert b.tolist() == expected


def test_a_break_does_not_turn_threads_into_a_plain_loop():
    with pytest.raises(rx.Error, match="`break` cannot leave a loop over threadIdx"):
        rx.run(with_virtual_threads("if t == 1:\n    break\nB[t] = 1"), *arrays())


def small(body):
    return kernel_of(NUMBERING + body, (16,), **LAUNCH)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("B[0] = tx", r"`B\[0\]`: those with threadIdx.x=0 and 1 write different values"),
        ("B[t] = A[g] - A[15 - g]", "blockIdx.x=0 and 1 write different"),
        ("B[g // 2] = max(B[g // 2], A[g])", "write different"),
        ("B[0] = T.if_then_else(g > 0, T.abs(A[g]), 7)", "write different"),
        ("S[tx] = A[g]; sync(); B[g] = S[tx]", r"`S\[0\]`: those with threadIdx.y"),
        ("L[0] = A[g]\nif t == 0:\n    B[3] += L[0]", r"`B\[3\]`: .* update may be lost"),
    ],
)
def test_a_sure_race_is_not_built(body, message):
    kernel = small(body)
    assert fault_in(kernel, *arrays()) == "race"
    lower = rx.tir.transform.LowerThreads()
    for attempt in (lambda: rx.build(kernel, "cuda"), lambda: lower(rx.IRModule({"f": kernel}))):
        with pytest.raises(rx.RunError, match=message) as caught:
            attempt()
        assert caught.value.span.line >= 10


@pytest.mark.parametrize(
    "body",
    [
        *(body for body, fault in CASES.values() if not fault),
        "B[0] = A[3] * 2",
        "B[0] = g // 16",
        "L[0] = -g; B[0] = L[0] + g",
        "S[t] = -t; sync(); B[0] = S[t] + t",
        "if A[g] == 0:\n    B[0] += g",
        "if g != 0:\n    pass\nelse:\n    B[0] += 1",
        "if T.uint32(g) - T.uint32(1) > T.uint32(20):\n    B[0] += 1",
        "if T.uint32(g) - T.uint32(1) < T.uint32(1):\n    B[0] += 1",
        "for k in range(1 - g):\n    B[0] += 1",
        "for k in range(2):\n    if g != 0:\n        break\n    B[0] += 1",
        'B[0] = T.Cast("int32", T.Cast("uint8", g * 256))',
        'B[0] = T.Cast("int32", T.Cast("uint8", g) * T.uint8(128) * T.uint8(2))',
        "B[0] = g * 65536 * 65536",
        'B[0] = T.Cast("int32", T.Cast("float32", g) + T.float32(2**30) - T.float32(2**30))',
    ],
)
def test_a_right_kernel_is_built(body):
    assert fault_in(small(body), *arrays()) is None
    rx.build(small(body), "cuda")


def test_a_race_must_show_at_any_size():
    def kernel(statement):
        return rx.script.from_source(f"""
@T.prim_func
def f(a: T.handle, b: T.handle):
    n = T.int32()
    A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
    for t in T.thread_binding(4, thread="threadIdx.x"):
        {statement}
""")

    rx.build(kernel("B[t * (n // 4)] = A[t]"), "cuda")
    rx.build(kernel("assert n == 1\n        if t < n: B[0] += A[t]"), "cuda")
    with pytest.raises(rx.RunError, match="race on"):
        rx.build(kernel("if t < n: B[0] += A[t]"), "cuda")


def test_threads_that_call_functions_are_checked_too():
    def fill(tensor, index, value):
        np.asarray(tensor)[index] = value
        return value + 1

    rx.register_func("test.fill", fill, override=True)
    a, b = arrays()
    body = """T.call_packed("test.fill", S.data, t, A[g])
if g % 3:
    B[g] = T.call_packed("test.fill", L.data, 1, g)
sync()
if g % 3:
    B[g] += 100 * L[1]
B[g] += 10000 * S[7 - t]"""
    rx.run(small(body), a, b)
    g = np.arange(16)
    assert (b == (g % 3 > 0) * (101 * g + 1) + 10000 * a.reshape(2, 8)[:, ::-1].ravel()).all()
    racing = small('T.call_packed("test.fill", A.data, g, 1)\nS[t] = g\nB[g] = S[7 - t]')
    assert fault_in(racing, a, b) == "race"


def test_a_reducer_outside_threads_hides_no_statement():
    @T.prim_func
    def f(B: T.Buffer((1,), "int32")):
        with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
            B[0] = 5

    for run in (lambda b: rx.run(f, b), rx.build(f)):
        run(b := np.zeros(1, "int32"))
        assert b == 5
