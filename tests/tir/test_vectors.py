"""Vector values, against NumPy."""

import random

import numpy as np
import pytest
from support.executors import assert_survives, results

import rx
from rx import tir
from rx.ir import ArgumentError, BoundsError, KindError, ScriptError, UnsupportedError
from rx.script import from_source
from rx.script import tir as T

COUNT = np.arange(16, dtype="int32") * 3 - 7


def kernel(*lines, a="(16,), 'int32'", b="(16,), 'int32'"):
    body = "".join(f"    {line}\n" for line in lines)
    return from_source(f"@T.prim_func\ndef main(A: T.Buffer({a}), B: T.Buffer({b})):\n{body}")


@pytest.mark.parametrize(
    "line",
    [
        "B[0:4] = A[4:8] + 1",
        "B[1:9:2] = 2 * A[0:12:3] - A[0:4]",
        "B[:] = -A[:] // 4",
        "B[2:6] += A[0:4] << 2",
        "A[1:5] = A[0:4]",
        "A[0:4] = A[1:5]",
        "A[0:8] = A[0:8] * A[8:16]",
        "A[0:4] = A[0:4] + A[0]",
        "B[3:5] = 7",
        "B[0:4] = A[0:4] == A[0:8:2]",
    ],
)
def test_slices_mean_what_they_do_in_numpy(line):
    arrays = {"A": COUNT.copy(), "B": np.ones(16, "int32")}
    a, b = results(kernel(line), *arrays.values())
    exec(line, arrays)
    assert (a.tolist(), b.tolist()) == (arrays["A"].tolist(), arrays["B"].tolist())


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("T.Ramp(5, -2, 4)", [5, 3, 1, -1]),
        ("T.int32x4(A[1])", [-4] * 4),
        ("A[T.Ramp(3, -1, 4)]", COUNT[3::-1]),
        ("T.Shuffle([A[0:2], A[8:12]], [5, 0, 2, 2])", COUNT[[11, 0, 8, 8]]),
        ("T.Broadcast(T.Shuffle([A[0:4] * 2], [2]), 4)", [-2] * 4),
        ("T.Select(T.And(A[0:4] > -5, T.Not(A[0:4] > 0)), A[4:8], 0)", [0, 8, 11, 0]),
        ("T.max(A[0:4], 0)", [0, 0, 0, 2]),
        ("T.abs(A[0:4])", [7, 4, 1, 2]),
        ("T.floor(T.Cast('float32x4', A[0:4]) / 2)", [-4, -2, -1, 1]),
        ("T.vectorhigh('int32x4', A[0:8])", COUNT[4:8]),
        ("T.vectorcombine('int32x4', A[6:8], T.vectorlow('int32x2', A[0:4]))", COUNT[[6, 7, 0, 1]]),
        ("T.reinterpret('int8x4', A[0])", COUNT[:1].view("int8")),
        ("T.reinterpret('int32x4', T.Cast('int16x8', A[0:8]))", COUNT[:8].astype("i2").view("i4")),
        ("T.Broadcast(T.dp4a(T.Cast('int8x4', A[0:4]), T.int8x4(3), 1), 4)", [-29] * 4),
        ("A.vload([14], 'int32x4', T.get_active_lane_mask('boolx4', 14, 16))", [35, 38, 0, 0]),
    ],
)
def test_values(value, expected):
    assert results(kernel(f"B[0:4] = {value}"), COUNT, COUNT)[1][:4].tolist() == list(expected)


def test_a_name_keeps_its_lanes_and_a_loop_may_change_it():
    lines = "old = A[0:4] + 0", "total = T.int32x4(0)", "for i in range(4):"
    lines += "    total += A[4 * i : 4 * i + 4]", "    A[0:4] = 0", "B[0:4] = total", "B[4:8] = old"
    _, b = results(kernel(*lines), COUNT, COUNT)
    assert b[:8].tolist() == [*COUNT.reshape(4, 4).sum(0), *COUNT[:4]]


