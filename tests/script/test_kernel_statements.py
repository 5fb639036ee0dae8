"""Statements that are spelled with `T`, in scripts and in plain functions."""

import numpy as np
import pytest

import rx
from rx import tir
from rx.ir import assert_structural_equal
from rx.script import from_source
from rx.script import tir as T


def kernel(*lines):
    head = '@T.prim_func\ndef f(A: T.Buffer((4,), "int32"), n: T.int32):\n'
    return from_source(head + "".join(f"    {line}\n" for line in lines))


def result_of(func, n=2):
    assert_structural_equal(from_source(func.script()), func)
    rx.run(func, a := np.int32([1, 2, 3, 4]), n)
    return a.tolist()


@pytest.mark.parametrize(
    "lines",
    [
        ["x = T.bind(A[0] + n)", "A[0] = 9", "A[1] = x"],
        ["x = T.int32()", "T.Bind(A[0] + n, var=x)", "A[0] = 9", "A[1] = x"],
        ["x = T.LetStmt(A[0] + n)", "A[0] = 9", "A[1] = x"],
        ["with T.LetStmt(A[0] + n, T.int32) as x:", "  A[0] = 9", "  A[1] = x"],
        ["x = T.int32()", "with T.let(x, A[0] + n):", "  A[0] = 9", "  A[1] = x"],
    ],
)
def test_every_spelling_of_a_binding(lines):
    assert_structural_equal(kernel(*lines), kernel("x = A[0] + n", "A[0] = 9", "A[1] = x"))
    assert result_of(kernel(*lines)) == [9, 3, 3, 4]


def test_an_allocation_stays_in_place_unless_there_are_blocks():
    lines = ["B = T.alloc_buffer((n,), 'int32')", "B[1] = 7", "A[0] = B[1]"]
    assert isinstance(kernel(*lines).body[0], tir.AllocBuffer)
    assert kernel(*lines, "with T.sblock():", "  A[1] = 0").body.block.alloc_buffers
    sized = kernel("m = A[3]", lines[0].replace("n,", "m,"), *lines[1:], "with T.sblock(): pass")
    assert result_of(sized) == [7, 2, 3, 4]


def test_the_old_allocation_gives_memory_for_views():
    func = kernel(
        "with T.allocate([4], 'int32') as data:",
        "  B = T.Buffer((2, 2), 'int32', data=data)",
        "  B[1, 0] = 7",
        "  A[0] = T.Buffer((4,), 'int32', data=data)[2]",
    )
    rx.run(func, a := np.zeros(4, "int32"), 0)
    assert a[0] == 7


def test_an_assertion_keeps_its_kind():
    func = kernel("assert n > 1, ('IndexError', ['too ', 'small'])", "T.Assert(n < 3, 'big')")
    assert result_of(func) == [1, 2, 3, 4]
    with pytest.raises(IndexError, match="too small"):
        result_of(func, 1)
    with pytest.raises(rx.ir.FailedAssertionError, match="big"):
        result_of(func, 3)


def add_until(A, value, limit):
    with T.serial(3, -1, step=-1) as i:
        with T.If(i < limit), T.Then():
            T.Break()
        T.buffer_store(A, A[i] + value, [i])
    with T.While(A[0] < 5):
        T.buffer_store(A, A[0] * 2, [0])


def test_a_plain_function_writes_loops():
    @T.prim_func
    def f(A: T.Buffer((4,), "int32"), n: T.int32):
        add_until(A, A[3], n)  # The element is read once, before the loop changes it.

    assert result_of(f) == [8, 2, 7, 8]


def test_a_plain_function_evaluates():
    def leave():
        with T.attr(0, "note", 1):
            T.evaluate(T.ret(5))

    @T.prim_func
    def f() -> T.int32:
        leave()
        return 1

    assert rx.run(f) == 5


def test_a_loop_that_is_built_with_a_step():
    buffer, i, n = tir.decl_buffer((4,), "int32"), tir.Var("i", "int32"), tir.Var("n", "int32")
    loop = tir.For(i, 1, 3, tir.ForKind.SERIAL, tir.BufferStore(buffer, -i, [i]), step=n)
    rx.run(tir.PrimFunc([buffer, n], loop), a := np.zeros(4, "int32"), 2)
    assert a.tolist() == [0, -1, 0, -3]


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("T.where(n < 1); T.where(n < 2)", "`T.where` already"),
        ("T.reads(A[0]); T.reads(A[1])", "`T.reads` already"),
        ("T.sblock_attr({'a': 1}); T.sblock_attr({'a': 2})", "is `1` already"),
        ("v = T.axis.spatial(4, 0.5)", "must be an integer"),
        ("T.init()", "needs a body"),
        ("T.Break()", "not directly in a loop"),
        ("T.attr(0, 'thread_extent', 4); A[0] = 1", "needs a thread's axis"),
        ("T.static_assert(1 > 2, 'no')", "failed: no"),
    ],
)
def test_mistakes(statements, message):
    with pytest.raises(rx.Error, match=message) as error:
        kernel("with T.sblock():", f"  {statements}")
    assert error.value.span.line in (3, 4)


def test_scopes_in_one_with_keep_pythons_meaning():
    func = kernel(
        "x = A[0]",
        "with T.If(n > 1):",
        "  with T.Then(), T.block_name_suffix_context('_1'), T.sblock('b'):",
        "    x = x + 10",
        "    A[0] = 0",
        "  with T.Else():",
        "    A[2] = x",
        "A[1] = x",
    )
    assert 'T.sblock("b_1")' in func.script()
    assert (result_of(func, 2), result_of(func, 0)) == ([0, 11, 3, 4], [1, 1, 1, 4])


@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        ("range(T.int8(-100), T.int8(100))", 200),
        ("T.serial(T.int8(100), T.int8(-100), step=-50)", 4),
        ("T.serial(T.uint8(0), T.uint8(250), step=10)", 25),
        ("T.serial(T.Cast('uint8', A[1]), T.Cast('uint8', A[0]))", 0),
        ("T.serial(T.Cast('uint32', A[1]), T.Cast('uint32', A[0]))", 0),
        ("T.serial(T.uint8(3), T.uint8(7))", 4),
    ],
)
def test_the_extent_of_a_narrow_loop_does_not_wrap_around(loop, steps):
    assert result_of(kernel(f"for i in {loop}:", "  A[3] = A[3] + 1"))[3] == 4 + steps


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["for i in T.serial(0, 4, step=1.5):", "  A[0] = 0"], "must be an integer"),
        (["A[0] = T.And(A[0], A[1])"], "must be bool"),
        (["A[0] = T.Or(n > 0, T.float32(1))"], "must be bool"),
    ],
)
def test_operands_of_the_wrong_kind(lines, message):
    with pytest.raises(rx.Error, match=message):
        kernel(*lines)


def test_a_buffer_without_an_offset_has_the_offset_0():
    assert result_of(kernel("A[A.elem_offset + 1] = 9")) == [1, 9, 3, 4]


@pytest.mark.parametrize(
    "lines",
    [
        ["k = 0", "while k < 3:", "  A[k] = A[k] + 1", "  k = k + 1"],
        ["x = T.int32()", "A[0:4] = T.Broadcast(T.Let(A[x], where={x: n}), 4)"],
    ],
)
def test_an_inferred_region_names_nothing_from_inside_its_block(lines):
    func = kernel("for i in range(1):", "  with T.sblock():", *(f"    {x}" for x in lines))
    block = func.body.block.body.body.block
    assert [str(region) for region in (*block.reads, *block.writes)] == ["A[0:4]"] * 2
