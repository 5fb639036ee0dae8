import itertools
import operator
import random

import numpy as np
import pytest

from rx import arith, tir

COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge]


def random_expr(draw, variables, depth):
    """An expression, and a Python function that computes the same."""
    if depth == 0 or draw.random() < 0.15:
        if draw.random() < 0.3:
            number = draw.randint(-6, 9)
            return tir.IntImm("int64", number), lambda point: number
        index = draw.randrange(len(variables))
        return variables[index], lambda point: point[index]
    a, value_a = random_expr(draw, variables, depth - 1)
    if draw.random() < 0.35:
        divisor, op = draw.choice([2, 3, 4, 8, -2]), draw.choice([operator.floordiv, operator.mod])
        return op(a, divisor), lambda point: op(value_a(point), divisor)
    b, value_b = random_expr(draw, variables, depth - 1)
    if draw.random() < 0.1:
        return a // tir.max(b, 1), lambda point: value_a(point) // max(value_b(point), 1)
    build, op = draw.choice(
        [(op, op) for op in (operator.add, operator.sub, operator.mul)]
        + [(tir.min, min), (tir.max, max)]
    )
    return build(a, b), lambda point: op(value_a(point), value_b(point))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.one_in(3)
def test_the_prover_never_disagrees_with_integers(seed):
    draw = random.Random(seed)
    variables = [tir.SizeVar("n", "int64"), tir.Var("k", "int64")]
    points = list(itertools.product([0, 1, 2, 3, 7, 8, 33], [-9, -2, -1, 0, 1, 4, 17]))
    for _ in range(25):
        analyzer = arith.Analyzer()
        (a, value_a), (b, value_b), (c, value_c) = (random_expr(draw, variables, 3) for _ in "abc")
        with analyzer.constraint_scope(c >= 0):
            simple, bound = analyzer.simplify(a), analyzer.const_int_bound(a)
            proved = [op for op in COMPARISONS if analyzer.can_prove(op(a, b))]
        for point in (point for point in points if value_c(point) >= 0):
            assert arith.evaluate(simple, dict(zip(variables, point, strict=True))) == value_a(
                point
            )
            assert bound.min_value <= value_a(point) <= bound.max_value
            assert all(op(value_a(point), value_b(point)) for op in proved)


n, m = tir.SizeVar("n", "int64"), tir.SizeVar("m", "int64")


@pytest.mark.parametrize(
    "claim",
    [
        (n + m) * (n - m) == n * n - m * m,
        n // 2 + (n + 1) // 2 == n,
        n // 3 + (n + 1) // 3 + (n + 2) // 3 == n,
        n // 2 // 3 == n // 6,
        (n + 7) // 8 * 8 >= n,
        tir.min(n, m) + tir.max(n, m) == n + m,
        tir.min(tir.min(n, 16), 8) == tir.min(n, 8),
        n * 2 != m * 2 + 1,
        n * m * 6 // (m * 2) == n * 3,
        n % 5 < 5,
    ],
    ids=str,
)
def test_identities_are_proved(claim):
    assert arith.Analyzer().can_prove(claim)


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (n + n + 1 - 1, "n * 2"),
        (n - n // 4 * 4, "n % 4"),
        (tir.max(tir.max(n - 2, 0) - 2, 0), "T.max(n - 4, 0)"),
        (16 - tir.max(16 - n, 0), "T.min(n, 16)"),
        (tir.max(n, 0), "n"),
    ],
)
def test_simplified_forms_are_short(expr, text):
    assert arith.Analyzer().simplify(expr).script(int_dtype="int64") == text


def test_ranges_decide_divisions():
    i, j = tir.Var("i", "int64"), tir.Var("j", "int64")
    analyzer = arith.Analyzer()
    analyzer.bind(j, tir.Range(0, n))
    assert analyzer.simplify((i * n + j) // n).same_as(i)
    assert analyzer.try_compare(j, n) == arith.CompareResult.LT
    assert not analyzer.can_prove(i >= 0)


def test_a_second_range_does_not_prove_everything():
    x, analyzer = tir.Var("x", "int64"), arith.Analyzer()
    analyzer.bind(x, 30)
    for _ in range(2):
        analyzer.bind(x, tir.Range(0, 10), allow_override=True)
    with pytest.raises(ValueError, match="rule these out"):
        analyzer.bind(x, tir.Range(20, 30))
    with pytest.raises(ValueError, match="rule these out"):
        analyzer.update(x, arith.ConstIntBound(20, 30))
    with pytest.raises(NotImplementedError, match="cannot be replaced"):
        analyzer.bind(x, tir.Range(5, 30), allow_override=True)
    assert analyzer.can_prove(x < 10)
    assert not analyzer.can_prove(x >= 5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_constants_fold_to_what_the_machine_computes(dtype):
    numbers = [0.1, float(np.float32(0.1)), 1 / 3, 2049.0, 2048.0, 1e-4]
    numbers += [2.0**24, 2.0**24 + 1] * (dtype != "float16")
    held = np.dtype(dtype).type
    for a, b in itertools.product(numbers, repeat=2):
        for compute in (operator.add, operator.sub, operator.eq, operator.lt):
            folded = compute(tir.const(a, dtype), tir.const(b, dtype))
            assert folded.value == compute(held(a), held(b)).item()
    for a in numbers:
        assert tir.const(a, dtype).astype("int32").value == int(held(a))


def test_a_range_may_narrow():
    x, analyzer = tir.Var("x", "int32"), arith.Analyzer()
    analyzer.bind(x, tir.Range(0, 10))
    analyzer.bind(x, tir.Range(0, 4), allow_override=True)
    assert analyzer.can_prove(x < 4)