def test_indices_and_predicates_are_read_before_any_lane_is_written():
    start = np.int32([1, 2, 3, 0] * 4)
    a, _ = results(kernel("A[A[0:4]] = T.Ramp(10, 1, 4)"), start, start)
    assert a[:4].tolist() == [13, 10, 11, 12]
    a, _ = results(kernel("A.vstore([1], T.int32x4(0), predicate=A[0:4] > 0)"), start, start)
    assert a[:5].tolist() == [1, 0, 0, 0, 1]


def test_arrays_that_overlap():
    shift = kernel("B[0:4] = A[0:4]")
    for run in (lambda *args: rx.run(shift, *args), rx.build(shift)):
        memory = np.arange(17, dtype="int32")
        run(memory[:16], memory[1:])
        assert memory[:6].tolist() == [0, 0, 1, 2, 3, 5]


def test_a_buffer_of_vectors_has_an_axis_for_the_lanes():
    lines = (
        "V = T.decl_buffer((2,), 'int32x8', data=A.data)",
        "for i in range(2):",
        "    with T.sblock('rows'):",
        "        W = T.match_buffer(B[2 * i : 2 * i + 2], (2,), 'int32x4', offset_factor=1)",
        "        W[0:2] = V[1 - i] + T.int32x8(W.elem_offset)",
    )
    out = rx.runtime.empty((4,), "int32x4").numpy()
    _, b = results(func := kernel(*lines, b="(4,), 'int32x4'"), COUNT, out)
    assert b.ravel().tolist() == [*COUNT[8:], *COUNT[:8] + 2]
    assert func.struct_info.params[1] == rx.TensorStructInfo((4, 4), "int32")


def test_a_call_in_a_vector_statement_is_made_once():
    calls = []
    rx.register_func("test.vectors.next", lambda: calls.append(1) or len(calls), override=True)
    out = np.zeros(16, "int32")
    rx.run(kernel("B[0:4] = T.Ramp(T.call_packed('test.vectors.next'), 1, 4)"), COUNT, out)
    assert out[:4].tolist() == [1, 2, 3, 4]


def random_vector(draw, lanes, depth):
    """The text of a vector, and its value as a function of the array."""
    kind = draw.choice(["load", "ramp", *["sum", "shuffle", "select"] * (depth > 0)])
    if kind == "load":
        step = draw.choice([-1, 0, 1, 1, 2])
        places = np.arange(lanes) * step
        places += draw.randint(-places.min(), 15 - places.max())
        return f"A[T.Ramp({places[0]}, {step}, {lanes})]", lambda a: a[places]
    if kind == "ramp":
        at = draw.randrange(16)
        return f"T.Ramp(A[{at}], 2, {lanes})", lambda a: a[at] + 2 * np.arange(lanes)
    widths = [draw.choice([2, 3, 8]) for _ in "xy"] if kind == "shuffle" else [lanes] * 2
    (x, f), (y, g) = (random_vector(draw, width, depth - 1) for width in widths)
    if kind == "sum":
        return f"({x} + {y})", lambda a: f(a) + g(a)
    if kind == "select":
        return f"T.Select({x} < {y}, {x}, 1)", lambda a: np.where(f(a) < g(a), f(a), 1)
    picks = [draw.randrange(sum(widths)) for _ in range(lanes)]
    return f"T.Shuffle([{x}, {y}], {picks})", lambda a: np.concatenate([f(a), g(a)])[picks]


@pytest.mark.parametrize("seed", range(6))
def test_random_statements_in_place(seed):
    draw, lines, expected = random.Random(seed), [], COUNT.copy()
    for _ in range(5):
        lanes, start = draw.choice([2, 3, 4, 8]), draw.randrange(8)
        text, value = random_vector(draw, lanes, 2)
        lines.append(f"A[{start}:{start + lanes}] = {text}")
        expected[start : start + lanes] = value(expected)
    assert results(kernel(*lines), COUNT, COUNT)[0].tolist() == expected.tolist()


