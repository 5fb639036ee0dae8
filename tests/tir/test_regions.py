"""The regions that are inferred for a block, and the bounds behind them."""

import operator
from random import Random

import pytest

import rx
from rx import tir
from rx.arith import evaluate


@pytest.mark.parametrize(
    ("index", "region"),
    [
        ("i * 4 + j", "0:32"),
        ("7 - i // 2", "4:8"),
        ("i * 3 // 4", "0:6"),
        ("(i * 4 + j) // 2 % 8", "0:8"),
        ("i % 4 * 8 + i // 4", "0:26"),
        ("T.max(T.min(i - 1, 5), 0)", "0:6"),
        ("n * i + j", "0:n * 7 + 4"),
        ("j % 8", "0:4"),
        ("i % n", "0:n"),
        ("T.Cast('int32', T.Cast('int16', i)) + 1", "1:9"),
        ("i * j", "0:99"),
    ],
)
def test_a_region_is_tight(index, region):
    kernel = rx.script.from_source(f"""
@T.prim_func
def f(A: T.Buffer((99,), "int32"), n: T.int32):
    for _ in range(1):
        with T.sblock("b"):
            for i, j in T.grid(8, 4):
                A[{index}] = 0
""")
    assert f"T.writes(A[{region}])" in kernel.script()


def test_a_region_holds_every_access():
    random, buffer = Random(0), tir.decl_buffer((1000,), "int32")
    i, j = tir.Var("i", "int32"), tir.Var("j", "int32")

    def index(depth):
        if not depth:
            return random.choice((i, j)) + random.randint(-3, 3)
        if random.random() < 0.5:
            scale = random.choice((operator.mul, operator.floordiv, operator.mod))
            return scale(index(depth - 1), random.choice((2, 3, 4, 8, -2)))
        combine = random.choice((operator.add, operator.sub, tir.min, tir.max))
        return combine(index(depth - 1), index(depth - 1))

    for _ in range(200):
        body = tir.BufferStore(buffer, 0, [expr := index(3)])
        body = tir.For(i, 0, 7, 0, tir.For(j, 2, 4, 0, body))
        (part,) = tir.infer_regions(body)[1][0].region
        values = [evaluate(expr, {i: a, j: b}) for a in range(7) for b in range(2, 6)]
        assert int(part.min) <= min(values) <= max(values) < int(part.min + part.extent), expr


def test_the_length_of_a_region_is_equal_however_it_is_spelled():
    m, n = tir.Var("m", "int64"), tir.Var("n", "int64")
    lengths = [tir.min(m, n) + 1, m + 1 - tir.max(m - n, 0), tir.max(m, n) + 1]
    first, same, other = (tir.Range.from_min_extent(m, length) for length in lengths)
    assert rx.ir.structural_equal(first, same) and not rx.ir.structural_equal(first, other)
    assert rx.ir.structural_hash(first) == rx.ir.structural_hash(same)
    buffer = tir.decl_buffer((m, n), "float32")
    for span in (first, same):
        region = tir.BufferRegion(buffer, [span, span])
        block = tir.SBlock([], [region], [], "reader", tir.Evaluate(0))
        kernel = tir.PrimFunc([buffer], tir.SBlockRealize([], True, block))
        rx.assert_structural_equal(rx.script.from_source(kernel.script()), kernel)