def test_lanes_without_a_name_print():
    assert_survives(kernel("x = A[0:3] + 1", "B[0:3] = x"))


def test_types():
    v, n = tir.Var("v", "float32x4"), tir.Var("n", "int32")
    assert [e.dtype for e in (v + n, v < 1, tir.Ramp(n, 1, 4) * v, tir.isnan(v))] == [
        *("float32x4", "boolx4") * 2
    ]
    assert isinstance(T.float32x4(1), tir.Broadcast)
    assert tir.decl_buffer((8,), "int8x4")[tir.Ramp(0, 1, 2)].dtype == "int8x8"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("B[0:4] = A[0:8]", "takes 4 lanes here"),
        ("B[0:4] = A[0]", "takes 4 lanes here"),
        ("B[0:4] = A[0:4] + A[0:2]", "cannot combine"),
        ("B[0] = T.Cast('int32', A[0:4])", "lanes differ"),
        ("B[0:4] = A[4:0:-1]", "positive constants"),
        ("B[0 : A[0]] = 1", "positive constants"),
        ("B[0] = 1 if A[0:4] > 0 else 0", "4 conditions"),
        ("B[0:4] = T.Broadcast(A[0:2], 2)", "a lane holds one number"),
        ("B[0:4] = T.Ramp(0, 1, 100000)", "at most 9999 lanes"),
        ("B.vstore([0], A[0:4], predicate=A[0:2] > 0)", "predicate has 2 lanes"),
    ],
)
def test_mistakes(line, words):
    with pytest.raises((ScriptError, KindError, ArgumentError), match=words):
        kernel(line)


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("B[0:4] = A[14:18]", BoundsError, "index 16 is out of range"),
        ("B[0] = T.Shuffle([A[0:4]], [4])", BoundsError, "picks lane 4 of 4"),
        ("B[0] = T.Shuffle([A[0:4]], [A[0]])", UnsupportedError, "must be constant"),
    ],
)
def test_mistakes_that_a_run_finds(line, error, words):
    for run in (rx.run, lambda func, *args: rx.build(func)(*args)):
        with pytest.raises(error, match=words):
            run(kernel(line), COUNT, COUNT.copy())


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["B[2 * j + 1] = A[7 - j] + j"], "B[1:9:2] = A[T.Ramp(7, -1, 4)] + T.Ramp(0, 1, 4)"),
        (["x = A[j] * 2", "B[j] = T.abs(x) << 1"], "= A[0:4] * T.Broadcast(2, 4)"),
        (["for k in range(2):", "    B[4 * k + j] = k"], "B[4 * k:4 * k + 4] = T.Broadcast(k, 4)"),
        (["B[j] = 1", "if A[j] > 0:", "    B[j] = 2"], "for j_s in range(4)"),
        (["B[j] = T.if_then_else(j > 0, A[j - 1], 0)"], "for j_s in range(4)"),
        (["x = A[j]", "if x > 0:", "    B[j] = x"], "for j in range(4)"),
        (["A[j + 1] = A[j]"], "for j in range(4)"),
        (["B[0] += A[j]"], "for j in range(4)"),
    ],
)
def test_vectorize_loop(lines, expected):
    before = kernel("for j in T.vectorized(4):", *(f"    {line}" for line in lines))
    after = tir.transform.VectorizeLoop()(rx.IRModule({"main": before}))["main"]
    assert expected in after.script()
    arrays = COUNT.copy(), COUNT.copy()
    rx.run(before, *arrays)
    np.testing.assert_array_equal(results(after, COUNT, COUNT), arrays)


def test_no_schedule_drops_a_predicate():
    with pytest.raises(tir.ScheduleError, match="predicate"):
        tir.Schedule(
            kernel("with T.sblock('b'):", "    B[0] = A.vload([0], predicate=A[1] > 0)")
        ).get_sblock("b")
